//! The x86-64 host.

use super::architecture::{Architecture, Windows};

pub(crate) const HOST: Architecture = Architecture {
    elf_machine: object::elf::EM_X86_64,
    frame_pointer: gimli::X86_64::RBP,
    stack_pointer: gimli::X86_64::RSP,
    return_address: gimli::X86_64::RA,
    windows: Windows {
        frames: 0x9 << 60,
        stacks: 0xa << 60,
        memories: [0xfff1 << 48, 0xfff2 << 48, 0xfff3 << 48],
        lower_span: 0x9 << 60..0xb << 60,
        upper_span: 0xfff1 << 48..0xfff4 << 48,
        handle_bits: 18,
        depth_bits: 12,
        frame_bits: 25,
        stack_lane_bits: 5,
        frame_pointer_bias: 1 << 63,
    },
};
