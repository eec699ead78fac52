//! A place in the code of an image.

use std::ops::Range;
use std::rc::Rc;

use cuda_code::cubin::Function;
use cuda_code::cubin::debug_info::Value;
use cuda_code::cubin::lines::Position;
use cuda_code::names;
use cuda_code::sass::{Flow, INSTRUCTION_SIZE, Instruction, Opcode};
use gimli::constants::{DW_AT_call_file, DW_AT_call_line, DW_TAG_inlined_subroutine};

use super::image::{Image, Listing};
use crate::error::Result;
use crate::findings::Frame;
use crate::view::window::{Address, IMAGE_SIZE};

/// An offset in an image. `number` is the image's, from which its stable addresses follow.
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

    pub fn is_in_function_of(&self, other: &Self) -> bool {
        self.number == other.number && other.function().is_some_and(|function| function.range.contains(&self.offset))
    }

    pub fn instruction(&self) -> Option<Instruction> {
        self.image.cubin.instruction(self.offset)
    }

    /// The bytes of the collective that starts here, if it neither branches nor waits at a barrier.
    pub fn collective_size(&self) -> Option<u64> {
        const LONGEST: u64 = 16 * INSTRUCTION_SIZE;
        self.instruction().filter(|first| first.starts_collective())?;
        let rest = self.image.cubin.instructions(self.offset + INSTRUCTION_SIZE..self.offset + LONGEST);
        let is_end = |instruction: Instruction| instruction.opcode() == Opcode::ENDCOLLECTIVE;
        let mut plain = rest.take_while(|&(_, own)| is_end(own) || own.flow() == Flow::Straight);
        plain.find(|&(_, own)| is_end(own)).map(|(end, _)| end + INSTRUCTION_SIZE - self.offset)
    }

    pub fn flow(&self) -> Option<Flow> {
        self.instruction().map(Instruction::flow)
    }

    /// The text of the instructions in its section.
    pub fn listing(&self) -> Result<Listing> {
        self.image.listing(self.offset, self.address_of(0))
    }

    /// Says where it is in the source, such as `in peek at faults.cu:11`.
    pub fn describe(&self) -> String {
        let function = self.frames().swap_remove(0).function;
        self.source().map_or(format!("in {function}"), |(file, line)| format!("in {function} at {file}:{line}"))
    }

    /// Returns a frame for each inlined call that it is in, innermost first, and then one for its function.
    pub fn frames(&self) -> Vec<Frame> {
        let (info, lines) = (&self.image.cubin.debug_info, &self.image.cubin.lines);
        let positions = lines.with_call_sites(lines.position(self.offset));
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
        let last = IMAGE_SIZE - 1;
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
