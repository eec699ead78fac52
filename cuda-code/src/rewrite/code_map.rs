//! The relation between the code that runs and the code that was compiled.

use std::collections::BTreeMap;
use std::ops::Range;

use super::landmarks::{Gate, StoreCheck};
use crate::ids::SectionIndex;

/// Translates offsets within a code section between a cubin as it was loaded and as it was compiled.
///
/// A rewriter may replace an instruction by a branch to a trampoline, which it appends to the same section. Users must
/// still see the original place. The default map is the identity, which suits a cubin that was loaded unchanged.
#[derive(Debug, Default, Clone, PartialEq, Eq)]
pub struct CodeMap {
    pub(super) sections: BTreeMap<SectionIndex, SectionMap>,
    /// The original count of registers of each kernel that has been given more.
    pub(super) original_registers: BTreeMap<SectionIndex, u32>,
    /// The original size of the stack of each kernel that has been given more.
    pub(super) original_stacks: BTreeMap<SectionIndex, u32>,
    has_gates: bool,
    has_store_checks: bool,
}

/// The changes to one section.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct SectionMap {
    pub original_size: u64,
    pub rewritten_size: u64,
    /// The original size of the function that starts the section.
    pub function_size: u64,
    /// They are in order of both their original and their own offsets.
    pub trampolines: Vec<Trampoline>,
}

/// The instructions that run in place of one original instruction.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Trampoline {
    /// The offset of the original instruction, where a branch to the trampoline now is.
    pub original: u64,
    /// Where the trampoline lies.
    pub range: Range<u64>,
    /// Where in it the original instruction now is. A warp at a later offset has executed that instruction.
    pub moved: u64,
    /// It has one if it tests a breakpoint.
    pub gate: Option<Gate>,
    /// It has one if it looks for a store to watched memory.
    pub store_check: Option<StoreCheck>,
    pub(super) original_bits: u128,
    /// The reuse flags that were cleared in the instruction before the original one.
    pub(super) cleared_reuse: u8,
}

impl SectionMap {
    pub fn containing(&self, offset: u64) -> Option<&Trampoline> {
        let index = self.trampolines.partition_point(|trampoline| trampoline.range.end <= offset);
        self.trampolines.get(index).filter(|trampoline| trampoline.range.contains(&offset))
    }

    pub fn replacing(&self, original: u64) -> Option<&Trampoline> {
        let index = self.trampolines.binary_search_by_key(&original, |trampoline| trampoline.original).ok()?;
        Some(&self.trampolines[index])
    }
}

impl CodeMap {
    /// Returns false if the section was there already.
    pub(super) fn insert(&mut self, index: SectionIndex, section: SectionMap) -> bool {
        self.has_gates |= section.trampolines.iter().any(|trampoline| trampoline.gate.is_some());
        self.has_store_checks |= section.trampolines.iter().any(|trampoline| trampoline.store_check.is_some());
        self.sections.insert(index, section).is_none()
    }

    /// Returns the offset of the original instruction that the loaded instruction at `offset` stands for.
    pub fn to_original(&self, section: SectionIndex, offset: u64) -> u64 {
        self.trampoline_at(section, offset).map_or(offset, |trampoline| trampoline.original)
    }

    /// Returns the loaded offset at which to stop a warp that is about to execute the original instruction at `offset`.
    pub fn to_rewritten(&self, _section: SectionIndex, offset: u64) -> u64 {
        // A trampoline is entered only by the branch that took the instruction's place.
        offset
    }

    /// The trampoline that holds the loaded `offset`.
    pub fn trampoline_at(&self, section: SectionIndex, offset: u64) -> Option<&Trampoline> {
        self.sections.get(&section)?.containing(offset)
    }

    /// Whether the loaded `offset` is in a trampoline, or in a routine that trampolines share.
    pub fn is_added(&self, section: SectionIndex, offset: u64) -> bool {
        self.sections.get(&section).is_some_and(|map| offset >= map.original_size)
    }

    /// The trampoline that runs in place of the original instruction at `offset`.
    pub fn trampoline_for(&self, section: SectionIndex, offset: u64) -> Option<&Trampoline> {
        self.sections.get(&section)?.replacing(offset)
    }

    /// Every trampoline, in order of section and offset.
    pub fn trampolines(&self) -> impl Iterator<Item = (SectionIndex, &Trampoline)> {
        self.sections.iter().flat_map(|(&index, map)| map.trampolines.iter().map(move |trampoline| (index, trampoline)))
    }

    /// Whether any trampoline tests a breakpoint.
    pub fn has_gates(&self) -> bool {
        self.has_gates
    }

    /// Whether any trampoline looks for a store to watched memory.
    pub fn has_store_checks(&self) -> bool {
        self.has_store_checks
    }

    /// The size of a section as it is loaded, if that differs from the original size.
    pub fn rewritten_size(&self, section: SectionIndex) -> Option<u64> {
        Some(self.sections.get(&section)?.rewritten_size)
    }

    /// Whether nothing was changed.
    pub fn is_identity(&self) -> bool {
        self.sections.is_empty()
    }
}
