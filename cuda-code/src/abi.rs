//! What NVIDIA adds to the ELF header and to symbols.

use object::LittleEndian as LE;
use object::elf::FileHeader64;

/// The ELF machine number of NVIDIA GPUs.
pub const EM_CUDA: u16 = 190;
/// The flag of a kernel's symbol.
pub const STO_KERNEL: u8 = 0x10;
/// The flag of a `__managed__` variable's symbol.
pub const STO_MANAGED: u8 = 0x04;

/// The architecture that a cubin is for, such as 90.
pub fn architecture(header: &FileHeader64<LE>) -> u32 {
    // The field moved up a byte in ABI version 8.
    let flags = header.e_flags.get(LE);
    (if header.e_ident.abi_version >= 8 { flags >> 8 } else { flags }) & 0xff
}
