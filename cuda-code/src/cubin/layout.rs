//! A whole cubin, with its code sections laid out one after another.

use std::collections::HashMap;
use std::ops::Range;

use bytes::Bytes;

use super::call_frames::CallFrames;
use super::debug_info::DebugInfo;
use super::elf::Elf;
use super::lines::Lines;
use super::parameters::{self, Parameter};
use super::reader::index_containing;
use super::register_map::{self, Holding, Storage};
use crate::error::{Error, Result};
use crate::ids::{Bank, SectionIndex};
use crate::sass::{INSTRUCTION_SIZE, Instruction, Registers};

/// Every offset in the layout is below this.
pub const MAX_CODE_SIZE: u64 = 1 << 28;

/// A section of code. Most hold one function.
#[derive(Debug)]
pub struct CodeSection {
    /// Which section of the file it is.
    pub index: SectionIndex,
    /// Its place in the layout.
    pub range: Range<u64>,
    bytes: Range<usize>,
}

/// A kernel or a device function.
#[derive(Debug)]
pub struct Function {
    /// Its mangled name.
    pub name: String,
    /// Its place in the layout.
    pub range: Range<u64>,
    /// Whether a launch can start in it.
    pub is_kernel: bool,
    /// Where its parameters are. This is known only for kernels.
    pub parameters: Vec<Parameter>,
    /// Those that follow in a launch, and that its source does not have. Triton adds such.
    pub hidden_parameters: Vec<Parameter>,
    /// The index of its symbol.
    pub symbol: u32,
    /// Where each PTX register is kept, by name.
    pub registers: HashMap<String, Vec<Holding>>,
}

/// A parsed cubin.
#[derive(Debug)]
pub struct Cubin {
    image: Bytes,
    architecture: u32,
    /// The number of symbols in the file.
    pub symbol_count: usize,
    /// Where kernel parameters start in constant bank 0.
    pub parameter_base: u64,
    /// The code sections, in order of both index and address.
    pub sections: Vec<CodeSection>,
    /// The functions, in order of address. They do not overlap.
    pub functions: Vec<Function>,
    /// The line table.
    pub lines: Lines,
    /// The debugging entries.
    pub debug_info: DebugInfo,
    /// The call frame information.
    pub call_frames: CallFrames,
}

impl Cubin {
    /// Parses an image, relocated or not. Debug information that cannot be read is left out.
    pub fn parse(image: Bytes) -> Result<Self> {
        let elf = Elf::parse(&image)?;
        let sections = lay_out(&elf, &image)?;
        let starts: HashMap<SectionIndex, u64> =
            sections.iter().map(|section| (section.index, section.range.start)).collect();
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

    /// Replaces the path of each source file for which `copy_of` returns another.
    pub fn move_sources(&mut self, copy_of: impl Fn(&str) -> Option<String>) {
        let mut folder = None;
        for (index, path) in self.lines.files.iter_mut().enumerate() {
            if let Some(copy) = copy_of(path) {
                folder = folder.or(copy.rsplit_once('/').map(|(folder, name)| (name.into(), folder.into())));
                self.lines.originals.insert(index, std::mem::replace(path, copy));
            }
        }
        self.debug_info.source = folder.or(self.debug_info.source.take());
    }

    /// The file that was parsed.
    pub fn bytes(&self) -> &[u8] {
        &self.image
    }

    /// Finds a code section by its index.
    pub fn section(&self, index: SectionIndex) -> Option<&CodeSection> {
        self.sections.binary_search_by_key(&index, |section| section.index).ok().map(|found| &self.sections[found])
    }

    /// The code section that holds `offset`.
    pub fn section_at(&self, offset: u64) -> Option<&CodeSection> {
        index_containing(&self.sections, offset, |section| &section.range).map(|index| &self.sections[index])
    }

    /// The index in [`Self::functions`] of the function that holds `offset`.
    pub fn function_index(&self, offset: u64) -> Option<usize> {
        index_containing(&self.functions, offset, |function| &function.range)
    }

    /// The function that holds `offset`.
    pub fn function_at(&self, offset: u64) -> Option<&Function> {
        self.function_index(offset).map(|index| &self.functions[index])
    }

    /// The registers that the debug information names at each of these offsets in a section. They must be in order.
    pub fn shown_registers(&self, section: SectionIndex, offsets: &[u64]) -> Vec<Registers> {
        let range = self.section(section).map_or(0..0, |own| own.range.clone());
        let of_frames = |offset: &u64| {
            let row = self.call_frames.row_at(range.start + offset).unwrap_or_default();
            row.registers().fold(Registers::NONE, |all, (bank, index)| all | Registers::span(bank, index, 1))
        };
        let mut shown = Vec::from_iter(offsets.iter().map(of_frames));
        let first = self.functions.partition_point(|function| function.range.start < range.start);
        let functions = self.functions[first..].iter().take_while(|function| function.range.start < range.end);
        for held in functions.flat_map(|function| function.registers.values().flatten()) {
            let register = match held.storage {
                Storage::Register { bank, index, .. } => Registers::span(bank, index, 1),
                Storage::Spilled { base, .. } => {
                    base.map_or(Registers::NONE, |own| Registers::span(Bank::General, own, 1))
                }
            };
            let [from, to] = [held.instructions.start, held.instructions.end]
                .map(|bound| offsets.partition_point(|offset| range.start + offset < bound));
            shown.iter_mut().take(to).skip(from).for_each(|all| *all = *all | register);
        }
        shown
    }

    /// The instruction at `offset`.
    pub fn instruction(&self, offset: u64) -> Option<Instruction> {
        let section = self.section_at(offset)?;
        let bytes = self.image[section.bytes.clone()].get((offset - section.range.start) as usize..)?.first_chunk()?;
        Some(Instruction { bits: u128::from_le_bytes(*bytes), architecture: self.architecture })
    }

    /// The instructions in `range`, each with its offset. They end early at the end of a section.
    pub fn instructions(&self, range: Range<u64>) -> impl Iterator<Item = (u64, Instruction)> {
        range.step_by(INSTRUCTION_SIZE as usize).map_while(|offset| Some((offset, self.instruction(offset)?)))
    }
}

fn lay_out(elf: &Elf, image: &[u8]) -> Result<Vec<CodeSection>> {
    // Nothing starts at 0, which DWARF takes for discarded code, and a gap keeps each end address unambiguous.
    const ALIGNMENT: u64 = 0x100;
    let (mut sections, mut next) = (Vec::new(), ALIGNMENT);
    for (index, _, bytes) in elf.code_sections().filter(|(.., bytes)| !bytes.is_empty()) {
        let (range, start) = (next..next + bytes.len() as u64, bytes.as_ptr().addr() - image.as_ptr().addr());
        next = (range.end + 1).next_multiple_of(ALIGNMENT);
        if next >= MAX_CODE_SIZE {
            return Err(Error::TooMuchCode);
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
        let hidden_parameters = Vec::new();
        (!range.is_empty()).then_some(Function {
            name,
            range,
            is_kernel,
            parameters,
            hidden_parameters,
            symbol,
            registers,
        })
    });
    let mut functions: Vec<Function> = placed.collect();
    functions.sort_by_key(|function| (function.range.start, !function.is_kernel));
    functions.dedup_by_key(|function| function.range.start);
    for index in 1..functions.len() {
        functions[index - 1].range.end = functions[index - 1].range.end.min(functions[index].range.start);
    }
    functions
}
