//! Where in a section added code can use the stack.

use super::routine::STACK_POINTER;
use crate::ids::Bank;
use crate::rewrite::assembler::Assembler;
use crate::rewrite::code::Code;
use crate::rewrite::trampoline::Patch;
use crate::sass::logic::Side;
use crate::sass::{Encoder, INSTRUCTION_SIZE, Instruction, Opcode};

/// The offset from which the stack pointer is set, and the patch without which it may not have arrived yet.
pub(super) fn stack_start(code: Code, is_kernel: bool) -> (Option<u64>, Option<Patch>) {
    let start = code.instructions().find(|&(_, instruction)| starts_stack(instruction));
    // A kernel with no use for its stack pointer never waits for it to be loaded.
    let unawaited =
        start.filter(|(_, load)| load.loaded_constant().is_some() && load.schedule().until_written.is_none());
    let patch = unawaited.map(|(offset, load)| {
        let mut assembler = Assembler::new(Encoder { architecture: code.architecture }, None);
        assembler.push(load);
        Patch { offset, before: assembler.finish(), ..Patch::default() }
    });
    (if is_kernel { start.map(|(offset, _)| offset + INSTRUCTION_SIZE) } else { Some(0) }, patch)
}

/// Whether an instruction sets the stack pointer to the top of the stack, as each kernel does first.
fn starts_stack(instruction: Instruction) -> bool {
    let source = match instruction.opcode() {
        Opcode::MOV => Some(instruction.sides()[1].0),
        Opcode::IMAD => Some(instruction.sides()[2].0),
        _ => instruction.loaded_constant(),
    };
    instruction.usage().overwrites.contains(Bank::General, STACK_POINTER)
        && source.and_then(Side::constant_offset) == Some(stack_top(instruction.architecture))
}

/// Where constant bank 0 has the first address past the stack.
pub(super) fn stack_top(architecture: u32) -> u32 {
    if architecture >= 100 { 0x37c } else { 0x28 }
}
