//! Which warps wait at a barrier.
//!
//! The driver does not say. A warp runs on past a barrier until it needs memory, so one counts as waiting if it is at
//! a barrier, or past one with nothing but arithmetic in between.

use super::Gpu;
use crate::device::Warp;
use crate::image::Code;
use cuda_code::sass::{Flow, INSTRUCTION_SIZE};

impl Gpu {
    pub(super) fn barrier_of(&mut self, warp: &Warp) -> Option<Code> {
        let code = self.code_at(warp.id.device, warp.active_pc())?;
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
}
