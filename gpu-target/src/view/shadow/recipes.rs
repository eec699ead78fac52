//! How to find a variable's value. Both a shadow's debug information and the stub's own evaluator follow these.

use std::ops::Range;

use cuda_code::cubin::{Holding, Storage};
use gimli::constants::*;
use gimli::write::{self, Expression};

use super::ranges::merge;
use super::unwinding::in_frame;

/// What one slot of a frame's window holds.
#[derive(Debug, Clone)]
pub(crate) struct RegisterVariable {
    pub size: usize,
    pub is_signed: bool,
    pub is_pointer: bool,
    /// Here the instructions are the PCs at which a place has the value.
    pub holdings: Vec<Holding>,
}

impl RegisterVariable {
    pub fn words(&self) -> Range<usize> {
        0..self.size.div_ceil(4)
    }

    /// Every place that has a copy of the word.
    pub fn places(&self, word: usize, pc: u64) -> impl Iterator<Item = Storage> {
        let current = self.holdings.iter().filter(move |held| held.word == word && held.instructions.contains(&pc));
        current.map(|held| held.storage)
    }

    /// The PCs at which all its words are somewhere.
    pub(super) fn available(&self) -> Vec<Range<u64>> {
        let mut edges: Vec<u64> =
            self.holdings.iter().flat_map(|held| [held.instructions.start, held.instructions.end]).collect();
        edges.sort_unstable();
        edges.dedup();
        let whole =
            edges.windows(2).filter(|pair| self.words().all(|word| self.places(word, pair[0]).next().is_some()));
        merge(whole.map(|pair| pair[0]..pair[1]))
    }
}

/// How to find a variable. Offsets in the frame's window are as [`frame`] has them.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Recipe {
    Constant(u64),
    /// The variable is at this offset in the frame's window.
    InFrame(u64),
    /// The variable is this far from the address that is stored in the frame's window.
    ThroughFrame(u64, i64),
    /// The variable is this far from the address that is stored at a fixed place.
    Through(u64, i64),
}

impl Recipe {
    pub(super) fn expression(self) -> Expression {
        let mut expression = Expression::new();
        match self {
            Self::Constant(value) => {
                expression.op_constu(value);
                expression.op(DW_OP_stack_value);
            }
            Self::InFrame(offset) | Self::ThroughFrame(offset, _) => expression = in_frame(offset),
            Self::Through(address, _) => expression.op_addr(write::Address::Constant(address)),
        }
        if let Self::ThroughFrame(_, offset) | Self::Through(_, offset) = self {
            expression.op_deref();
            if offset != 0 {
                expression.op_consts(offset);
                expression.op(DW_OP_plus);
            }
        }
        expression
    }
}
