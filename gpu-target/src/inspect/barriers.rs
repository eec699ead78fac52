//! Which warps wait at a barrier.
//!
//! The driver does not say. A warp runs on past a barrier until it needs memory, so one counts as waiting if it is at a
//! barrier, or past one with nothing but arithmetic in between.

use cuda_code::sass::{Flow, INSTRUCTION_SIZE};

use crate::device::types::Warp;
use crate::modules::code::Code;
use crate::state::machine::Machine;

/// The barrier that the warp waits at, if it waits at one.
pub(crate) fn barrier_of(machine: &mut Machine, warp: &Warp) -> Option<Code> {
    let code = machine.code_at(warp.place())?;
    let start = code.function()?.range.start;
    for offset in (start..=code.offset).rev().step_by(INSTRUCTION_SIZE as usize) {
        let instruction = code.image.cubin.instruction(offset)?;
        match instruction.flow() {
            Flow::Barrier => return Some(Code { offset, ..code }),
            _ if offset == code.offset => {}
            Flow::Straight | Flow::Converge if instruction.access().is_none() => {}
            _ => return None,
        }
    }
    None
}
