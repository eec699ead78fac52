//! How much of a kernel the checks cover.

use std::collections::BTreeMap;

use crate::rewrite::error::Refusal;

/// One kind of check.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[allow(missing_docs)]
pub enum Check {
    Bounds,
    Nan,
    Races,
}

impl Check {
    /// Its name on the command line.
    pub fn name(self) -> &'static str {
        ["bounds", "nan", "races"][self as usize]
    }
}

/// Why an instruction is not checked.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, thiserror::Error)]
#[allow(missing_docs)]
pub enum Gap {
    #[error("{0}")]
    Module(Refusal),
    #[error("the module launches kernels from the device")]
    LaunchesFromDevice,
    #[error("the kernel's parameters leave no room for one more")]
    NoRoom,
    #[error("the kernel is not laid out as nvcc lays one out")]
    Unusual,
    #[error("the function has too many instructions")]
    TooLong,
    #[error("the instruction is part of a sequence that must stay whole")]
    InSequence,
    #[error("a copy of a tensor's tile is bounded only by its tensor map")]
    TensorMap,
    #[error("the kernel uses the shared memory that the driver reserves")]
    ReservedMemory,
    #[error("the same store writes floats of several formats")]
    MixedFormats,
    #[error("the kernel copies to or from shared memory asynchronously")]
    AsyncCopy,
    #[error("the kernel calls functions that were compiled apart, as with -G or -rdc")]
    SeparateFunctions,
    #[error("shared memory may be reached through a generic pointer")]
    GenericPointer,
}

/// For each check, the number of instructions that it covers, and of the others by the reason.
#[derive(Debug, Default, Clone, PartialEq, Eq)]
pub struct Tally(BTreeMap<(Check, Option<Gap>), usize>);

impl Tally {
    pub(super) fn count(&mut self, check: Check, outcome: Result<(), Gap>, number: usize) {
        if number > 0 {
            *self.0.entry((check, outcome.err())).or_default() += number;
        }
    }

    /// The same instructions, with none covered.
    pub(super) fn refused(&self, gap: Gap) -> Self {
        let mut refused = Self::default();
        self.0.iter().for_each(|(&(check, _), &number)| refused.count(check, Err(gap), number));
        refused
    }

    /// Adds the numbers of another.
    pub fn merge(&mut self, other: &Self) {
        other.0.iter().for_each(|(&key, number)| *self.0.entry(key).or_default() += number);
    }

    /// The number of instructions that a check covers.
    pub fn covered(&self, check: Check) -> usize {
        self.0.get(&(check, None)).copied().unwrap_or(0)
    }

    /// Each reason why a check does not cover some instructions, with their number.
    pub fn gaps(&self) -> impl Iterator<Item = (Check, Gap, usize)> {
        self.0.iter().filter_map(|(&(check, gap), &number)| Some((check, gap?, number)))
    }
}
