//! What the loader has filled in. A relocated image is the driver's copy of a cubin, with real addresses in its symbols.

use std::collections::HashMap;

use super::elf::Elf;
use super::layout::CodeSection;
use crate::error::Result;
use crate::sass::Instruction;

/// The real address of each variable in a relocated image, by symbol index. 0 means that it has none yet.
pub fn variable_addresses(relocated_image: &[u8]) -> Result<Vec<u64>> {
    Ok(Elf::parse(relocated_image)?.variable_addresses())
}

/// What the loader has filled in, which a relocated image shows only in its symbols.
#[derive(Debug)]
pub struct Patches {
    /// The instructions that the loader changes, by offset in the layout. Each has its new immediate operand, if that
    /// is half of a known address.
    pub instructions: HashMap<u64, Option<u32>>,
    /// The address that each absolute call goes to, where that is known, by offset in the layout.
    pub callees: HashMap<u64, u64>,
    /// The addresses in constant bank 4, by offset in the bank.
    pub bank_4: HashMap<u64, u64>,
}

impl Patches {
    /// Reads the patches of one section.
    pub fn parse(relocated_image: &[u8], section: &CodeSection) -> Result<Self> {
        let elf = Elf::parse(relocated_image)?;
        let instructions = elf
            .patches(section.index)
            .into_iter()
            .map(|(offset, value)| (section.range.start.wrapping_add(offset), value));
        let callees = elf.callees(section.index).map(|(offset, to)| (section.range.start.wrapping_add(offset), to));
        Ok(Self { instructions: instructions.collect(), callees: callees.collect(), bank_4: elf.address_table() })
    }

    /// The instruction at an offset as the loader has left it, if that is known.
    pub fn apply(&self, offset: u64, compiled: Instruction) -> Option<Instruction> {
        self.instructions.get(&offset).map_or(Some(compiled), |&value| Some(compiled.with_immediate(value?)))
    }
}
