//! Cubins: the ELF files that hold GPU code, and NVIDIA's dialect of DWARF in them.
//!
//! In a cubin every function has a section of its own at address 0. [`Cubin`] lays them out one after another, and
//! all its code addresses are offsets in that layout.

pub(crate) mod arguments;
mod call_frames;
pub(crate) mod debug_info;
mod elf;
pub mod fatbin;
pub(crate) mod lines;
mod lookup;
mod parameters;
mod register_map;

use std::collections::{BTreeMap, HashMap};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;

pub(crate) use call_frames::{CallFrames, Row as CallFrameRow, Rule};
use debug_info::DebugInfo;
use elf::Elf;
pub(crate) use elf::{DataAddress, EM_CUDA};
use lines::Lines;
pub(crate) use parameters::Parameter;
pub(crate) use register_map::{Holding, Storage};
use serde::{Deserialize, Serialize};

use crate::sass::{INSTRUCTION_SIZE, Instruction, listing};
use crate::{Error, Result, window};

type Reader<'a> = gimli::EndianSlice<'a, gimli::LittleEndian>;

fn reader(data: &[u8]) -> Reader<'_> {
    Reader::new(data, gimli::LittleEndian)
}

pub(crate) fn fingerprint(value: &(impl Hash + ?Sized)) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

/// What is worth knowing of every loaded cubin. A framework loads hundreds that are never looked at again.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Outline {
    /// It was built with `-G` or `-lineinfo`.
    pub(crate) has_lines: bool,
    /// The driver loaded it for its own purposes.
    pub(crate) is_system: bool,
    /// Each kernel's code section, and its mangled name.
    pub(crate) kernels: Vec<(u32, String)>,
    pub(crate) managed: Vec<ManagedVariable>,
    /// Each code section's index, size and address. The address is 0 until the code is first used.
    pub(crate) code: Vec<(u32, u64, u64)>,
}

/// A `__managed__` variable.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct ManagedVariable {
    pub symbol: usize,
    pub name: String,
    pub size: u64,
}

impl Outline {
    pub(crate) fn parse(image: &[u8]) -> Result<Self> {
        let elf = Elf::parse(image)?;
        let kernels = elf.functions().filter(|symbol| symbol.is_kernel);
        let managed =
            elf.managed_variables().map(|(symbol, name, size)| ManagedVariable { symbol, name: name.into(), size });
        Ok(Self {
            has_lines: !elf.section(".debug_line").is_empty(),
            is_system: false,
            kernels: kernels.map(|symbol| (symbol.section, symbol.name.into())).collect(),
            managed: managed.collect(),
            code: elf.code_sections().map(|(index, address, bytes)| (index, bytes.len() as u64, address)).collect(),
        })
    }
}

/// The real address of each variable in a relocated image, by symbol index. 0 means that it has none yet.
pub(crate) fn variable_addresses(relocated_image: &[u8]) -> Result<Vec<u64>> {
    Ok(Elf::parse(relocated_image)?.variable_addresses())
}

/// What the loader has filled in, which a relocated image shows only in its symbols.
pub(crate) struct Patches {
    /// See [`Elf::patches`]. The offsets are those of the layout.
    pub instructions: HashMap<u64, Option<u32>>,
    pub bank_4: HashMap<u64, u64>,
}

impl Patches {
    pub fn parse(relocated_image: &[u8], section: &CodeSection) -> Result<Self> {
        let elf = Elf::parse(relocated_image)?;
        let instructions = elf
            .patches(section.index)
            .into_iter()
            .map(|(offset, value)| (section.range.start.wrapping_add(offset), value));
        Ok(Self { instructions: instructions.collect(), bank_4: elf.address_table() })
    }
}

#[derive(Debug)]
pub(crate) struct CodeSection {
    pub index: u32,
    pub range: Range<u64>,
    bytes: Range<usize>,
}

#[derive(Debug)]
pub(crate) struct Function {
    /// Mangled.
    pub name: String,
    pub range: Range<u64>,
    pub is_kernel: bool,
    /// Only a kernel's are known.
    pub parameters: Vec<Parameter>,
    symbol: u32,
    /// Where each PTX register is kept, by name.
    pub registers: HashMap<String, Vec<Holding>>,
}

/// A parsed cubin.
#[derive(Debug)]
pub struct Cubin {
    image: Vec<u8>,
    architecture: u32,
    pub(crate) symbol_count: usize,
    /// Where kernel parameters start in constant bank 0.
    pub(crate) parameter_base: u64,
    pub(crate) sections: Vec<CodeSection>,
    /// In order of address, and disjoint.
    pub(crate) functions: Vec<Function>,
    pub(crate) lines: Lines,
    pub(crate) debug_info: DebugInfo,
    pub(crate) call_frames: CallFrames,
}

impl Cubin {
    /// Parses an image, relocated or not. Debug information that cannot be read is left out.
    pub fn parse(image: Vec<u8>) -> Result<Self> {
        let elf = Elf::parse(&image)?;
        let sections = lay_out(&elf, &image)?;
        let starts: HashMap<u32, u64> = sections.iter().map(|section| (section.index, section.range.start)).collect();
        let debug = |name: &str| elf.relocated_section(name, &starts);
        let lines = Lines::parse(&debug(".debug_line"), elf.section(".debug_str"));
        let debug_info = DebugInfo::parse(&debug, &lines);
        let call_frames = CallFrames::parse(debug(".debug_frame"));
        let functions = functions(&elf, &sections);
        let parameter_base = elf.function_attributes().find_map(|(_, section)| parameters::base(section)).unwrap_or(0);
        let (architecture, symbol_count) = (elf.architecture(), elf.symbol_count());
        Ok(Self {
            image,
            architecture,
            symbol_count,
            parameter_base,
            sections,
            functions,
            lines,
            debug_info,
            call_frames,
        })
    }

