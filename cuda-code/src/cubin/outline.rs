//! The few facts about a cubin that are cheap to read.

use serde::{Deserialize, Serialize};

use super::elf::Elf;
use crate::error::Result;
use crate::ids::SectionIndex;

/// What is worth knowing of every loaded cubin. A framework loads hundreds that are never looked at again, so parsing
/// each in full would be slow.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Outline {
    /// It was built with `-G` or `-lineinfo`.
    pub has_lines: bool,
    /// The driver loaded it for its own purposes.
    pub is_system: bool,
    /// Each kernel's code section, and its mangled name.
    pub kernels: Vec<(SectionIndex, String)>,
    /// Its `__managed__` variables.
    pub managed: Vec<ManagedVariable>,
    /// Its code sections, in order of index.
    pub code: Vec<SectionOutline>,
}

/// A section of code.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct SectionOutline {
    /// Which section it is.
    pub index: SectionIndex,
    /// Its size in bytes.
    pub size: u64,
    /// Its address on the device, which is 0 until the code is first used.
    pub address: u64,
}

/// A `__managed__` variable.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ManagedVariable {
    /// The index of its symbol.
    pub symbol: usize,
    /// Its mangled name.
    pub name: String,
    /// Its size in bytes.
    pub size: u64,
}

/// The architecture that a cubin is for, such as 90.
pub fn architecture_of(image: &[u8]) -> Option<u32> {
    object::from_bytes(image).ok().map(|(header, _)| crate::abi::architecture(header))
}

impl Outline {
    /// Reads the outline of an image, relocated or not.
    pub fn parse(image: &[u8]) -> Result<Self> {
        let elf = Elf::parse(image)?;
        let kernels = elf.functions().filter(|symbol| symbol.is_kernel);
        let managed =
            elf.managed_variables().map(|(symbol, name, size)| ManagedVariable { symbol, name: name.into(), size });
        Ok(Self {
            has_lines: !elf.section(".debug_line").is_empty(),
            is_system: false,
            kernels: kernels.map(|symbol| (symbol.section, symbol.name.into())).collect(),
            managed: managed.collect(),
            code: elf
                .code_sections()
                .map(|(index, address, bytes)| SectionOutline { index, size: bytes.len() as u64, address })
                .collect(),
        })
    }
}
