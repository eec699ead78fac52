//! Sets of a lane's registers and predicates.

use std::ops::{BitAnd, BitOr, Not};

use crate::ids::Bank;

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
        let mut set = Self::NONE;
        for index in first..first.saturating_add(count).min(bank.size()) {
            match bank {
                Bank::General => set.general[index as usize / 128] |= 1 << (index % 128),
                Bank::Predicate => set.predicates |= 1 << index,
                Bank::Uniform | Bank::UniformPredicate => {}
            }
        }
        set
    }

    /// Whether a register is a member.
    pub fn contains(self, bank: Bank, index: u32) -> bool {
        self & Self::span(bank, index, 1) != Self::NONE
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
