//! The control-flow graph of a code section.

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;

use super::code::Code;
use crate::sass::{Flow, INSTRUCTION_SIZE, Instruction, Opcode};

/// A run of instructions that is entered only at its start, and left only at its end.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Block {
    /// Its offsets in the section.
    pub range: Range<u64>,
    /// The indices of the blocks that can follow. A call is taken to return.
    pub successors: Vec<usize>,
    /// Whether control can also go to code that the graph does not show, as after a call or a return.
    pub escapes: bool,
}

/// The blocks of a section, and the ways between them.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct FlowGraph {
    /// The blocks, in order of offset. Together they cover the section.
    pub blocks: Vec<Block>,
}

/// Where an instruction can jump to, or `None` if that is not known.
fn jumps(offset: u64, instruction: Instruction, indirect: &HashMap<u64, Vec<u64>>) -> Option<Vec<u64>> {
    match instruction.flow() {
        Flow::Branch(distance) => Some(vec![(offset + INSTRUCTION_SIZE).checked_add_signed(distance)?]),
        Flow::Elsewhere if !instruction.is_exit() => indirect.get(&offset).cloned(),
        _ if instruction.starts_collective() => None,
        _ => Some(Vec::new()),
    }
}

impl Block {
    /// The positions of its instructions in the section.
    pub(super) fn indices(&self) -> Range<usize> {
        (self.range.start / INSTRUCTION_SIZE) as usize..(self.range.end / INSTRUCTION_SIZE) as usize
    }
}

impl FlowGraph {
    /// Finds the blocks of a section.
    pub fn of(code: Code) -> Self {
        let indirect = code.indirect_targets();
        let mut starts = BTreeSet::from([0, code.size()]);
        for (offset, instruction) in code.instructions().filter(|(_, instruction)| instruction.opcode().is_control()) {
            let (next, mut targets) = (offset + INSTRUCTION_SIZE, jumps(offset, instruction, &indirect));
            if targets.as_ref().is_none_or(|targets| !targets.is_empty()) || instruction.is_exit() {
                starts.insert(next);
            }
            if instruction.opcode() == Opcode::CALL_REL {
                targets = next.checked_add_signed(instruction.branch_distance()).map(|callee| vec![callee]);
            }
            starts.extend(targets.into_iter().flatten().filter(|&target| code.instruction(target).is_some()));
        }

        let starts = Vec::from_iter(starts);
        let block = |bounds: &[u64]| {
            let last = bounds[1] - INSTRUCTION_SIZE;
            let instruction = code.instruction(last)?;
            let jumps = jumps(last, instruction, &indirect);
            let targets = jumps.iter().flatten().copied().chain(instruction.may_fall_through().then_some(bounds[1]));
            let found: Vec<_> = targets.map(|target| starts[..starts.len() - 1].binary_search(&target).ok()).collect();
            let escapes = jumps.is_none() || found.contains(&None);
            Some(Block { range: bounds[0]..bounds[1], successors: found.into_iter().flatten().collect(), escapes })
        };
        Self { blocks: starts.windows(2).filter_map(block).collect() }
    }

    /// The index of the block that starts at `offset`.
    pub(super) fn block_at(&self, offset: u64) -> Option<usize> {
        self.blocks.binary_search_by_key(&offset, |block| block.range.start).ok()
    }

    /// For each block, the indices of those that it can follow.
    pub fn predecessors(&self) -> Vec<Vec<usize>> {
        let mut predecessors = vec![Vec::new(); self.blocks.len()];
        for (index, block) in self.blocks.iter().enumerate() {
            block.successors.iter().for_each(|&successor| predecessors[successor].push(index));
        }
        predecessors
    }
}
