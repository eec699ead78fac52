//! Which registers and predicates added instructions may use. Where that is not known, the answer is "none".

use std::collections::BTreeSet;

use super::code::Code;
use super::flow_graph::{Block, FlowGraph};
use crate::ids::Bank;
use crate::sass::{INSTRUCTION_SIZE, Instruction, Opcode, Registers, Usage};

/// The debugger reads the stack pointer even where the code will not.
const STACK_POINTER: u32 = 1;
/// `setmaxnreg` leaves a warp at least 24 registers, of which the hardware takes two.
const ALWAYS_ALLOCATED: u32 = 22;

/// The registers in use at each instruction of a section.
#[derive(Debug)]
pub struct Liveness {
    live: Vec<Registers>,
    /// The operands that an earlier instruction may not have read yet, with no scoreboard to wait on.
    unread: Vec<Registers>,
    allocated: Registers,
}

fn indices(block: &Block) -> std::ops::Range<usize> {
    (block.range.start / INSTRUCTION_SIZE) as usize..(block.range.end / INSTRUCTION_SIZE) as usize
}

impl Liveness {
    /// Analyses a section.
    pub fn of(code: Code) -> Self {
        let graph = FlowGraph::of(code);
        let instructions: Vec<Instruction> = code.instructions().map(|(_, instruction)| instruction).collect();
        let usages: Vec<Usage> = instructions.iter().map(|instruction| instruction.usage()).collect();
        // A register that the code overwrites exists, whatever the kernel's count of registers is.
        let written = usages.iter().fold(Registers::NONE, |all, usage| all | usage.overwrites);
        let is_resized = instructions.iter().any(|instruction| instruction.opcode() == Opcode::USETMAXREG);
        let limit = Registers::span(Bank::General, 0, if is_resized { ALWAYS_ALLOCATED } else { Bank::General.size() });
        let allocated = written & limit | Registers::span(Bank::Predicate, 0, Bank::Predicate.size());
        Self { live: live(&graph, &usages), unread: unread(&graph, &instructions, &usages), allocated }
    }

    /// The registers whose values, just before the instruction at `offset`, may still be needed.
    pub fn live_before(&self, offset: u64) -> Registers {
        let live = self.live.get((offset / INSTRUCTION_SIZE) as usize).copied().unwrap_or(Registers::ALL);
        live | Registers::span(Bank::General, STACK_POINTER, 1)
    }

    /// The registers that may be overwritten just before the instruction at `offset`, once every scoreboard is idle.
    ///
    /// Being dead is not enough for that, since a store reads its operands some time after it has issued.
    pub fn free_before(&self, offset: u64) -> Registers {
        let unread = self.unread.get((offset / INSTRUCTION_SIZE) as usize).copied().unwrap_or(Registers::ALL);
        self.allocated & !(self.live_before(offset) | unread)
    }
}

fn live(graph: &FlowGraph, usages: &[Usage]) -> Vec<Registers> {
    let (mut before, predecessors) = (vec![Registers::NONE; usages.len()], graph.predecessors());
    let mut pending: BTreeSet<usize> = (0..graph.blocks.len()).collect();
    while let Some(number) = pending.pop_last() {
        let block = &graph.blocks[number];
        let (old, unseen) =
            (before[indices(block).start], if block.escapes { Registers::ALL } else { Registers::NONE });
        let mut live =
            block.successors.iter().fold(unseen, |all, &next| all | before[indices(&graph.blocks[next]).start]);
        for index in indices(block).rev() {
            live = live & !usages[index].overwrites | usages[index].reads;
            before[index] = live;
        }
        if live != old {
            pending.extend(&predecessors[number]);
        }
    }
    before
}

fn unread(graph: &FlowGraph, instructions: &[Instruction], usages: &[Usage]) -> Vec<Registers> {
    let mut before = vec![Registers::NONE; usages.len()];
    let mut pending: BTreeSet<usize> = (0..graph.blocks.len()).collect();
    while let Some(number) = pending.pop_first() {
        let block = &graph.blocks[number];
        let mut unread = before[indices(block).start];
        for index in indices(block) {
            before[index] = unread;
            let (usage, schedule) = (usages[index], instructions[index].schedule());
            // The compiler overwrites a register only once it is sure that the old value has been read.
            unread = unread & !usage.overwrites;
            if usage.reads_late && schedule.until_read.or(schedule.until_written).is_none() {
                unread = unread | usage.reads & Registers::span(Bank::General, 0, Bank::General.size());
            }
        }
        for &next in &block.successors {
            let entry = &mut before[indices(&graph.blocks[next]).start];
            if *entry | unread != *entry {
                *entry = *entry | unread;
                pending.insert(next);
            }
        }
    }
    before
}
