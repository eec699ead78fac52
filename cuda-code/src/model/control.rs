//! Where a warp goes after an instruction.

use super::registers::WarpRegisters;
use crate::sass::{Instruction, Opcode, Quantity, Wait};

/// A distance is in bytes, from the next instruction.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Control {
    /// The next instruction follows.
    Next,
    /// A branch over this distance.
    Branch(i64),
    /// A call over this distance, or else to the address that the loader has put in.
    Call(Option<i64>),
    /// A return to this address.
    Return(u64),
}

/// The outcome of a control instruction whose guard holds in `guarded`, if all the lanes go the same way.
pub(super) fn control(instruction: Instruction, guarded: u32, registers: &WarpRegisters) -> Option<Control> {
    const ABSOLUTE_RETURN: u32 = 85;
    let opcode = instruction.opcode();
    // Some branches depend on a uniform register, or on how the hardware sees the warp.
    if opcode == Opcode::BRA && (instruction.field(32, 2) != 0 || instruction.flag(91)) {
        return None;
    }
    let has_condition = !matches!(opcode, Opcode::BPT | Opcode::ENDCOLLECTIVE);
    let lanes = if has_condition { guarded & registers.lanes_with(instruction.condition(87))? } else { guarded };
    match opcode {
        Opcode::BSSY | Opcode::YIELD => Some(Control::Next),
        Opcode::BRA | Opcode::CALL_ABS | Opcode::CALL_REL | Opcode::RET | Opcode::EXIT | Opcode::BPT if lanes == 0 => {
            Some(Control::Next)
        }
        _ if lanes != registers.lanes() => None,
        Opcode::BSYNC | Opcode::ENDCOLLECTIVE => Some(Control::Next),
        Opcode::WARPSYNC => {
            let awaited = match instruction.wait()? {
                Wait::Lanes { mask: Quantity::Immediate(mask) } => mask,
                Wait::Lanes { mask: Quantity::Register { index, .. } } => registers.common(index)?,
                _ => return None,
            };
            (lanes & !awaited == 0).then_some(Control::Next)
        }
        Opcode::BRA => Some(Control::Branch(instruction.branch_distance())),
        // Their other forms call through a register.
        Opcode::CALL_REL if instruction.form() == 4 => Some(Control::Call(Some(instruction.branch_distance()))),
        Opcode::CALL_ABS if instruction.form() == 4 => Some(Control::Call(None)),
        Opcode::RET if instruction.flag(ABSOLUTE_RETURN) && instruction.branch_distance() == 0 => {
            let low = instruction.register_at(24)?;
            Some(Control::Return(u64::from(registers.common(low + 1)?) << 32 | u64::from(registers.common(low)?)))
        }
        _ => None,
    }
}
