//! Sets of a lane's registers and predicates.

use std::ops::{BitAnd, BitOr, Not};

use crate::ids::Bank;

/// The general register that holds the stack pointer.
pub const STACK_POINTER: u32 = 1;

/// A set of registers and predicates. It never holds a uniform one.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
pub struct Registers {
    general: [u128; 2],
    predicates: u8,
}

impl Registers {
    /// The empty set.
    pub const NONE: Self = Self { general: [0; 2], predicates: 0 };
    /// Every register and predicate but the constant ones.
    pub const ALL: Self = Self { general: [u128::MAX, u128::MAX >> 1], predicates: 0x7f };

    /// The set of `count` registers from `first` on. Constant and uniform ones are left out.
    pub fn span(bank: Bank, first: u32, count: u32) -> Self {
        let end = first.saturating_add(count).min(bank.size());
        let from = |index: u32, base: u32| u128::MAX.checked_shl(index.saturating_sub(base)).unwrap_or(0);
        let bits = |base| from(first, base) & !from(end, base);
        match bank {
            Bank::General => Self { general: [bits(0), bits(128)], predicates: 0 },
            Bank::Predicate => Self { general: [0; 2], predicates: bits(0) as u8 },
            Bank::Uniform | Bank::UniformPredicate => Self::NONE,
        }
    }

    /// Whether a register is a member.
    pub fn contains(self, bank: Bank, index: u32) -> bool {
        self & Self::span(bank, index, 1) != Self::NONE
    }

    /// Whether the two sets have a member in common.
    pub fn meets(self, other: Self) -> bool {
        self & other != Self::NONE
    }

    /// The members of one register file, lowest first.
    pub fn indices(self, bank: Bank) -> impl Iterator<Item = u32> {
        (0..bank.size()).filter(move |&index| self.contains(bank, index))
    }
}

impl BitOr for Registers {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        let general = [0, 1].map(|half| self.general[half] | other.general[half]);
        Self { general, predicates: self.predicates | other.predicates }
    }
}

impl BitAnd for Registers {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        let general = [0, 1].map(|half| self.general[half] & other.general[half]);
        Self { general, predicates: self.predicates & other.predicates }
    }
}

impl Not for Registers {
    type Output = Self;

    fn not(self) -> Self {
        Self { general: self.general.map(|half| !half), predicates: !self.predicates } & Self::ALL
    }
}
