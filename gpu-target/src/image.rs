//! One distinct cubin with its shadow, and places in its code.

use std::cell::{OnceCell, RefCell};
use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::rc::Rc;

use gimli::constants::{DW_AT_call_file, DW_AT_call_line, DW_TAG_inlined_subroutine};

use crate::cubin::Cubin;
use crate::findings::Frame;
use crate::shadow::Shadow;
use crate::window::Address;
use crate::{Error, Result};
use cuda_code::cubin::Function;
use cuda_code::cubin::debug_info::Value;
use cuda_code::cubin::lines::Position;
use cuda_code::ids::SectionIndex;
use cuda_code::names;
use cuda_code::sass::{Flow, INSTRUCTION_SIZE, Instruction};

#[derive(Debug)]
pub(crate) struct Image {
    pub cubin: Cubin,
    pub shadow: Shadow,
    barriers: OnceCell<Vec<u64>>,
    /// By section.
    listings: RefCell<HashMap<SectionIndex, Listing>>,
    /// What names mean, at an offset or at file scope. A condition asks again in every lane.
    names: RefCell<HashMap<Name, Option<usize>>>,
}

/// With the offset at which it is used, unless it is at file scope.
type Name = (String, Option<u64>);

/// Instructions as text, by offset.
type Listing = Rc<BTreeMap<u64, String>>;

impl Image {
    pub fn new(cubin: Cubin, number: usize) -> Result<Self> {
        let (shadow, (barriers, listings, names)) = (Shadow::translate(&cubin, number)?, Default::default());
        Ok(Self { cubin, shadow, barriers, listings, names })
    }

    pub fn local(&self, name: &str, offset: u64) -> Option<usize> {
        let mut known = self.names.borrow_mut();
        *known.entry((name.into(), Some(offset))).or_insert_with(|| self.cubin.debug_info.local(name, offset))
    }

    pub fn global(&self, name: &str) -> Option<usize> {
        *self.names.borrow_mut().entry((name.into(), None)).or_insert_with(|| self.cubin.debug_info.global(name))
    }

    /// The offsets of its barrier instructions.
    pub fn barriers(&self) -> &[u64] {
        self.barriers.get_or_init(|| {
            let all = self.cubin.sections.iter().flat_map(|section| self.cubin.instructions(section.range.clone()));
            all.filter(|(_, instruction)| instruction.flow() == Flow::Barrier).map(|(offset, _)| offset).collect()
        })
    }
}

/// A place in a published image.
#[derive(Debug, Clone)]
pub(crate) struct Code {
    pub image: Rc<Image>,
    pub number: usize,
    pub offset: u64,
}

impl Code {
    pub fn address_of(&self, offset: u64) -> u64 {
        Address::Code { image: self.number, offset }.encode()
    }

    pub fn address(&self) -> u64 {
        self.address_of(self.offset)
    }

    /// The last instruction of the section, which is padding that never runs.
    pub fn last_address(&self) -> Option<u64> {
        Some(self.address_of(self.image.cubin.section_at(self.offset)?.range.end.checked_sub(INSTRUCTION_SIZE)?))
    }

    pub fn function(&self) -> Option<&Function> {
        self.image.cubin.function_at(self.offset)
    }

    pub fn instruction(&self) -> Option<Instruction> {
        self.image.cubin.instruction(self.offset)
    }

    pub fn flow(&self) -> Option<Flow> {
        self.instruction().map(Instruction::flow)
    }

    /// That of its whole section.
    pub fn listing(&self) -> Result<Listing> {
        let (cubin, mut known) = (&self.image.cubin, self.image.listings.borrow_mut());
        let section = cubin.section_at(self.offset).ok_or_else(|| Error::unavailable("that code"))?.index;
        Ok(match known.entry(section) {
            Entry::Occupied(listing) => listing.get().clone(),
            Entry::Vacant(room) => room.insert(self.disassemble_section()?.into()).clone(),
        })
    }

