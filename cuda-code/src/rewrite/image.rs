//! A cubin's tables, with the place in the file of each thing that the rewriter changes.

use std::ops::Range;

use object::elf::{self, FileHeader64, SectionHeader64, Sym64};
use object::read::elf::{FileHeader, SectionHeader, SectionTable, Sym, SymbolTable};
use object::{LittleEndian as LE, Pod};

use super::error::{Error, Result};
use crate::abi::{EM_CUDA, STO_KERNEL, architecture};
use crate::ids::SectionIndex;

pub(super) type Header = FileHeader64<LE>;
pub(super) type Section = SectionHeader64<LE>;

pub(super) struct Image<'a> {
    pub data: &'a [u8],
    pub header: &'a Header,
    pub sections: SectionTable<'a, Header>,
}

/// The symbol of a function that the cubin defines.
pub(super) struct Function<'a> {
    pub symbol: &'a Sym64<LE>,
    /// The symbol's position in its table.
    pub index: u32,
    pub section: SectionIndex,
}

impl Function<'_> {
    pub fn is_kernel(&self) -> bool {
        self.symbol.st_other() & STO_KERNEL != 0
    }
}

impl<'a> Image<'a> {
    pub fn parse(data: &'a [u8]) -> Result<Self> {
        let header = Header::parse(data)?;
        if header.e_machine(LE) != EM_CUDA {
            return Err(crate::error::Error::NotCuda.into());
        }
        Ok(Self { data, header, sections: header.sections(LE, data)? })
    }

    pub fn architecture(&self) -> u32 {
        architecture(self.header)
    }

    pub fn section(&self, index: SectionIndex) -> Result<&'a Section> {
        Ok(self.sections.section(object::SectionIndex(index.0 as usize))?)
    }

    pub fn sections(&self) -> impl DoubleEndedIterator<Item = (SectionIndex, &'a Section)> + use<'a> {
        self.sections.iter().enumerate().map(|(index, section)| (SectionIndex(index as u32), section))
    }

    /// The index of the section that holds the names of the sections.
    pub fn names_index(&self) -> Result<SectionIndex> {
        Ok(SectionIndex(self.header.shstrndx(LE, self.data)?))
    }

    /// Where a section's contents lie in the file.
    pub fn range(&self, section: &Section) -> Result<Range<usize>> {
        let (start, size) = section.file_range(LE).ok_or(Error::Layout("a section has no contents"))?;
        let end = start.checked_add(size).filter(|&end| end <= self.data.len() as u64);
        Ok(start as usize..end.ok_or(Error::Layout("a section runs past the end of the file"))? as usize)
    }

    /// Where the table of sections ends in the file.
    pub fn table_end(&self) -> usize {
        self.header.e_shoff(LE) as usize + self.sections.len() * size_of::<Section>()
    }

    /// The number of bytes in multiples of which the file can grow, with every section still aligned.
    pub fn granule(&self) -> Result<u64> {
        let mut granule = 128;
        for (_, section) in self.sections().skip(1) {
            let Some((offset, 1..)) = section.file_range(LE) else { continue };
            if offset >= self.header.e_shoff(LE) {
                return Err(Error::Layout("a section follows the table of sections"));
            }
            granule = granule.max(section.sh_addralign(LE).min(4096).next_power_of_two());
        }
        Ok(granule)
    }

    /// Where `part`, which must have been borrowed from this image, starts in the file.
    pub fn position<T>(&self, part: &T) -> usize {
        std::ptr::from_ref(part).addr() - self.data.as_ptr().addr()
    }

    pub fn symbols(&self) -> Result<SymbolTable<'a, Header>> {
        Ok(self.sections.symbols(LE, self.data, elf::SHT_SYMTAB)?)
    }

    pub fn functions(&self) -> Result<Vec<Function<'a>>> {
        let symbols = self.symbols()?;
        let functions = symbols.enumerate().filter(|(_, symbol)| symbol.st_type() == elf::STT_FUNC);
        let defined = functions.filter_map(|(index, symbol)| {
            let section = symbols.symbol_section(LE, symbol, index).ok()??;
            Some(Function { symbol, index: index.0 as u32, section: SectionIndex(section.0 as u32) })
        });
        Ok(defined.collect())
    }
}

/// The structure at `position` in a file that is being written.
pub(super) fn part_at<T: Pod>(file: &mut [u8], position: usize) -> Result<&mut T> {
    let part = file.get_mut(position..).and_then(|rest| object::from_bytes_mut(rest).ok());
    Ok(part.ok_or(Error::Layout("its parts overlap"))?.0)
}
