//! Which registers hold floats that the kernel has computed, and in which format.
//!
//! A store does not say what its bits mean, and the integer -1 has those of a NaN.

use std::collections::HashSet;

use crate::rewrite::code::Code;
use crate::rewrite::flow_graph::FlowGraph;
use crate::rewrite::values::{Domain, Values};
use crate::sass::logic::Side;
use crate::sass::{Effect, Format, INSTRUCTION_SIZE, Instruction, Opcode, Region};

/// A block with at least this many multiply-adds, which are most of it, is taken for a product of matrices.
const DENSE: usize = 48;

/// What is known of a computed float.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Computed {
    /// Its format.
    pub format: Format,
    /// It may come straight from a product of matrices, whose own steps are not checked.
    pub is_product: bool,
    /// Another thread may have had a part in it.
    pub is_from_others: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Content {
    /// It may be anything that is not a computed float. That includes the lower word of a double.
    Other,
    Float(Computed),
    /// It may be a float of one format or of another.
    Mixed,
}

impl Content {
    pub fn is_product(self) -> bool {
        matches!(self, Self::Float(own) if own.is_product)
    }

    fn is_from_others(self) -> bool {
        matches!(self, Self::Float(own) if own.is_from_others)
    }
}

pub(super) struct Floats {
    /// The offsets of the multiply-adds that are steps of a product of matrices.
    steps: HashSet<u64>,
    /// What a load from shared memory is taken to give.
    pub staged: Content,
}

impl Floats {
    pub fn new(code: Code, graph: &FlowGraph) -> Self {
        let is_step = |&offset: &u64| {
            let opcode = code.instruction(offset).map(Instruction::opcode);
            matches!(opcode, Some(Opcode::FFMA | Opcode::DFMA | Opcode::HFMA2 | Opcode::HFMA2_MMA))
        };
        let steps = graph.blocks.iter().flat_map(|block| {
            let steps = Vec::from_iter(block.range.clone().step_by(INSTRUCTION_SIZE as usize).filter(is_step));
            let is_dense = steps.len() >= DENSE && 2 * steps.len() > block.indices().len();
            steps.into_iter().filter(move |_| is_dense)
        });
        Self { steps: steps.collect(), staged: Content::Other }
    }

    pub fn is_step_of_product(&self, offset: u64) -> bool {
        self.steps.contains(&offset)
    }

    pub fn join_all(&mut self, sides: impl IntoIterator<Item = Side>, before: &Values<Content>) -> Content {
        sides.into_iter().filter_map(|side| before.get(side)).fold(Content::Other, |all, own| self.join(all, own))
    }
}

impl Domain for Floats {
    type Value = Content;
    const UNSET: Content = Content::Other;
    const UNKNOWN: Content = Content::Other;

    fn join(&mut self, one: Content, other: Content) -> Content {
        match (one, other) {
            (Content::Other, any) | (any, Content::Other) => any,
            (Content::Float(one), Content::Float(other)) if one.format == other.format => Content::Float(Computed {
                is_product: one.is_product || other.is_product,
                is_from_others: one.is_from_others || other.is_from_others,
                ..one
            }),
            _ => Content::Mixed,
        }
    }

    fn result(&mut self, offset: u64, instruction: Instruction, word: u32, before: &Values<Content>) -> Content {
        let computed = |format, is_wide: bool, is_product, is_from_others| match is_wide && word.is_multiple_of(2) {
            true => Content::Other,
            false => Content::Float(Computed { format, is_product, is_from_others }),
        };
        if let Some(operation) = instruction.float_operation() {
            let is_from_others =
                operation.operands.iter().filter_map(|own| before.get(own.upper)).any(Content::is_from_others);
            return computed(operation.result, operation.is_wide, self.is_step_of_product(offset), is_from_others);
        }
        if let Some((format, count)) = instruction.matrix_result() {
            return if word < count { computed(format, format == Format::Double, true, true) } else { Content::Other };
        }
        let [first, second, third] = instruction.sides().map(|(side, _)| side);
        let is_staged =
            instruction.access().is_some_and(|own| (own.region, own.effect) == (Region::Shared, Effect::Load));
        match (instruction.opcode(), self.staged) {
            (_, Content::Float(Computed { format, .. })) if is_staged => {
                computed(format, format == Format::Double, false, true)
            }
            _ if instruction.works_on_pairs() => Content::Other,
            (Opcode::MOV, _) => self.join_all([second], before),
            (Opcode::IMAD, _) if matches!(first, Side::Immediate(0)) => self.join_all([third], before),
            (Opcode::SHFL, _) => match self.join_all([first], before) {
                Content::Float(own) => Content::Float(Computed { is_from_others: true, ..own }),
                other => other,
            },
            (Opcode::SEL | Opcode::FSEL | Opcode::FMNMX | Opcode::HMNMX2, _) => self.join_all([first, second], before),
            // Only short floats are still themselves after their bytes have been moved.
            (Opcode::PRMT, _) => match self.join_all([first, third], before) {
                short @ Content::Float(own) if own.format.size() == 2 && instruction.moves_halves() => short,
                _ => Content::Other,
            },
            _ => Content::Other,
        }
    }
}
