//! The section in which a rewritten image describes its own changes.
//!
//! It is the last section, and is not loaded. All its numbers are little-endian, and have 32 bits unless marked.
//!
//! ```text
//! version, number of sections
//! each section:     index, original size, rewritten size, original size of its function, number of trampolines
//! each trampoline:  original offset, start, offset of the moved instruction, end, cleared reuse flags,
//!                   original instruction (128 bits)
//! from version 2:   number of kernels that have been given more registers
//! each such kernel: section, original count of registers
//! from version 3:   the same two lines for kernels that have been given more stack
//! ```

use std::collections::BTreeMap;

use bytes::{Buf, BufMut};
use object::LittleEndian as LE;

use super::code_map::{CodeMap, SectionMap, Trampoline};
use super::error::{Error, Result};
use super::image::{Image, Section};
use super::landmarks::{Gate, StoreCheck};
use crate::ids::SectionIndex;
use crate::sass::{INSTRUCTION_SIZE, Instruction};

/// The section's name, as it is appended to the table of names.
pub(super) const NAME: &[u8] = b".warpstub.map\0";
const VERSION: u32 = 3;

/// Whether `image` is a cubin that has been rewritten. It reads only headers.
pub fn is_rewritten(image: &[u8]) -> bool {
    Image::parse(image).is_ok_and(|image| find(&image).is_some())
}

/// The map of a rewritten image, as compiled or relocated. Returns `None` for any other cubin.
pub fn code_map(image: &[u8]) -> Result<Option<CodeMap>> {
    let image = Image::parse(image)?;
    find(&image).map(|(_, section)| read(&image, section)).transpose()
}

pub(super) fn find<'a>(image: &Image<'a>) -> Option<(SectionIndex, &'a Section)> {
    let names = &image.data[image.range(image.section(image.names_index().ok()?).ok()?).ok()?];
    let is_record = |section: &Section| {
        section.sh_flags.get(LE) == 0
            && names.get(section.sh_name.get(LE) as usize..).is_some_and(|name| name.starts_with(NAME))
    };
    // The search goes on past the last section, in case a driver has added sections of its own.
    image.sections().rfind(|(_, section)| is_record(section))
}

pub(super) fn write(map: &CodeMap, output: &mut Vec<u8>) {
    // The oldest version that can hold the map is used.
    let lists = [&map.original_registers, &map.original_stacks];
    let lists = &lists[..lists.iter().rposition(|list| !list.is_empty()).map_or(0, |last| last + 1)];
    output.put_u32_le(1 + lists.len() as u32);
    output.put_u32_le(map.sections.len() as u32);
    for (index, section) in &map.sections {
        let count = section.trampolines.len() as u64;
        for number in [index.0.into(), section.original_size, section.rewritten_size, section.function_size, count] {
            output.put_u32_le(number as u32);
        }
        for Trampoline { original, range, moved, original_bits, cleared_reuse, .. } in &section.trampolines {
            for number in [*original, range.start, *moved, range.end, u64::from(*cleared_reuse)] {
                output.put_u32_le(number as u32);
            }
            output.put_u128_le(*original_bits);
        }
    }
    for list in lists {
        output.put_u32_le(list.len() as u32);
        list.iter().flat_map(|(index, &value)| [index.0, value]).for_each(|own| output.put_u32_le(own));
    }
}

pub(super) fn read(image: &Image, record: &Section) -> Result<CodeMap> {
    let input = &mut &image.data[image.range(record)?];
    let version = number(input)? as u32;
    if !(1..=VERSION).contains(&version) {
        return Err(Error::MapVersion(version));
    }
    let mut map = CodeMap::default();
    for _ in 0..number(input)? {
        let (index, mut section) = (SectionIndex(number(input)? as u32), read_section(input)?);
        if !image.section(index).is_ok_and(|header| header.sh_size.get(LE) == section.rewritten_size) {
            return Err(Error::DamagedMap("it does not fit the image's sections"));
        }
        let (code, architecture) = (&image.data[image.range(image.section(index)?)?], image.architecture());
        for trampoline in &mut section.trampolines {
            let (words, _) =
                code.get(trampoline.range.start as usize..trampoline.moved as usize).unwrap_or_default().as_chunks();
            let instructions = words.iter().map(|&word| Instruction { bits: u128::from_le_bytes(word), architecture });
            trampoline.gate = Gate::find(trampoline.range.start, instructions.clone());
            trampoline.store_check = StoreCheck::find(trampoline.range.start, instructions);
        }
        if !map.insert(index, section) {
            return Err(Error::DamagedMap("it names a section twice"));
        }
    }
    for list in [&mut map.original_registers, &mut map.original_stacks].into_iter().take(version as usize - 1) {
        *list = read_list(input)?;
    }
    if input.iter().any(|&byte| byte != 0) {
        return Err(Error::DamagedMap("it holds more than it counts"));
    }
    Ok(map)
}

fn read_list(input: &mut &[u8]) -> Result<BTreeMap<SectionIndex, u32>> {
    (0..number(input)?).map(|_| Ok((SectionIndex(number(input)? as u32), number(input)? as u32))).collect()
}

fn read_section(input: &mut &[u8]) -> Result<SectionMap> {
    let (original_size, rewritten_size, function_size) = (number(input)?, number(input)?, number(input)?);
    let mut trampolines = Vec::new();
    let (mut next_original, mut next_start) = (0, original_size);
    for _ in 0..number(input)? {
        let (original, start, moved, end) = (number(input)?, number(input)?, number(input)?, number(input)?);
        let (cleared_reuse, original_bits) = (number(input)? as u8, input.try_get_u128_le().map_err(cut_short)?);
        let is_aligned = [original, start, moved, end].iter().all(|offset| offset.is_multiple_of(INSTRUCTION_SIZE));
        let is_in_order = (next_original..original_size).contains(&original) && start >= next_start;
        if !is_aligned || !is_in_order || !(start..end).contains(&moved) || end > rewritten_size {
            return Err(Error::DamagedMap("a trampoline is out of place"));
        }
        (next_original, next_start) = (original + INSTRUCTION_SIZE, end);
        let (range, gate, store_check) = (start..end, None, None);
        trampolines.push(Trampoline { original, range, moved, gate, store_check, original_bits, cleared_reuse });
    }
    if trampolines.is_empty() {
        return Err(Error::DamagedMap("a section has no trampoline"));
    }
    Ok(SectionMap { original_size, rewritten_size, function_size, trampolines })
}

fn number(input: &mut &[u8]) -> Result<u64> {
    input.try_get_u32_le().map(u64::from).map_err(cut_short)
}

fn cut_short(_: bytes::TryGetError) -> Error {
    Error::DamagedMap("it is cut short")
}
