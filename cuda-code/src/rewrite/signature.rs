//! What a kernel needs of its launch, and how to ask for more: a last parameter, registers and stack.
//!
//! The result is an ordinary cubin. [`restore`](super::restore) does not undo these changes.

use std::collections::{BTreeMap, HashMap};

use bytes::{Buf, BufMut};
use object::LittleEndian as LE;
use object::elf;
use object::read::elf::SectionHeader;

use super::error::{Error, Result};
use super::image::Image;
use super::references::SHT_CUDA_INFO;
use super::splice::{Splice, Spliced};
use crate::attributes::{LARGE_PARAMETER, PARAMETER, PARAMETER_BANK, attributes};
use crate::ids::SectionIndex;

const PARAMETERS_SIZE: u8 = 0x19;
const LEAST_STACK: u8 = 0x12;
const REGISTER_COUNT: u8 = 0x2f;
/// The low bits of an ordinary parameter's last word say that it is in the parameters' own bank.
const IN_PARAMETER_BANK: u32 = 0x1f000;

/// A kernel's needs as it was compiled.
#[derive(Debug, Clone, Copy)]
pub(super) struct Signature {
    /// Where in constant bank 0 the parameters start.
    pub base: u32,
    /// Their size together.
    pub size: u32,
    pub registers: u32,
    /// The bytes of stack. A kernel that recurses has `u32::MAX`.
    pub stack: u32,
    count: u16,
    is_large: bool,
    attributes: SectionIndex,
    bank: SectionIndex,
    bank_symbol: u32,
    /// Where in the file the count of registers and the size of the stack are.
    positions: [Option<usize>; 2],
}

impl Signature {
    /// The most bytes that the parameters can have, in the form that the kernel describes them in.
    pub fn limit(&self) -> u32 {
        if self.is_large { 32764 } else { 4096 }
    }
}

/// A kernel's new needs.
#[derive(Debug, Clone, Copy)]
pub(super) struct Extension {
    pub section: SectionIndex,
    pub signature: Signature,
    /// The new parameter's offset among the others, and its size.
    pub offset: u32,
    pub size: u32,
    pub registers: u32,
    pub stack: u32,
}

/// The signature of each kernel that has the sections which nvcc gives one, by its code section.
pub(super) fn signatures(image: &Image) -> Result<HashMap<SectionIndex, Signature>> {
    let (mut own_attributes, mut banks, mut of_symbols) = (HashMap::new(), HashMap::new(), HashMap::new());
    for (index, section) in image.sections() {
        let (name, owner) = (image.sections.section_name(LE, section)?, SectionIndex(section.sh_info(LE)));
        if name.starts_with(b".nv.constant0.") {
            banks.insert(owner, index);
        } else if section.sh_type(LE) == SHT_CUDA_INFO && name.starts_with(b".nv.info.") {
            own_attributes.insert(owner, index);
        } else if name == b".nv.info" {
            let range = image.range(section)?;
            for mut attribute in attributes(&image.data[range.clone()]) {
                let Ok((symbol, value)) = attribute.payload.try_get_u64_le().map(|both| (both as u32, both >> 32))
                else {
                    continue;
                };
                of_symbols.insert((symbol, attribute.number), (value as u32, range.start + attribute.position + 4));
            }
        }
    }
    let symbols = image.symbols()?;
    let section_symbols = symbols.enumerate().filter(|(_, symbol)| symbol.st_type() == elf::STT_SECTION);
    let section_symbols: HashMap<_, _> = section_symbols
        .filter_map(|(index, symbol)| Some((symbols.symbol_section(LE, symbol, index).ok()??.0 as u32, index.0 as u32)))
        .collect();

    let read = |section: SectionIndex, symbol: u32| {
        let (attributes_index, bank) = (*own_attributes.get(&section)?, *banks.get(&section)?);
        let list = || Some(attributes(&image.data[image.range(image.section(attributes_index).ok()?).ok()?]));
        let in_bank = list()?.find(|attribute| attribute.number == PARAMETER_BANK);
        let (base, size) = match in_bank.map(|attribute| attribute.payload.get(4..)) {
            Some(rest) => rest?.try_get_u32_le().ok().map(|both| (both & 0xffff, both >> 16))?,
            None => (image.section(bank).ok()?.sh_size(LE).try_into().ok()?, 0),
        };
        let [registers, stack] = [REGISTER_COUNT, LEAST_STACK].map(|number| of_symbols.get(&(symbol, number)).copied());
        Some(Signature {
            base,
            size,
            registers: registers?.0,
            stack: stack.map_or(0, |(size, _)| size),
            count: list()?.filter(|attribute| [PARAMETER, LARGE_PARAMETER].contains(&attribute.number)).count() as u16,
            is_large: list()?.any(|attribute| attribute.number == LARGE_PARAMETER),
            attributes: attributes_index,
            bank,
            bank_symbol: *section_symbols.get(&bank.0)?,
            positions: [registers, stack].map(|found| Some(found?.1)),
        })
    };
    let kernels = image.functions()?.into_iter().filter(|function| function.is_kernel());
    Ok(kernels.filter_map(|kernel| Some((kernel.section, read(kernel.section, kernel.index)?))).collect())
}

