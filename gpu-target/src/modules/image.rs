//! One distinct cubin, with its shadow and what has been looked up in it.

use std::cell::{OnceCell, RefCell};
use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;

use cuda_code::ids::SectionIndex;
use cuda_code::sass::Flow;
use cuda_code::triton::Notes;

use crate::cubin::Cubin;
use crate::error::{Error, Result};
use crate::nvdisasm;
use crate::view::shadow::Dialect;
use crate::view::shadow::translation::Shadow;
use crate::waiting::run_beside;

#[derive(Debug)]
pub(crate) struct Image {
    pub cubin: Cubin,
    pub shadow: Shadow,
    /// What Triton's cache has added to the cubin. Dumps and recordings keep this.
    pub notes: Option<Notes>,
    barriers: OnceCell<Vec<u64>>,
    /// The disassembly of each section that has been asked for.
    listings: RefCell<HashMap<SectionIndex, Listing>>,
    /// What names mean, at an offset or at file scope. A condition asks again in every lane.
    names: RefCell<HashMap<Name, Option<usize>>>,
    types: RefCell<HashMap<String, Vec<usize>>>,
}

/// A name, with the offset at which it is used unless it is looked up at file scope.
type Name = (String, Option<u64>);

/// Instructions as text, by offset.
pub(crate) type Listing = Rc<BTreeMap<u64, String>>;

impl Image {
    pub fn new(cubin: Cubin, number: usize, dialect: Dialect) -> Result<Self> {
        let (shadow, cubin) = run_beside(move || (Shadow::in_dialect(&cubin, number, dialect), cubin));
        let (barriers, listings, names, types) = Default::default();
        Ok(Self { cubin, shadow: shadow?, notes: None, barriers, listings, names, types })
    }

    pub fn local(&self, name: &str, offset: u64) -> Option<usize> {
        let mut known = self.names.borrow_mut();
        *known.entry((name.into(), Some(offset))).or_insert_with(|| self.cubin.debug_info.local(name, offset))
    }

    pub fn global(&self, name: &str) -> Option<usize> {
        *self.names.borrow_mut().entry((name.into(), None)).or_insert_with(|| self.cubin.debug_info.global(name))
    }

    pub fn types_named(&self, name: &str) -> Vec<usize> {
        self.types.borrow_mut().entry(name.into()).or_insert_with(|| self.cubin.debug_info.types_named(name)).clone()
    }

    /// The text of the instructions in the section that holds `offset`. `base` is the stable address of offset 0.
    pub fn listing(&self, offset: u64, base: u64) -> Result<Listing> {
        let missing = || Error::unavailable("that code");
        let section = self.cubin.section_at(offset).ok_or_else(missing)?;
        if let Some(known) = self.listings.borrow().get(&section.index) {
            return Ok(known.clone());
        }
        let start = section.range.start;
        let symbol = self.cubin.function_at(start).ok_or_else(missing)?.symbol;
        let lines = nvdisasm::disassemble(self.cubin.bytes(), symbol, base + start)?.into_iter();
        let listing: Listing = Rc::new(lines.map(|(within, text)| (start.wrapping_add(within), text)).collect());
        self.listings.borrow_mut().insert(section.index, listing.clone());
        Ok(listing)
    }

    /// The offsets of its barrier instructions.
    pub fn barriers(&self) -> &[u64] {
        self.barriers.get_or_init(|| {
            let all = self.cubin.sections.iter().flat_map(|section| self.cubin.instructions(section.range.clone()));
            all.filter(|(_, instruction)| instruction.flow() == Flow::Barrier).map(|(offset, _)| offset).collect()
        })
    }
}
