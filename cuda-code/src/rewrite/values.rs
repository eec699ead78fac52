//! Follows what is known of each register's value through a section, for any kind of knowledge.

use std::collections::{BTreeSet, HashMap};

use super::code::Code;
use super::flow_graph::FlowGraph;
use crate::ids::Bank;
use crate::sass::logic::Side;
use crate::sass::{INSTRUCTION_SIZE, Input, Instruction, Opcode};

const UNIFORMS_FROM: usize = 256;
const SLOTS: usize = 2 * UNIFORMS_FROM;
/// A function that follows the calling convention leaves its results in these. The others that it changes are dead.
const RESULTS: std::ops::Range<usize> = 3..16;

/// A kind of knowledge.
pub(super) trait Domain {
    type Value: Copy + PartialEq;
    /// Nothing has been written to the register.
    const UNSET: Self::Value;
    const UNKNOWN: Self::Value;

    /// What is known of a register that holds one value or the other.
    fn join(&mut self, one: Self::Value, other: Self::Value) -> Self::Value;
    /// What an instruction leaves in its destination, or in a register so many words after that.
    fn result(&mut self, offset: u64, instruction: Instruction, word: u32, before: &Values<Self::Value>)
    -> Self::Value;
}

/// Whether a guard is uniform, its index, and the value that it must have.
type Guard = (bool, u32, bool);

fn guard_of(instruction: Instruction) -> Option<Guard> {
    instruction.guard().map(|(index, value)| (instruction.is_uniform(), index, value))
}

/// What is known of the registers just before one instruction.
#[derive(Clone)]
pub(super) struct Values<V> {
    slots: Vec<V>,
    /// What a register holds in the lanes that have a guard, where that is known better than for all lanes.
    guarded: Vec<(usize, Guard, V)>,
    /// The guard of the instruction.
    guard: Option<Guard>,
}

fn slot_of(bank: Bank, index: u32) -> usize {
    (index as usize).min(UNIFORMS_FROM - 1) + if bank.is_uniform() { UNIFORMS_FROM } else { 0 }
}

impl<V: Copy + PartialEq> Values<V> {
    /// The value of an operand in the lanes that execute the instruction. Returns `None` unless it is a register.
    pub fn get(&self, side: Side) -> Option<V> {
        let Side::Read(Input::Register(bank, index)) = side else { return None };
        let slot = slot_of(bank, index);
        Some(self.under(slot, self.guard).unwrap_or(self.slots[slot]))
    }

    fn under(&self, slot: usize, guard: Option<Guard>) -> Option<V> {
        self.guarded.iter().find(|own| (own.0, Some(own.1)) == (slot, guard)).map(|own| own.2)
    }

    fn set(&mut self, slot: usize, value: V, domain: &mut impl Domain<Value = V>) {
        let opposite = self.guard.map(|(is_uniform, index, value)| (is_uniform, index, !value));
        let others = self.under(slot, opposite).unwrap_or(self.slots[slot]);
        self.guarded.retain(|own| own.0 != slot);
        self.slots[slot] = value;
        if let Some((guard, opposite)) = self.guard.zip(opposite) {
            self.guarded.extend([(slot, guard, value), (slot, opposite, others)]);
            self.slots[slot] = domain.join(value, others);
        }
    }

    fn step<D: Domain<Value = V>>(&mut self, offset: u64, instruction: Instruction, domain: &mut D) {
        if instruction.opcode() == Opcode::LDG_256 {
            // Its two halves go to registers that need not follow each other.
            instruction.written().indices(Bank::General).for_each(|index| self.slots[index as usize] = D::UNKNOWN);
            self.guarded.clear();
        } else if let Some((bank, registers)) = instruction.destination() {
            let results: Vec<V> =
                (0..registers.len() as u32).map(|word| domain.result(offset, instruction, word, self)).collect();
            registers.zip(results).for_each(|(index, value)| self.set(slot_of(bank, index), value, domain));
        }
        let bank = |is_uniform| if is_uniform { Bank::UniformPredicate } else { Bank::Predicate };
        self.guarded.retain(|&(_, (is_uniform, index, _), _)| !instruction.may_write(bank(is_uniform), index));
    }

    /// Takes in another way to the same place. Returns whether that has changed anything.
    fn merge(&mut self, other: &Self, domain: &mut impl Domain<Value = V>) -> bool {
        let mut has_changed = false;
        let mut join = |own: &mut V, other: V| {
            let joined = if *own == other { other } else { domain.join(*own, other) };
            has_changed |= std::mem::replace(own, joined) != joined;
        };
        for (slot, guard, own) in &mut self.guarded {
            join(own, other.under(*slot, Some(*guard)).unwrap_or(other.slots[*slot]));
        }
        self.slots.iter_mut().zip(&other.slots).for_each(|(own, &other)| join(own, other));
        has_changed
    }
}

