//! The container: sections, symbols and relocations.

use std::collections::HashMap;

use bytes::Buf;
use object::elf::{self, FileHeader64, SectionHeader64, Sym64};
use object::read::elf::{FileHeader, Rel, Rela, SectionHeader, SectionTable, Sym, SymbolTable};
use object::{LittleEndian as LE, SymbolIndex};

use crate::abi::{EM_CUDA, STO_KERNEL, STO_MANAGED, architecture};
use crate::error::{Error, Result};
use crate::ids::SectionIndex;

// These relocations store a whole address of 32 or 64 bits.
const R_CUDA_32: u32 = 1;
const R_CUDA_64: u32 = 2;
const R_CUDA_G32: u32 = 3;
const R_CUDA_G64: u32 = 4;

/// A global or constant variable's address in relocated debug information. Its real one is known only once loaded.
#[derive(Debug, Clone, Copy)]
pub struct DataAddress {
    /// The index of the variable's symbol.
    pub symbol: u32,
    /// The distance from the variable's start, in bytes.
    pub offset: u32,
}

impl DataAddress {
    const TAG: u64 = 1 << 62;

    fn encode(symbol: u32) -> u64 {
        Self::TAG | u64::from(symbol) << 32
    }

    /// Returns `None` if `address` does not stand for a variable.
    pub fn decode(address: u64) -> Option<Self> {
        let untagged = address.checked_sub(Self::TAG)?;
        Some(Self { symbol: (untagged >> 32) as u32, offset: untagged as u32 })
    }
}

pub(super) struct FunctionSymbol<'a> {
    pub index: u32,
    pub name: &'a str,
    pub section: SectionIndex,
    pub offset: u64,
    pub size: u64,
    pub is_kernel: bool,
}

pub(super) struct Elf<'a> {
    data: &'a [u8],
    header: &'a FileHeader64<LE>,
    sections: SectionTable<'a, FileHeader64<LE>>,
    symbols: SymbolTable<'a, FileHeader64<LE>>,
}

impl<'a> Elf<'a> {
    pub fn parse(data: &'a [u8]) -> Result<Self> {
        let header = FileHeader64::<LE>::parse(data)?;
        if header.e_machine(LE) != EM_CUDA {
            return Err(Error::NotCuda);
        }
        let sections = header.sections(LE, data)?;
        Ok(Self { data, header, sections, symbols: sections.symbols(LE, data, elf::SHT_SYMTAB)? })
    }

    pub fn architecture(&self) -> u32 {
        architecture(self.header)
    }

    pub fn symbol_count(&self) -> usize {
        self.symbols.len()
    }

