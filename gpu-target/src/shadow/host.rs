//! What shadows know of the host's architecture, x86-64.

use gimli::X86_64;
use gimli::write::{
    Address, CallFrameInstruction, CommonInformationEntry, Expression, FrameDescriptionEntry, FrameTable,
};

use crate::window::{FRAME_POINTER_BIAS, FRAME_SIZE, frame};
use cuda_code::cubin::Cubin;

pub(super) const ELF_MACHINE: u16 = object::elf::EM_X86_64;

/// The address of `offset` in the current frame's window.
pub(super) fn in_frame(offset: u64) -> Expression {
    let mut expression = Expression::new();
    expression.op_breg(X86_64::RBP, FRAME_POINTER_BIAS.wrapping_add(offset) as i64);
    expression
}

/// Every GPU function unwinds alike: its caller's window is the next one up, and the stub supplies the return address.
pub(super) fn frame_table(cubin: &Cubin, base: u64) -> FrameTable {
    let mut callers_window = Expression::new();
    callers_window.op_breg(X86_64::RBP, FRAME_SIZE as i64);
    let mut common = CommonInformationEntry::new(gimli::Encoding { version: 1, ..super::ENCODING }, 1, -8, X86_64::RA);
    common.add_instruction(CallFrameInstruction::Cfa(X86_64::RSP, FRAME_SIZE as i32));
    // Computed, not saved: lldb would keep a saved one in its memory cache across a change of lane.
    common.add_instruction(CallFrameInstruction::ValExpression(X86_64::RBP, callers_window));
    common.add_instruction(CallFrameInstruction::Expression(X86_64::RA, in_frame(frame::RETURN_ADDRESS)));

    let mut table = FrameTable::default();
    let common = table.add_cie(common);
    for function in &cubin.functions {
        let size = (function.range.end - function.range.start) as u32;
        let mut description = FrameDescriptionEntry::new(Address::Constant(base + function.range.start), size);
        if function.is_kernel {
            description.add_instruction(0, CallFrameInstruction::Undefined(X86_64::RA));
        }
        table.add_fde(common, description);
    }
    table
}
