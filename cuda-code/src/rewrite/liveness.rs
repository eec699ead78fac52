//! Which registers and predicates added instructions may use. Where that is not known, the answer is "none".

use std::collections::BTreeSet;

use super::code::Code;
use super::flow_graph::FlowGraph;
use crate::ids::Bank;
use crate::sass::{INSTRUCTION_SIZE, Instruction, Opcode, Registers, STACK_POINTER, Scoreboard, Usage};

/// `setmaxnreg` leaves a warp at least 24 registers, of which the hardware takes two.
const ALWAYS_ALLOCATED: u32 = 22;

/// The registers in use at each instruction of a section.
#[derive(Debug)]
pub struct Liveness {
    live: Vec<Registers>,
    /// The registers that an earlier instruction may still read or write: those with no scoreboard to wait on, and all.
    in_flight: Vec<[Registers; 2]>,
    /// The registers that the warp is sure to have.
    allocated: Vec<Registers>,
}

impl Liveness {
    /// Analyses a section.
    pub fn of(code: Code) -> Self {
        Self::in_graph(code, &FlowGraph::of(code))
    }

    pub(super) fn in_graph(code: Code, graph: &FlowGraph) -> Self {
        let instructions: Vec<Instruction> = code.instructions().map(|(_, instruction)| instruction).collect();
        let usages = usages(&instructions);
        let allocated = allocated(graph, &instructions, &usages);
        Self { live: live(graph, &usages), in_flight: in_flight(graph, &instructions, &usages), allocated }
    }

    /// The registers whose values, just before the instruction at `offset`, may still be needed.
    pub fn live_before(&self, offset: u64) -> Registers {
        let live = self.live.get((offset / INSTRUCTION_SIZE) as usize).copied().unwrap_or(Registers::ALL);
        // The debugger reads the stack pointer even where the code will not.
        live | Registers::span(Bank::General, STACK_POINTER, 1)
    }

    /// The registers that may be overwritten just before the instruction at `offset`, once every scoreboard is idle.
    ///
    /// Being dead is not enough for that, since a store reads its operands some time after it has issued.
    pub fn free_before(&self, offset: u64) -> Registers {
        let allocated = self.allocated.get((offset / INSTRUCTION_SIZE) as usize).copied().unwrap_or(Registers::NONE);
        allocated & !(self.live_before(offset) | self.in_flight_at(offset)[0])
    }

    /// The registers that may be overwritten there as soon as the instruction's own waits are over.
    pub fn idle_before(&self, offset: u64) -> Registers {
        self.free_before(offset) & !self.in_flight_at(offset)[1]
    }

    fn in_flight_at(&self, offset: u64) -> [Registers; 2] {
        self.in_flight.get((offset / INSTRUCTION_SIZE) as usize).copied().unwrap_or([Registers::ALL; 2])
    }
}

/// Each instruction of the family of `wgmma` is taken to read the operands of all, so they are live up to the wait.
fn usages(instructions: &[Instruction]) -> Vec<Usage> {
    let operands =
        instructions.iter().filter_map(|own| own.warpgroup_operands()).fold(Registers::NONE, |all, own| all | own);
    let usage = |instruction: &Instruction| match instruction.opcode().is_warpgroup() && instruction.guard().is_none() {
        true => Usage { reads: operands, ..instruction.usage() },
        false => instruction.usage(),
    };
    instructions.iter().map(usage).collect()
}

/// A register that the code overwrites exists, whatever the kernel's count of registers is. Where warps change their
/// counts, that holds only for the block in which it is overwritten.
fn allocated(graph: &FlowGraph, instructions: &[Instruction], usages: &[Usage]) -> Vec<Registers> {
    let written = |usages: &[Usage]| usages.iter().fold(Registers::NONE, |all, usage| all | usage.overwrites);
    let resizes = |instructions: &[Instruction]| instructions.iter().any(|own| own.opcode() == Opcode::USETMAXREG);
    let (anywhere, predicates) = (written(usages), Registers::span(Bank::Predicate, 0, Bank::Predicate.size()));
    let mut allocated = vec![anywhere | predicates; usages.len()];
    if resizes(instructions) {
        for indices in graph.blocks.iter().map(|block| block.indices()) {
            let highest = written(&usages[indices.clone()]).indices(Bank::General).last();
            let highest = highest.filter(|_| !resizes(&instructions[indices.clone()])).unwrap_or(0);
            let limit = Registers::span(Bank::General, 0, ALWAYS_ALLOCATED.max(highest + 1));
            allocated[indices].fill(anywhere & limit | predicates);
        }
    }
    allocated
}

fn live(graph: &FlowGraph, usages: &[Usage]) -> Vec<Registers> {
    let (mut before, predecessors) = (vec![Registers::NONE; usages.len()], graph.predecessors());
    let mut pending: BTreeSet<usize> = (0..graph.blocks.len()).collect();
    while let Some(number) = pending.pop_last() {
        let block = &graph.blocks[number];
        let (old, unseen) =
            (before[block.indices().start], if block.escapes { Registers::ALL } else { Registers::NONE });
        let mut live =
            block.successors.iter().fold(unseen, |all, &next| all | before[graph.blocks[next].indices().start]);
        for index in block.indices().rev() {
            live = live & !usages[index].overwrites | usages[index].reads;
            before[index] = live;
        }
        if live != old {
            pending.extend(&predecessors[number]);
        }
    }
    before
}

/// The registers that unfinished instructions use, by the scoreboard that tells when they are done. The last have none.
type Unfinished = [Registers; Scoreboard::COUNT as usize + 1];

fn in_flight(graph: &FlowGraph, instructions: &[Instruction], usages: &[Usage]) -> Vec<[Registers; 2]> {
    const UNTRACKED: usize = Scoreboard::COUNT as usize;
    let slot = |scoreboard: Option<Scoreboard>| scoreboard.map_or(UNTRACKED, |own| own.index().into());
    let general = Registers::span(Bank::General, 0, Bank::General.size());
    let mut before = vec![[Registers::NONE; 2]; usages.len()];
    let mut entries = vec![Unfinished::default(); graph.blocks.len()];
    let mut pending: BTreeSet<usize> = (0..graph.blocks.len()).collect();
    while let Some(number) = pending.pop_first() {
        let (block, mut unfinished) = (&graph.blocks[number], entries[number]);
        for index in block.indices() {
            let (usage, schedule) = (usages[index], instructions[index].schedule());
            for awaited in
                (0..Scoreboard::COUNT).filter_map(Scoreboard::new).filter(|&own| schedule.waits.contains(own))
            {
                unfinished[slot(Some(awaited))] = Registers::NONE;
            }
            before[index] = [unfinished[UNTRACKED], unfinished.iter().fold(Registers::NONE, |all, &set| all | set)];
            // The compiler overwrites a register only once it is sure that nothing is still using the old value.
            unfinished = unfinished.map(|set| set & !usage.overwrites);
            if usage.reads_late || schedule.until_written.is_some() {
                let (reading, writing) = (schedule.until_read.or(schedule.until_written), schedule.until_written);
                unfinished[slot(reading)] = unfinished[slot(reading)] | usage.reads & general;
                let written = instructions[index].written() & if writing.is_some() { Registers::ALL } else { general };
                unfinished[slot(writing)] = unfinished[slot(writing)] | written;
            }
        }
        for &next in &block.successors {
            let joined = std::array::from_fn(|slot| entries[next][slot] | unfinished[slot]);
            if std::mem::replace(&mut entries[next], joined) != joined {
                pending.insert(next);
            }
        }
    }
    before
}
