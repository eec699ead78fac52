//! How a client finds a GPU frame's window and its caller, given the host's registers.

use cuda_code::cubin::Cubin;
use gimli::write::{
    Address, CallFrameInstruction, CommonInformationEntry, Expression, FrameDescriptionEntry, FrameTable,
};

use crate::view::host::HOST;
use crate::view::window::{FRAME_POINTER_BIAS, FRAME_SIZE, frame};

/// The dialect of DWARF that shadows are written in.
pub(super) const ENCODING: gimli::Encoding =
    gimli::Encoding { address_size: 8, format: gimli::Format::Dwarf32, version: 4 };

/// The address of `offset` in the current frame's window.
pub(super) fn in_frame(offset: u64) -> Expression {
    let mut expression = Expression::new();
    expression.op_breg(HOST.frame_pointer, FRAME_POINTER_BIAS.wrapping_add(offset) as i64);
    expression
}

/// Every GPU function unwinds alike: its caller's window is the next one up, and the stub supplies the return address.
pub(super) fn frame_table(cubin: &Cubin, base: u64) -> FrameTable {
    let mut callers_window = Expression::new();
    callers_window.op_breg(HOST.frame_pointer, FRAME_SIZE as i64);
    let mut common =
        CommonInformationEntry::new(gimli::Encoding { version: 1, ..ENCODING }, 1, -8, HOST.return_address);
    common.add_instruction(CallFrameInstruction::Cfa(HOST.stack_pointer, FRAME_SIZE as i32));
    // Computed, not saved: lldb would keep a saved one in its memory cache across a change of lane.
    common.add_instruction(CallFrameInstruction::ValExpression(HOST.frame_pointer, callers_window));
    common.add_instruction(CallFrameInstruction::Expression(HOST.return_address, in_frame(frame::RETURN_ADDRESS)));

    let mut table = FrameTable::default();
    let common = table.add_cie(common);
    for function in &cubin.functions {
        let size = (function.range.end - function.range.start) as u32;
        let mut description = FrameDescriptionEntry::new(Address::Constant(base + function.range.start), size);
        if function.is_kernel {
            description.add_instruction(0, CallFrameInstruction::Undefined(HOST.return_address));
        }
        table.add_fde(common, description);
    }
    table
}