fn callee(graph: &FlowGraph, code: Code, block: usize) -> Option<usize> {
    let next = graph.blocks[block].range.end;
    let call = code.instruction(next - INSTRUCTION_SIZE).filter(|last| last.opcode() == Opcode::CALL_REL)?;
    graph.block_at(next.checked_add_signed(call.branch_distance())?)
}

/// The slots that the code from a block on may change before it returns. The compiler also uses a call as a plain jump.
fn changed_by(graph: &FlowGraph, code: Code, start: usize) -> BTreeSet<usize> {
    let (mut seen, mut pending) = (BTreeSet::from([start]), vec![start]);
    let (mut changed, mut returns) = (BTreeSet::new(), false);
    while let Some(block) = pending.pop() {
        let offsets = graph.blocks[block].range.clone().step_by(INSTRUCTION_SIZE as usize);
        for instruction in offsets.filter_map(|offset| code.instruction(offset)) {
            returns |= instruction.opcode() == Opcode::RET;
            changed.extend(RESULTS.filter(|_| instruction.opcode() == Opcode::CALL_ABS));
            if let Some((bank, registers)) = instruction.destination() {
                changed.extend(registers.map(|index| slot_of(bank, index)));
            }
        }
        let following = graph.blocks[block].successors.iter().copied().chain(callee(graph, code, block));
        pending.extend(following.filter(|&next| seen.insert(next)));
    }
    if returns { changed } else { BTreeSet::new() }
}

/// Calls `visit` for each instruction, in order. Every register holds `first` at the start of the section.
pub(super) fn follow<D: Domain>(
    code: Code,
    graph: &FlowGraph,
    domain: &mut D,
    first: D::Value,
    mut visit: impl FnMut(&mut D, u64, Instruction, &Values<D::Value>),
) {
    let filled = |value| Values { slots: vec![value; SLOTS], guarded: Vec::new(), guard: None };
    let instructions = |block: usize| {
        let offsets = graph.blocks[block].range.clone().step_by(INSTRUCTION_SIZE as usize);
        offsets.filter_map(|offset| Some((offset, code.instruction(offset)?)))
    };
    let last = |block: usize| instructions(block).last().map(|(_, instruction)| instruction);
    let jumps_blindly = |block: usize| {
        graph.blocks[block].escapes
            && last(block).is_some_and(|last| matches!(last.opcode(), Opcode::BRX | Opcode::BRXU))
    };
    let mut entries: Vec<Option<Values<D::Value>>> = vec![None; graph.blocks.len()];
    let mut pending = BTreeSet::new();
    if let Some(entry) = entries.first_mut().filter(|_| !(0..graph.blocks.len()).any(jumps_blindly)) {
        *entry = Some(filled(first));
        pending.insert(0);
    }
    let mut changes = HashMap::new();
    while let Some(block) = pending.pop_first() {
        let Some(mut values) = entries[block].clone() else { continue };
        for (offset, instruction) in instructions(block) {
            values.guard = guard_of(instruction);
            values.step(offset, instruction, domain);
        }
        let mut flow = |values: &Values<D::Value>, next: usize| {
            let is_new = entries[next].is_none();
            if entries[next].get_or_insert_with(|| values.clone()).merge(values, domain) || is_new {
                pending.insert(next);
            }
        };
        if let Some(callee) = callee(graph, code, block) {
            flow(&values, callee);
            let changed = changes.entry(callee).or_insert_with(|| changed_by(graph, code, callee));
            changed.iter().for_each(|&slot| values.slots[slot] = D::UNKNOWN);
            values.guarded.clear();
        } else if last(block).is_some_and(|last| matches!(last.opcode(), Opcode::CALL_ABS | Opcode::CALL_REL)) {
            values.slots[RESULTS].fill(D::UNKNOWN);
            values.guarded.clear();
        }
        graph.blocks[block].successors.iter().for_each(|&next| flow(&values, next));
    }
    for (block, entry) in entries.into_iter().enumerate() {
        let mut values = entry.unwrap_or_else(|| filled(D::UNKNOWN));
        for (offset, instruction) in instructions(block) {
            values.guard = guard_of(instruction);
            visit(domain, offset, instruction, &values);
            values.step(offset, instruction, domain);
        }
    }
}
