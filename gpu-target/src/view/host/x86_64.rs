//! The x86-64 host.

use super::architecture::Architecture;

pub(crate) const X86_64: Architecture = Architecture {
    elf_machine: object::elf::EM_X86_64,
    frame_pointer: gimli::X86_64::RBP,
    stack_pointer: gimli::X86_64::RSP,
    return_address: gimli::X86_64::RA,
};
