//! The relation between the code that runs and the code that was compiled.

use crate::ids::SectionIndex;

/// Translates offsets within a code section between a cubin as it was loaded and as it was compiled.
///
/// A rewriter may replace an instruction by a branch to a trampoline, which it appends to the same section. Users must
/// still see the original place. The default map is the identity, which suits a cubin that was loaded unchanged.
#[derive(Debug, Default, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct CodeMap {}

impl CodeMap {
    /// Returns the offset of the original instruction that the loaded instruction at `offset` stands for.
    pub fn to_original(&self, _section: SectionIndex, offset: u64) -> u64 {
        offset
    }

    /// Returns the loaded offset at which to stop a warp that is about to execute the original instruction at `offset`.
    pub fn to_rewritten(&self, _section: SectionIndex, offset: u64) -> u64 {
        offset
    }
}
