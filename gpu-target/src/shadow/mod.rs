//! Shadow objects: a cubin retold as an x86-64 ELF file with plain DWARF, which any debugger can load.
//!
//! A shadow has no code, only addresses. Its variables live in the windows of [`crate::window`].

pub mod elf;
mod entries;
mod host;
mod lines;
mod locations;
mod optimised;
mod parameters;
mod scopes;
mod types;

use std::collections::HashMap;
use std::ops::Range;

use gimli::constants::*;
use gimli::write::{self, AttributeValue, DwarfUnit, EndianVec, FileId, Sections, UnitEntryId};
pub(crate) use locations::{Recipe, RegisterVariable};

use crate::window::Address;
use crate::{Error, Result};
use cuda_code::cubin::Cubin;
use cuda_code::names;

const ENCODING: gimli::Encoding = gimli::Encoding { address_size: 8, format: gimli::Format::Dwarf32, version: 4 };

/// A translated cubin.
#[derive(Debug)]
pub struct Shadow {
    /// The object file.
    pub elf: Vec<u8>,
    /// By function: what the slots of its frame's window hold.
    pub(crate) variables: Vec<Vec<RegisterVariable>>,
    /// By entry of the cubin's debug information: where a variable is, at which offsets.
    pub(crate) recipes: HashMap<usize, Vec<(Range<u64>, Recipe)>>,
    /// By function: the offset where its prologue ends.
    pub(crate) bodies: Vec<u64>,
}

impl Shadow {
    /// Translates `cubin`, at the addresses of image number `image`.
    pub fn translate(cubin: &crate::cubin::Cubin, image: usize) -> Result<Self> {
        let mut builder = Builder {
            cubin,
            image,
            dwarf: DwarfUnit::new(ENCODING),
            files: Vec::new(),
            entries: vec![None; cubin.debug_info.entries.len()],
            namespaces: HashMap::new(),
            qualified_types: HashMap::new(),
            variables: cubin.functions.iter().map(|_| Vec::new()).collect(),
            recipes: HashMap::new(),
            plain_types: HashMap::new(),
            bodies: cubin.functions.iter().map(|function| function.range.start).collect(),
        };
        builder.describe_unit();
        builder.add_files();
        builder.add_built_ins();
        builder.copy_entries();
        builder.describe_optimised_functions();
        builder.add_line_rows();
        let elf = builder.write().map_err(Error::cubin)?;
        Ok(Self { elf, variables: builder.variables, recipes: builder.recipes, bodies: builder.bodies })
    }
}

struct Builder<'a> {
    cubin: &'a Cubin,
    image: usize,
    /// All the cubin's units become this one.
    dwarf: DwarfUnit,
    files: Vec<Option<FileId>>,
    /// What became of each of the cubin's entries.
    entries: Vec<Option<UnitEntryId>>,
    namespaces: HashMap<(UnitEntryId, String), UnitEntryId>,
    qualified_types: HashMap<(Option<usize>, &'static str), Option<UnitEntryId>>,
    variables: Vec<Vec<RegisterVariable>>,
    recipes: HashMap<usize, Vec<(Range<u64>, Recipe)>>,
    /// Types that the shadow has made up, by name.
    plain_types: HashMap<String, UnitEntryId>,
    bodies: Vec<u64>,
}

fn text(text: &str) -> AttributeValue {
    AttributeValue::String(text.into())
}

impl Builder<'_> {
    fn address(&self, offset: u64) -> u64 {
        Address::Code { image: self.image, offset }.encode()
    }

    fn code(&self) -> Range<u64> {
        0..self.cubin.sections.last().map_or(0, |section| section.range.end)
    }

    fn root(&self) -> UnitEntryId {
        self.dwarf.unit.root()
    }

    fn set(&mut self, entry: UnitEntryId, name: DwAt, value: AttributeValue) {
        self.dwarf.unit.get_mut(entry).set(name, value);
    }

    fn add<const N: usize>(
        &mut self,
        parent: UnitEntryId,
        tag: DwTag,
        attributes: [(DwAt, AttributeValue); N],
    ) -> UnitEntryId {
        let entry = self.dwarf.unit.add(parent, tag);
        attributes.into_iter().for_each(|(name, value)| self.set(entry, name, value));
        entry
    }

    fn set_code(&mut self, entry: UnitEntryId, ranges: &[Range<u64>]) {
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

    fn source(&self) -> (&str, &str) {
        match &self.cubin.debug_info.source {
            Some((name, directory)) if !name.is_empty() => (name, directory),
            _ => (self.cubin.lines.files.first().filter(|path| !path.is_empty()).map_or("gpu-code", |path| path), ""),
        }
    }

    fn describe_unit(&mut self) {
        let (root, (name, directory)) = (self.root(), self.source());
        let (name, directory) = (text(name), Some(directory).filter(|path| !path.is_empty()).map(text));
        // gdb trusts the line table to say where a prologue ends only for this producer. For any other it reads code.
        self.set(root, DW_AT_producer, text("clang version 14 (warpstub's translation of a cubin)"));
        self.set(root, DW_AT_language, AttributeValue::Language(DW_LANG_C_plus_plus));
        self.set(root, DW_AT_name, name);
        directory.into_iter().for_each(|directory| self.set(root, DW_AT_comp_dir, directory));
        self.set_code(root, &[self.code()]);
    }

    fn write(&mut self) -> Result<Vec<u8>, Box<dyn std::error::Error>> {
        let mut debug = Sections::new(EndianVec::new(gimli::LittleEndian));
        self.dwarf.write(&mut debug)?;
        host::frame_table(self.cubin, self.address(0)).write_debug_frame(&mut debug.debug_frame)?;

        let variables = Address::Variable { image: self.image, offset: 0 }.encode();
        let mut sections = vec![
            elf::Section::code(".text", self.address(0), self.code().end),
            elf::Section::data(".bss", variables, self.cubin.symbol_count as u64 * 8),
        ];
        debug.for_each_mut(|id, bytes| {
            sections.extend((!bytes.slice().is_empty()).then(|| elf::Section::unloaded(id.name(), bytes.take())));
            write::Result::Ok(())
        })?;
        let symbols = self.cubin.functions.iter().map(|function| elf::Symbol {
            name: names::without_internal_prefix(&function.name),
            section: 0,
            address: self.address(function.range.start),
            size: function.range.end - function.range.start,
        });
        Ok(elf::File { sections, symbols: symbols.collect(), mapped_at: None }.write()?)
    }
}
