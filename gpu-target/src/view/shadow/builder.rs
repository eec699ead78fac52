//! A shadow under construction. The other files of this folder each add one kind of debug information to it.

use std::collections::HashMap;
use std::ops::Range;

use cuda_code::cubin::Cubin;
use gimli::constants::*;
use gimli::write::{self, AttributeValue, DwarfUnit, FileId, UnitEntryId};

use super::dialect::Dialect;
use super::recipes::{Recipe, RegisterVariable};
use super::unwinding::ENCODING;
use crate::view::window::Address;

pub(super) struct Builder<'a> {
    pub cubin: &'a Cubin,
    pub image: usize,
    pub dialect: Dialect,
    /// All the cubin's units become this one.
    pub dwarf: DwarfUnit,
    pub files: Vec<Option<FileId>>,
    /// What became of each of the cubin's entries.
    pub entries: Vec<Option<UnitEntryId>>,
    pub namespaces: HashMap<(UnitEntryId, String), UnitEntryId>,
    pub qualified_types: HashMap<(Option<usize>, &'static str), Option<UnitEntryId>>,
    pub variables: Vec<Vec<RegisterVariable>>,
    pub recipes: HashMap<usize, Vec<(Range<u64>, Recipe)>>,
    /// Types that the shadow has made up, by name.
    pub plain_types: HashMap<String, UnitEntryId>,
    pub bodies: Vec<u64>,
}

pub(super) fn text(text: &str) -> AttributeValue {
    AttributeValue::String(text.into())
}

impl<'a> Builder<'a> {
    pub fn new(cubin: &'a Cubin, image: usize, dialect: Dialect) -> Self {
        Self {
            cubin,
            image,
            dialect,
            dwarf: DwarfUnit::new(ENCODING),
            files: Vec::new(),
            entries: vec![None; cubin.debug_info.entries.len()],
            namespaces: HashMap::new(),
            qualified_types: HashMap::new(),
            variables: cubin.functions.iter().map(|_| Vec::new()).collect(),
            recipes: HashMap::new(),
            plain_types: HashMap::new(),
            bodies: cubin.functions.iter().map(|function| function.range.start).collect(),
        }
    }

    pub fn address(&self, offset: u64) -> u64 {
        Address::Code { image: self.image, offset }.encode()
    }

    pub fn code(&self) -> Range<u64> {
        0..self.cubin.sections.last().map_or(0, |section| section.range.end)
    }

    pub fn root(&self) -> UnitEntryId {
        self.dwarf.unit.root()
    }

    pub fn set(&mut self, entry: UnitEntryId, name: DwAt, value: AttributeValue) {
        self.dwarf.unit.get_mut(entry).set(name, value);
    }

    pub fn add<const N: usize>(
        &mut self,
        parent: UnitEntryId,
        tag: DwTag,
        attributes: [(DwAt, AttributeValue); N],
    ) -> UnitEntryId {
        let entry = self.dwarf.unit.add(parent, tag);
        attributes.into_iter().for_each(|(name, value)| self.set(entry, name, value));
        entry
    }

    pub fn set_code(&mut self, entry: UnitEntryId, ranges: &[Range<u64>]) {
        let limit = self.code().end;
        let ranges: Vec<_> = ranges.iter().filter(|range| !range.is_empty() && range.end <= limit).collect();
        match ranges.as_slice() {
            [] => {}
            [only] => {
                self.set(
                    entry,
                    DW_AT_low_pc,
                    AttributeValue::Address(write::Address::Constant(self.address(only.start))),
                );
                self.set(entry, DW_AT_high_pc, AttributeValue::Udata(only.end - only.start));
            }
            several => {
                // These count from the unit's start, which is offset 0.
                let list = several.iter().map(|range| write::Range::OffsetPair { begin: range.start, end: range.end });
                let list = self.dwarf.unit.ranges.add(write::RangeList(list.collect()));
                self.set(entry, DW_AT_ranges, AttributeValue::RangeListRef(list));
            }
        }
    }

    pub fn source(&self) -> (&str, &str) {
        match &self.cubin.debug_info.source {
            Some((name, directory)) if !name.is_empty() => (name, directory),
            _ => (self.cubin.lines.files.first().filter(|path| !path.is_empty()).map_or("gpu-code", |path| path), ""),
        }
    }

    pub fn describe_unit(&mut self) {
        let (root, (name, directory)) = (self.root(), self.source());
        let (name, directory) = (text(name), Some(directory).filter(|path| !path.is_empty()).map(text));
        // gdb trusts the line table to say where a prologue ends only for this producer. For any other it reads code.
        self.set(root, DW_AT_producer, text("clang version 14 (warpstub's translation of a cubin)"));
        self.set(root, DW_AT_language, AttributeValue::Language(DW_LANG_C_plus_plus));
        self.set(root, DW_AT_name, name);
        directory.into_iter().for_each(|directory| self.set(root, DW_AT_comp_dir, directory));
        self.set_code(root, &[self.code()]);
    }
}
