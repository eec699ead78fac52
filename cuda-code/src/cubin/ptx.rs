//! The PTX that a cubin with lines was compiled from. It is there without its comments, but with its numbers of lines.

use std::collections::HashMap;

use super::elf::Elf;
use super::layout::Cubin;
use super::lines::Lines;

/// A hash of a cubin's PTX and line table, which is the same in every release. It is `None` if there is no PTX.
pub fn ptx_fingerprint(image: &[u8]) -> Option<u64> {
    const FNV_START: u64 = 0xcbf2_9ce4_8422_2325;
    const FNV_PRIME: u64 = 0x100_0000_01b3;
    let elf = Elf::parse(image).ok()?;
    let text = Some(elf.section(".nv_debug_ptx_txt")).filter(|text| !text.is_empty())?;
    // The loader may have put real addresses into the table.
    let lines = elf.relocated_section(".debug_line", &elf.code_sections().map(|(index, ..)| (index, 0)).collect());
    Some(text.iter().chain(&lines).fold(FNV_START, |hash, &byte| (hash ^ u64::from(byte)).wrapping_mul(FNV_PRIME)))
}

impl Cubin {
    /// The table that gives each instruction's line in the PTX.
    pub(crate) fn ptx_lines(&self) -> Lines {
        let starts: HashMap<_, _> = self.sections.iter().map(|section| (section.index, section.range.start)).collect();
        let table = Elf::parse(self.bytes()).map(|elf| elf.relocated_section(".nv_debug_line_sass", &starts));
        Lines::of_ptx(&table.unwrap_or_default())
    }
}
