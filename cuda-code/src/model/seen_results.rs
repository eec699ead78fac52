//! The results that the hardware has given for instructions which the model cannot compute.
//!
//! Each depends on one word at most. A division by the same number, or a function's check of its stack, is then stepped once.

use std::collections::HashMap;

use super::registers::WarpRegisters;
use crate::ids::{Bank, lanes_in};
use crate::sass::{Instruction, Opcode};

/// They hold for one launch.
#[derive(Debug, Default)]
pub struct SeenResults(HashMap<(u128, u32), u32>);

/// The word that a lane's result depends on, if the instruction is of the kind that is remembered.
fn operand(instruction: Instruction, registers: &WarpRegisters, lane: u32) -> Option<u32> {
    if instruction.reads_stack_limit() {
        return Some(0);
    }
    // The forms for halves keep a part of their destination.
    let is_single = instruction.opcode() == Opcode::MUFU && instruction.form() == 1 && instruction.field(72, 2) == 0;
    registers.get(Bank::General, instruction.register_at(32).filter(|_| is_single)?, lane)
}

impl SeenResults {
    /// Takes note of what a warp's registers were before and after it executed just this instruction.
    pub fn note(&mut self, instruction: Instruction, before: &WarpRegisters, after: &WarpRegisters) {
        for lane in lanes_in(before.lanes_with(instruction.condition(12)).unwrap_or(0) & after.lanes()) {
            let result = instruction.register_at(16).and_then(|index| after.get(Bank::General, index, lane));
            self.0.extend(operand(instruction, before, lane).map(|operand| (instruction.bits, operand)).zip(result));
        }
    }

    pub(super) fn get(&self, instruction: Instruction, registers: &WarpRegisters, lane: u32) -> Option<u32> {
        self.0.get(&(instruction.bits, operand(instruction, registers, lane)?)).copied()
    }
}
