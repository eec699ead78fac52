//! The facts that differ from one host architecture to another.

use std::ops::Range;

use gimli::Register;

/// Registers have their DWARF numbers.
pub(crate) struct Architecture {
    pub elf_machine: u16,
    pub frame_pointer: Register,
    pub stack_pointer: Register,
    /// The column of the call frame information that holds the return address.
    pub return_address: Register,
    pub windows: Windows,
}

/// Where the windows lie, and how many bits each part of an address there has.
pub(crate) struct Windows {
    pub frames: u64,
    pub stacks: u64,
    /// The windows on local, shared and parameter memory.
    pub memories: [u64; 3],
    /// These two hold all the above, and nothing else.
    pub lower_span: Range<u64>,
    pub upper_span: Range<u64>,
    pub handle_bits: u32,
    pub depth_bits: u32,
    /// A frame's window has this many bits of offset.
    pub frame_bits: u32,
    /// Where there is room, a stack pointer has the unused bits of a lane, as a frame's address has.
    pub stack_lane_bits: u32,
    /// Debug information adds this to the frame pointer. A host thread's then leads to no window, and a GPU variable
    /// read there is an error and not garbage.
    pub frame_pointer_bias: u64,
}