    /// Makes it name other copies of its source files, where `copy_of` has one.
    pub(crate) fn move_sources(&mut self, copy_of: impl Fn(&str) -> Option<String>) {
        let mut folder = None;
        for (index, path) in self.lines.files.iter_mut().enumerate() {
            if let Some(copy) = copy_of(path) {
                folder = folder.or(copy.rsplit_once('/').map(|(folder, name)| (name.into(), folder.into())));
                self.lines.originals.insert(index, std::mem::replace(path, copy));
            }
        }
        self.debug_info.source = folder.or(self.debug_info.source.take());
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        &self.image
    }

    pub(crate) fn section_at(&self, offset: u64) -> Option<&CodeSection> {
        index_containing(&self.sections, offset, |section| &section.range).map(|index| &self.sections[index])
    }

    pub(crate) fn function_index(&self, offset: u64) -> Option<usize> {
        index_containing(&self.functions, offset, |function| &function.range)
    }

    pub(crate) fn function_at(&self, offset: u64) -> Option<&Function> {
        self.function_index(offset).map(|index| &self.functions[index])
    }

    pub(crate) fn instruction(&self, offset: u64) -> Option<Instruction> {
        let section = self.section_at(offset)?;
        let bytes = self.image[section.bytes.clone()].get((offset - section.range.start) as usize..)?.first_chunk()?;
        Some(Instruction { bits: u128::from_le_bytes(*bytes), architecture: self.architecture })
    }

    /// The text of each instruction in the section that holds `offset`. `base` is the address of offset 0.
    pub(crate) fn disassemble(&self, offset: u64, base: u64) -> Result<BTreeMap<u64, String>> {
        let start = self.section_at(offset).map(|section| section.range.start);
        let first = start.and_then(|start| self.function_at(start)).ok_or_else(|| Error::unavailable("that code"))?;
        let listing = listing::disassemble(&self.image, first.symbol, base + first.range.start)?;
        Ok(listing.into_iter().map(|(within, text)| (first.range.start.wrapping_add(within), text)).collect())
    }

    pub(crate) fn instructions(&self, range: Range<u64>) -> impl Iterator<Item = (u64, Instruction)> {
        range.step_by(INSTRUCTION_SIZE as usize).map_while(|offset| Some((offset, self.instruction(offset)?)))
    }
}

/// Searches items whose ranges are sorted and disjoint.
fn index_containing<T>(items: &[T], offset: u64, range: impl Fn(&T) -> &Range<u64>) -> Option<usize> {
    let index = items.partition_point(|item| range(item).end <= offset);
    range(items.get(index)?).contains(&offset).then_some(index)
}

fn lay_out(elf: &Elf, image: &[u8]) -> Result<Vec<CodeSection>> {
    // Nothing starts at 0, which DWARF takes for discarded code, and a gap keeps each end address unambiguous.
    const ALIGNMENT: u64 = 0x100;
    let (mut sections, mut next) = (Vec::new(), ALIGNMENT);
    for (index, _, bytes) in elf.code_sections().filter(|(.., bytes)| !bytes.is_empty()) {
        let (range, start) = (next..next + bytes.len() as u64, bytes.as_ptr().addr() - image.as_ptr().addr());
        next = (range.end + 1).next_multiple_of(ALIGNMENT);
        if next >= window::IMAGE_SIZE {
            return Err(Error::cubin("it holds more than 256 MiB of code"));
        }
        sections.push(CodeSection { index, range, bytes: start..start + bytes.len() });
    }
    Ok(sections)
}

fn functions(elf: &Elf, sections: &[CodeSection]) -> Vec<Function> {
    let mut maps = register_map::parse(elf.section(".nv_debug_info_reg_sass"));
    let attributes: HashMap<&str, &[u8]> = elf.function_attributes().collect();
    let placed = elf.functions().filter_map(|symbol| {
        let section = &sections[sections.binary_search_by_key(&symbol.section, |section| section.index).ok()?].range;
        let start = section.start.saturating_add(symbol.offset);
        let range = start..start.saturating_add(symbol.size).min(section.end);
        let mut registers = maps.remove(symbol.name).unwrap_or_default();
        for holding in registers.values_mut().flatten() {
            holding.instructions =
                holding.instructions.start.saturating_add(start)..holding.instructions.end.saturating_add(start);
        }
        // An optimised kernel carries its callees in its own section, as `$kernel$callee`.
        let name = symbol.name.rsplit('$').next().filter(|name| !name.is_empty())?.to_owned();
        let parameters = attributes.get(symbol.name).map(|section| parameters::layout(section)).unwrap_or_default();
        let (is_kernel, symbol) = (symbol.is_kernel, symbol.index);
        (!range.is_empty()).then_some(Function { name, range, is_kernel, parameters, symbol, registers })
    });
    let mut functions: Vec<Function> = placed.collect();
    functions.sort_by_key(|function| (function.range.start, !function.is_kernel));
    functions.dedup_by_key(|function| function.range.start);
    for index in 1..functions.len() {
        functions[index - 1].range.end = functions[index - 1].range.end.min(functions[index].range.start);
    }
    functions
}
