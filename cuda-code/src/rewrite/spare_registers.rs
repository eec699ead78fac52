//! The registers that added code can have without taking any from the program.

use super::code::Code;
use crate::ids::Bank;
use crate::sass::{Instruction, Opcode, Registers};

/// The hardware takes this many more registers than a kernel names.
const HIDDEN_REGISTERS: u32 = 2;

/// The registers that a kernel can have beyond its own, with no effect on how many of its blocks fit on a device.
pub(super) fn unused_registers(code: Code, count: u32) -> Registers {
    let most = count.next_multiple_of(8).clamp(32, 255);
    let is_resized = code.instructions().any(|(_, found)| found.opcode() == Opcode::USETMAXREG);
    let spare = if is_resized { 0 } else { most.saturating_sub(count) };
    let written = code.instructions().fold(Registers::NONE, |all, (_, instruction)| all | instruction.written());
    Registers::span(Bank::General, count.saturating_sub(HIDDEN_REGISTERS).max(2), spare)
        | Registers::span(Bank::Predicate, 0, Bank::Predicate.size()) & !written
}

/// The count of registers that a kernel needs for added instructions to write those of `unused` that they do.
pub(super) fn count_needed(added: &[Instruction], unused: Registers) -> u32 {
    let written = added.iter().fold(Registers::NONE, |all, instruction| all | instruction.written());
    count_with((written & unused).indices(Bank::General))
}

/// The count of registers that a kernel needs to have these general ones.
pub(super) fn count_with(indices: impl Iterator<Item = u32>) -> u32 {
    indices.max().map_or(0, |highest| highest + 1 + HIDDEN_REGISTERS)
}