    fn disassemble_section(&self) -> Result<BTreeMap<u64, String>> {
        let cubin = &self.image.cubin;
        let start = cubin.section_at(self.offset).map(|section| section.range.start);
        let first = start.and_then(|start| cubin.function_at(start)).ok_or_else(|| Error::unavailable("that code"))?;
        let listing = crate::nvdisasm::disassemble(cubin.bytes(), first.symbol, self.address_of(first.range.start))?;
        Ok(listing.into_iter().map(|(within, text)| (first.range.start.wrapping_add(within), text)).collect())
    }

    /// Such as `in peek at faults.cu:11`.
    pub fn describe(&self) -> String {
        let function = self.frames().swap_remove(0).function;
        self.source().map_or(format!("in {function}"), |(file, line)| format!("in {function} at {file}:{line}"))
    }

    /// One for each inlined call that it is in, innermost first, and then one for its function.
    pub fn frames(&self) -> Vec<Frame> {
        let (info, lines) = (&self.image.cubin.debug_info, &self.image.cubin.lines);
        let positions =
            std::iter::successors(lines.position(self.offset), |inner| Some(lines.calls[inner.inside?].site));
        let mut places: Vec<Option<(usize, u64)>> =
            positions.clone().map(|at: Position| Some((at.file, at.line))).collect();
        let mut callees: Vec<&str> = positions.filter_map(|at| Some(lines.calls[at.inside?].name.as_str())).collect();
        if callees.is_empty() {
            places.resize(1, None);
            for call in info
                .scopes_at(self.offset)
                .into_iter()
                .rev()
                .filter(|&scope| info.entries[scope].tag == DW_TAG_inlined_subroutine)
            {
                callees.push(info.linkage_name(call).unwrap_or("??"));
                let file =
                    if let Some(&Value::File(file)) = info.own(call, DW_AT_call_file) { Some(file) } else { None };
                places.push(file.zip(info.number(call, DW_AT_call_line)));
            }
        }
        let own = self.function().map_or("??", |function| &function.name);
        let frames = callees.into_iter().map(|name| (name, true)).chain([(own, false)]).zip(places);
        let frames = frames.map(|((name, is_inlined), place)| Frame {
            function: names::shorten(name),
            file: place.map(|(file, _)| lines.originals.get(&file).unwrap_or(&lines.files[file]).clone()),
            line: place.map(|(_, line)| line),
            is_inlined,
        });
        frames.collect()
    }

    /// The addresses of the innermost inlined call that it is in, if there is one.
    pub fn inlined_call(&self) -> Option<Vec<Range<u64>>> {
        let (info, lines) = (&self.image.cubin.debug_info, &self.image.cubin.lines);
        let mut scopes = info.scopes_at(self.offset).into_iter().map(|scope| &info.entries[scope]);
        let offsets = match scopes.rfind(|scope| scope.tag == DW_TAG_inlined_subroutine) {
            Some(call) => call.code.clone(),
            None => {
                let wanted = lines.position(self.offset)?.inside?;
                let calls = |inside| std::iter::successors(inside, |&call: &usize| lines.calls[call].site.inside);
                let spans = lines.within(&self.function()?.range).iter();
                spans
                    .filter(|span| calls(span.position.inside).any(|call| call == wanted))
                    .map(|span| span.range.clone())
                    .collect()
            }
        };
        let last = crate::window::IMAGE_SIZE - 1;
        Some(
            offsets
                .into_iter()
                .map(|range| self.address_of(range.start.min(last))..self.address_of(range.end.min(last)))
                .collect(),
        )
    }

    /// The source file's name without its directory, and the line.
    pub fn source(&self) -> Option<(&str, u64)> {
        let lines = &self.image.cubin.lines;
        let position = lines.position(self.offset)?;
        Some((lines.files[position.file].rsplit('/').next()?, position.line))
    }
}