    fn contents(&self, section: &SectionHeader64<LE>) -> &'a [u8] {
        section.data(LE, self.data).unwrap_or_default()
    }

    fn name(&self, section: &SectionHeader64<LE>) -> &'a [u8] {
        self.sections.section_name(LE, section).unwrap_or_default()
    }

    pub fn section(&self, name: &str) -> &'a [u8] {
        self.sections.section_by_name(LE, name.as_bytes()).map_or(&[], |(_, section)| self.contents(section))
    }

    /// A section's size in memory, or 0 if there is none of that name.
    pub fn section_size(&self, name: &str) -> u64 {
        self.sections.section_by_name(LE, name.as_bytes()).map_or(0, |(_, section)| section.sh_size(LE))
    }

    /// In a relocated image: the symbol of the variable that holds a real address, and the address's offset in it.
    pub fn variable_at(&self, address: u64) -> Option<(usize, u64)> {
        self.symbols.enumerate().filter(|(_, symbol)| symbol.st_type() != elf::STT_FUNC).find_map(|(index, symbol)| {
            Some((index.0, address.checked_sub(symbol.st_value(LE)).filter(|&offset| offset < symbol.st_size(LE))?))
        })
    }

    /// The bytes that a variable starts with, if the file has them.
    pub fn variable_contents(&self, symbol: usize) -> Option<&'a [u8]> {
        let found = self.symbols.symbol(SymbolIndex(symbol)).ok()?;
        let (_, header) = self.home(SymbolIndex(symbol), found)?;
        let start = found.st_value(LE).checked_sub(header.sh_addr(LE))?;
        self.contents(header).get(start as usize..)?.get(..found.st_size(LE) as usize)
    }

    /// The index, address and contents of each code section.
    pub fn code_sections(&self) -> impl Iterator<Item = (SectionIndex, u64, &'a [u8])> {
        let code =
            self.sections.enumerate().filter(|(_, section)| section.sh_flags(LE) & u64::from(elf::SHF_EXECINSTR) != 0);
        code.map(|(index, section)| (SectionIndex(index.0 as u32), section.sh_addr(LE), self.contents(section)))
    }

    fn home(&self, index: SymbolIndex, symbol: &Sym64<LE>) -> Option<(SectionIndex, &'a SectionHeader64<LE>)> {
        let section = self.symbols.symbol_section(LE, symbol, index).ok()??;
        Some((SectionIndex(section.0 as u32), self.sections.section(section).ok()?))
    }

    pub fn functions(&self) -> impl Iterator<Item = FunctionSymbol<'a>> {
        self.symbols.enumerate().filter(|(_, symbol)| symbol.st_type() == elf::STT_FUNC).filter_map(
            |(index, symbol)| {
                let (section, header) = self.home(index, symbol)?;
                Some(FunctionSymbol {
                    index: index.0 as u32,
                    name: std::str::from_utf8(self.symbols.symbol_name(LE, symbol).ok()?).ok()?,
                    section,
                    offset: symbol.st_value(LE).checked_sub(header.sh_addr(LE))?,
                    size: symbol.st_size(LE),
                    is_kernel: symbol.st_other() & STO_KERNEL != 0,
                })
            },
        )
    }

    pub fn variable_addresses(&self) -> Vec<u64> {
        // A variable that is not loaded yet keeps its offset in its section, and no allocation is that low.
        self.symbols
            .iter()
            .map(|symbol| symbol.st_value(LE))
            .map(|value| if value >> 32 == 0 { 0 } else { value })
            .collect()
    }

    /// Each `__managed__` variable's symbol index, name and size.
    pub fn managed_variables(&self) -> impl Iterator<Item = (usize, &'a str, u64)> {
        let managed = self.symbols.enumerate().filter(|(_, symbol)| symbol.st_other() & STO_MANAGED != 0);
        managed.filter_map(|(index, symbol)| {
            let name = std::str::from_utf8(self.symbols.symbol_name(LE, symbol).ok()?).ok()?;
            Some((index.0, name, symbol.st_size(LE)))
        })
    }

    /// Each function's name, with the contents of its `.nv.info` section.
    pub fn function_attributes(&self) -> impl Iterator<Item = (&'a str, &'a [u8])> {
        self.sections.iter().filter_map(|section| {
            let name = std::str::from_utf8(self.name(section).strip_prefix(b".nv.info.")?).ok()?;
            Some((name, self.contents(section)))
        })
    }

    /// A debug section, with code addresses as offsets in the layout that `starts` gives by section.
    pub fn relocated_section(&self, name: &str, starts: &HashMap<SectionIndex, u64>) -> Vec<u8> {
        let Some((target, section)) = self.sections.section_by_name(LE, name.as_bytes()) else { return Vec::new() };
        let mut bytes = self.contents(section).to_vec();
        let mut apply = |offset: u64, kind: u32, symbol: u32, addend: Option<i64>| {
            let size = match kind {
                R_CUDA_32 | R_CUDA_G32 => 4,
                R_CUDA_64 | R_CUDA_G64 => 8,
                _ => return None,
            };
            let field = bytes.get_mut(offset as usize..)?.get_mut(..size)?;
            // With an explicit addend the stored bytes are junk.
            let stored = || (&*field).get_uint_le(size) as i64;
            let value = self.symbol_value(symbol, starts)?.wrapping_add_signed(addend.unwrap_or_else(stored));
            field.copy_from_slice(&value.to_le_bytes()[..size]);
            Some(())
        };
        for table in self.sections.iter().filter(|table| table.info_link(LE) == target) {
            for entry in table.rela(LE, self.data).ok().flatten().into_iter().flat_map(|(entries, _)| entries) {
                apply(entry.r_offset(LE), entry.r_type(LE, false), entry.r_sym(LE, false), Some(entry.r_addend(LE)));
            }
            for entry in table.rel(LE, self.data).ok().flatten().into_iter().flat_map(|(entries, _)| entries) {
                apply(entry.r_offset(LE), entry.r_type(LE), entry.r_sym(LE), None);
            }
        }
        bytes
    }

    /// In a relocated image: the instructions of a section that the loader changes, by offset. Where it puts half of an
    /// address into the operand, and that is known, each has the value.
    pub fn patches(&self, section: SectionIndex) -> HashMap<u64, Option<u32>> {
        const LOW_HALF: u32 = 0x38;
        const HIGH_HALF: u32 = 0x39;
        let half = |kind, address: u64| {
            [LOW_HALF, HIGH_HALF].contains(&kind).then(|| (address >> (32 * (kind - LOW_HALF))) as u32)
        };
        self.relocations(section)
            .into_iter()
            .map(|(offset, kind, address)| (offset, address.and_then(|address| half(kind, address))))
            .collect()
    }

    /// In a relocated image: the known addresses that the loader puts into the calls of a section, by offset.
    pub fn callees(&self, section: SectionIndex) -> impl Iterator<Item = (u64, u64)> {
        const CALL: u32 = 0x4b;
        let calls = self.relocations(section).into_iter().filter(|&(_, kind, _)| kind == CALL);
        calls.filter_map(|(offset, _, address)| Some((offset, address?)))
    }

    /// In a relocated image: what the loader puts into constant bank 4, which holds addresses, by offset.
    pub fn address_table(&self) -> HashMap<u64, u64> {
        let Some((bank, _)) = self.sections.section_by_name(LE, b".nv.constant4") else { return HashMap::new() };
        let entries = self
            .relocations(SectionIndex(bank.0 as u32))
            .into_iter()
            .filter(|(_, kind, _)| [R_CUDA_64, R_CUDA_G64].contains(kind));
        entries.filter_map(|(offset, _, address)| Some((offset, address?))).collect()
    }

    /// The offset and kind of each relocation of a section, with the address that it stores if that is known.
    fn relocations(&self, section: SectionIndex) -> Vec<(u64, u32, Option<u64>)> {
        let address = |symbol: u32, addend: i64| {
            let value = self.symbols.symbol(SymbolIndex(symbol as usize)).ok()?.st_value(LE);
            (value >> 32 != 0).then(|| value.wrapping_add_signed(addend))
        };
        let mut found = Vec::new();
        for table in self.sections.iter().filter(|table| table.sh_info(LE) == section.0) {
            for entry in table.rela(LE, self.data).ok().flatten().into_iter().flat_map(|(entries, _)| entries) {
                found.push((
                    entry.r_offset(LE),
                    entry.r_type(LE, false),
                    address(entry.r_sym(LE, false), entry.r_addend(LE)),
                ));
            }
            for entry in table.rel(LE, self.data).ok().flatten().into_iter().flat_map(|(entries, _)| entries) {
                found.push((entry.r_offset(LE), entry.r_type(LE), address(entry.r_sym(LE), 0)));
            }
        }
        found
    }

    fn symbol_value(&self, index: u32, starts: &HashMap<SectionIndex, u64>) -> Option<u64> {
        let symbol = self.symbols.symbol(SymbolIndex(index as usize)).ok()?;
        let value = symbol.st_value(LE);
        let Some((section, header)) = self.home(SymbolIndex(index as usize), symbol) else { return Some(value) };
        let is_data =
            [b".nv.global".as_slice(), b".nv.constant"].iter().any(|kind| self.name(header).starts_with(kind));
        Some(match starts.get(&section) {
            Some(start) => start.wrapping_add(value.wrapping_sub(header.sh_addr(LE))),
            None if is_data => DataAddress::encode(index),
            None => value,
        })
    }
}
