//! The facts that differ from one host architecture to another.

use gimli::Register;

/// Registers have their DWARF numbers.
pub(crate) struct Architecture {
    pub elf_machine: u16,
    pub frame_pointer: Register,
    pub stack_pointer: Register,
    /// The column of the call frame information that holds the return address.
    pub return_address: Register,
}