fn extended_attributes(old: &[u8], Extension { signature, offset, size, .. }: Extension) -> Vec<u8> {
    let mut parameter = vec![4, if signature.is_large { LARGE_PARAMETER } else { PARAMETER }, 12, 0, 0, 0, 0, 0];
    parameter.put_u16_le(signature.count);
    parameter.put_u16_le(offset as u16);
    parameter.put_u32_le(if signature.is_large { size } else { IN_PARAMETER_BANK | size << 18 });

    let (mut new, mut parameter) = (Vec::new(), Some(parameter));
    for attribute in attributes(old).filter(|own| ![PARAMETERS_SIZE, PARAMETER_BANK].contains(&own.number)) {
        // nvcc lists the parameters from the last to the first.
        if [PARAMETER, LARGE_PARAMETER].contains(&attribute.number) {
            new.extend(parameter.take().into_iter().flatten());
        }
        new.extend(&old[attribute.position - 4..attribute.position + attribute.payload.len()]);
    }
    new.extend(parameter.into_iter().flatten());
    new.extend([3, PARAMETERS_SIZE]);
    new.put_u16_le((offset + size) as u16);
    new.extend([4, PARAMETER_BANK, 8, 0]);
    new.put_u32_le(signature.bank_symbol);
    new.put_u16_le(signature.base as u16);
    new.put_u16_le((offset + size) as u16);
    new
}

/// Copies a cubin with these changes. Its sections keep their indices, and its code is as it was.
pub(super) fn extend(image: &Image, extensions: &[Extension]) -> Result<Vec<u8>> {
    let (granule, mut splices, mut sizes) = (image.granule()? as usize, Vec::new(), Vec::new());
    for &extension in extensions {
        let Extension { signature, offset, size, .. } = extension;
        let [list, bank] = [signature.attributes, signature.bank].map(|index| image.range(image.section(index)?));
        let (list, bank) = (list?, bank?);
        let mut constants = image.data[bank.clone()].to_vec();
        constants.resize(bank.len().max((signature.base + offset + size) as usize), 0);
        let contents = [extended_attributes(&image.data[list.clone()], extension), constants];
        for ((index, old), mut new) in [(signature.attributes, list), (signature.bank, bank)].into_iter().zip(contents)
        {
            sizes.push((index, new.len() as u64));
            let growth = new.len().checked_sub(old.len()).ok_or(Error::Layout("a kernel's attributes are damaged"))?;
            new.resize(old.len() + growth.next_multiple_of(granule), 0);
            splices.push(Splice { position: old.start, removed: old.len(), inserted: new });
        }
    }
    let mut output = Spliced::new(image, splices)?;
    output.keep_sections(image, image.sections.len())?;
    for (index, size) in sizes {
        output.section(index)?.sh_size.set(LE, size);
    }
    for &Extension { section, signature, registers, stack, .. } in extensions {
        set_needs(&mut output, section, Signature { registers, stack, ..signature })?;
    }
    Ok(output.file)
}

/// Writes the count of registers and the size of the stack of the kernel in `section`.
fn set_needs(output: &mut Spliced, section: SectionIndex, signature: Signature) -> Result<()> {
    for (position, value) in signature.positions.into_iter().zip([signature.registers, signature.stack]) {
        if let Some(position) = position {
            *output.part(position)? = value.to_le_bytes();
        }
    }
    // Older cubins repeat the count of registers here.
    let info = &mut output.section(section)?.sh_info;
    if info.get(LE) >> 24 != 0 {
        info.set(LE, info.get(LE) & 0xff_ffff | signature.registers << 24);
    }
    Ok(())
}

/// Sets the counts of registers and the sizes of the stacks of kernels, which are given by their sections.
pub(super) fn set_registers_and_stacks(
    image: &Image,
    output: &mut Spliced,
    [counts, stacks]: [&BTreeMap<SectionIndex, u32>; 2],
) -> Result<()> {
    let signatures = if counts.is_empty() && stacks.is_empty() { HashMap::new() } else { signatures(image)? };
    for section in counts.keys().chain(stacks.keys()) {
        let &old = signatures.get(section).ok_or(Error::Layout("a kernel has no count of registers"))?;
        let registers = counts.get(section).copied().unwrap_or(old.registers);
        let stack = stacks.get(section).copied().unwrap_or(old.stack);
        set_needs(output, *section, Signature { registers, stack, ..old })?;
    }
    Ok(())
}
