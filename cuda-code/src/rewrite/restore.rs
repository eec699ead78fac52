//! Undoes a rewrite.

use object::LittleEndian as LE;
use object::elf::Sym64;

use super::code_map::{CodeMap, Trampoline};
use super::error::{Error, Result};
use super::image::{Image, Section};
use super::signature::set_registers_and_stacks;
use super::splice::{Splice, Spliced};
use super::{record, references};
use crate::ids::SectionIndex;
use crate::sass::{Flow, INSTRUCTION_SIZE, Instruction};

/// Returns the cubin that `image` was rewritten from, with the map between the two, or `None` if it was not rewritten.
///
/// An image that the rewriter made gives the original back byte for byte. Addresses that the loader has filled in stay.
pub fn restore(image: &[u8]) -> Result<Option<(Vec<u8>, CodeMap)>> {
    let image = &Image::parse(image)?;
    let Some((index, record)) = record::find(image) else { return Ok(None) };
    let map = record::read(image, record)?;
    let mut output = copy_without_additions(image, &map, index, record)?;
    for (index, trampoline) in map.trampolines() {
        put_back(image, &mut output, index, trampoline)?;
    }
    set_registers_and_stacks(image, &mut output, [&map.original_registers, &map.original_stacks])?;
    for function in image.functions()? {
        let Some(section) = map.sections.get(&function.section) else { continue };
        if function.symbol.st_size.get(LE) == section.rewritten_size {
            output.part::<Sym64<LE>>(image.position(function.symbol))?.st_size.set(LE, section.function_size);
        }
    }
    let relocated = references::follow(image, &map, &mut output, |section, offset| {
        section.containing(offset).filter(|trampoline| trampoline.moved == offset).map(|trampoline| trampoline.original)
    })?;
    for (index, moved) in relocated {
        let (original, patched) = (map.to_original(index, moved), instruction(image, index, moved)?);
        let word: &mut [u8; 16] = output.part(position(image, index, original)?)?;
        *word = patched.scheduled_as(Instruction { bits: u128::from_le_bytes(*word), ..patched }).bits.to_le_bytes();
    }
    Ok(Some((output.file, map)))
}

fn copy_without_additions(image: &Image, map: &CodeMap, index: SectionIndex, record: &Section) -> Result<Spliced> {
    let removal = |end: usize, removed: usize| Splice { position: end - removed, removed, inserted: Vec::new() };
    let (mut splices, mut sizes) = (Vec::new(), Vec::new());
    for (&index, section) in &map.sections {
        let end = image.range(image.section(index)?)?.end;
        splices.push(removal(end, (section.rewritten_size - section.original_size) as usize));
        sizes.push((index, section.original_size));
    }
    let (names_index, mut count) = (image.names_index()?, image.sections.len());
    let (names, name) = (image.range(image.section(names_index)?)?, record.sh_name.get(LE) as usize);
    if index.0 as usize == count - 1 && name + record::NAME.len() == names.len() {
        let contents = image.range(record)?;
        splices.push(removal(names.end, record::NAME.len()));
        splices.push(removal(contents.end, contents.len()));
        splices.push(removal(image.table_end(), size_of::<Section>()));
        sizes.push((names_index, name as u64));
        count -= 1;
    }

    let mut output = Spliced::new(image, splices)?;
    output.keep_sections(image, count)?;
    for (index, size) in sizes {
        output.section(index)?.sh_size.set(LE, size);
    }
    if (index.0 as usize) < count {
        // Removing it would renumber what was added after it, so it only loses its name.
        output.section(index)?.sh_name.set(LE, 0);
    }
    Ok(output)
}

fn put_back(image: &Image, output: &mut Spliced, section: SectionIndex, trampoline: &Trampoline) -> Result<()> {
    let leads_in =
        |distance| trampoline.range.contains(&(trampoline.original + INSTRUCTION_SIZE).wrapping_add_signed(distance));
    if !matches!(instruction(image, section, trampoline.original)?.flow(), Flow::Branch(distance) if leads_in(distance))
    {
        return Err(Error::DamagedMap("no branch leads to one of its trampolines"));
    }
    *output.part(position(image, section, trampoline.original)?)? = trampoline.original_bits.to_le_bytes();
    if let Some(offset) = trampoline.original.checked_sub(INSTRUCTION_SIZE).filter(|_| trampoline.cleared_reuse != 0) {
        let previous = instruction(image, section, offset)?.with_reuse_flags(trampoline.cleared_reuse);
        *output.part(position(image, section, offset)?)? = previous.bits.to_le_bytes();
    }
    Ok(())
}

/// Where in the file an offset of a code section is.
fn position(image: &Image, section: SectionIndex, offset: u64) -> Result<usize> {
    Ok(image.range(image.section(section)?)?.start + offset as usize)
}

fn instruction(image: &Image, section: SectionIndex, offset: u64) -> Result<Instruction> {
    let word = image.data.get(position(image, section, offset)?..).and_then(|rest| rest.first_chunk());
    let word = word.ok_or(Error::DamagedMap("a trampoline is out of place"))?;
    Ok(Instruction { bits: u128::from_le_bytes(*word), architecture: image.architecture() })
}
