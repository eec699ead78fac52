//! Which instructions do the same at another address.

use std::cell::OnceCell;

use super::code::Code;
use super::error::Refusal;
use crate::sass::Opcode;

/// Judges the instructions of one section.
pub(super) struct Movable<'a> {
    code: Code<'a>,
    /// The offsets that lie within a collective or a run of `wgmma`. Finding them takes a scan, which exits do not need.
    in_sequence: OnceCell<Vec<u64>>,
}

impl<'a> Movable<'a> {
    pub fn new(code: Code<'a>) -> Self {
        Self { code, in_sequence: OnceCell::new() }
    }

    pub fn check(&self, offset: u64) -> Result<(), Refusal> {
        let instruction = self.code.instruction(offset).ok_or(Refusal::NoInstruction(offset))?;
        match instruction.opcode() {
            // No sequence goes on in the lanes that exit, and nvcc adds its own barriers to every `EXIT`.
            Opcode::EXIT => return Ok(()),
            Opcode::BRA | Opcode::BSSY | Opcode::BSYNC | Opcode::BREAK | Opcode::YIELD | Opcode::NANOSLEEP => {}
            Opcode::BMOV_READ | Opcode::BMOV_WRITE | Opcode::BMOV_WRITE_64 | Opcode::BPT => {}
            Opcode::WARPSYNC if !instruction.starts_collective() => {}
            Opcode::WARPSYNC => return Err(Refusal::InSequence(offset)),
            other if other.is_control() => return Err(Refusal::FixedAddress(offset)),
            other if other.is_warpgroup() => return Err(Refusal::InSequence(offset)),
            _ => {}
        }
        let is_in_sequence = self.in_sequence.get_or_init(|| in_sequence(self.code)).binary_search(&offset).is_ok();
        if is_in_sequence { Err(Refusal::InSequence(offset)) } else { Ok(()) }
    }
}

fn in_sequence(code: Code) -> Vec<u64> {
    let (mut offsets, mut is_open) = (Vec::new(), false);
    for (offset, instruction) in code.instructions() {
        offsets.extend(is_open.then_some(offset));
        let opcode = instruction.opcode();
        let closes = opcode.is_warpgroup() || opcode == Opcode::ENDCOLLECTIVE || !instruction.may_fall_through();
        is_open = instruction.starts_collective() || instruction.continues_warpgroup() || is_open && !closes;
    }
    offsets
}
