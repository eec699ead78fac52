//! What a cubin says of the memory that its code declares.

use super::elf::Elf;
use crate::error::Result;

/// The size of a kernel's `__shared__` variables together. It may include the part that the driver reserves.
pub fn static_shared_size(image: &[u8], mangled_kernel: &str) -> Result<u64> {
    Ok(Elf::parse(image)?.section_size(&format!(".nv.shared.{mangled_kernel}")))
}

/// The bytes that a global variable started with, from a real address in it to its end. `image` is the cubin as it was
/// compiled, or else the relocated one again.
pub fn initial_bytes<'a>(image: &'a [u8], relocated_image: &[u8], address: u64) -> Option<&'a [u8]> {
    let (symbol, offset) = Elf::parse(relocated_image).ok()?.variable_at(address)?;
    Elf::parse(image).ok()?.variable_contents(symbol)?.get(offset as usize..)
}
