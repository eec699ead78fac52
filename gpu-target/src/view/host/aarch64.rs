//! The AArch64 host.

use super::architecture::{Architecture, Windows};

pub(crate) const HOST: Architecture = Architecture {
    elf_machine: object::elf::EM_AARCH64,
    frame_pointer: gimli::AArch64::X29,
    stack_pointer: gimli::AArch64::SP,
    return_address: gimli::AArch64::X30,
    // Clients take an address's top 16 bits for a tag or a signature, and make them all alike. So all are set here.
    windows: Windows {
        frames: 0xffff0 << 44,
        stacks: 0xffffe << 44,
        memories: [0xffff8 << 44, 0xffffc << 44, 0xffffd << 44],
        lower_span: 0xffff0 << 44..0xffff9 << 44,
        upper_span: 0xffffc << 44..0xfffff << 44,
        handle_bits: 14,
        depth_bits: 7,
        frame_bits: 21,
        stack_lane_bits: 0,
        frame_pointer_bias: (0xffff << 48) - (1 << 32),
    },
};
