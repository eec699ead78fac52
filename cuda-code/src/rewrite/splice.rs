//! Copies an ELF file with bytes added or removed, and corrects every file offset in its headers.

use object::LittleEndian as LE;
use object::elf::{self, ProgramHeader64};
use object::read::elf::FileHeader;

use super::error::{Error, Result};
use super::image::{Header, Image, Section, part_at};
use crate::ids::SectionIndex;

/// Replaces `removed` bytes at `position` by `inserted`. It belongs to what comes before it, so a segment that ends
/// there grows, and whatever starts there moves.
pub(super) struct Splice {
    pub position: usize,
    pub removed: usize,
    pub inserted: Vec<u8>,
}

/// The new file. Its sections still have their old sizes.
pub(super) struct Spliced {
    pub file: Vec<u8>,
    /// Where each splice ends in the old file and in the new one.
    ends: Vec<(u64, u64)>,
    table: usize,
}

impl Spliced {
    pub fn new(image: &Image, mut splices: Vec<Splice>) -> Result<Self> {
        splices.sort_by_key(|splice| splice.position);
        let growth: usize = splices.iter().map(|splice| splice.inserted.len()).sum();
        let (mut file, mut ends) = (Vec::with_capacity(image.data.len() + growth), Vec::new());
        let (mut copied, overlap) = (0, || Error::Layout("its parts overlap"));
        for splice in splices {
            file.extend_from_slice(image.data.get(copied..splice.position).ok_or_else(overlap)?);
            file.extend_from_slice(&splice.inserted);
            copied = splice.position + splice.removed;
            ends.push((copied as u64, file.len() as u64));
        }
        file.extend_from_slice(image.data.get(copied..).ok_or_else(overlap)?);
        let mut spliced = Self { file, ends, table: 0 };
        spliced.table = spliced.moved(image.header.e_shoff(LE)) as usize;
        spliced.move_segments(image)?;
        let (sections, segments) = (spliced.table as u64, spliced.moved(image.header.e_phoff(LE)));
        let header: &mut Header = part_at(&mut spliced.file, 0)?;
        header.e_shoff.set(LE, sections);
        header.e_phoff.set(LE, segments);
        Ok(spliced)
    }

    /// Where a byte of the old file is in the new one.
    fn moved(&self, offset: u64) -> u64 {
        let before = &self.ends[..self.ends.partition_point(|&(old, _)| old <= offset)];
        before.last().map_or(offset, |&(old, new)| (offset - old).wrapping_add(new))
    }

    /// The structure that was at `position` in the old file.
    pub fn part<T: object::Pod>(&mut self, position: usize) -> Result<&mut T> {
        let position = self.moved(position as u64) as usize;
        part_at(&mut self.file, position)
    }

    pub fn section(&mut self, index: SectionIndex) -> Result<&mut Section> {
        part_at(&mut self.file, self.table + index.0 as usize * size_of::<Section>())
    }

    /// Sets the number of sections, and corrects the offsets of those that the old file had too.
    pub fn keep_sections(&mut self, image: &Image, count: usize) -> Result<()> {
        for (index, section) in image.sections().take(count).skip(1) {
            let offset = self.moved(section.sh_offset.get(LE));
            self.section(index)?.sh_offset.set(LE, offset);
        }
        // A count that does not fit the file's header is kept in the first section's.
        let is_extended = count >= elf::SHN_LORESERVE.into();
        part_at::<Header>(&mut self.file, 0)?.e_shnum.set(LE, if is_extended { 0 } else { count as u16 });
        self.section(SectionIndex(0))?.sh_size.set(LE, if is_extended { count as u64 } else { 0 });
        Ok(())
    }

    fn move_segments(&mut self, image: &Image) -> Result<()> {
        for old in image.header.program_headers(LE, image.data)? {
            let (offset, size) = (old.p_offset.get(LE), old.p_filesz.get(LE));
            let (start, end) = (self.moved(offset), self.moved(offset.wrapping_add(size)));
            let growth = end.wrapping_sub(start).wrapping_sub(size);
            let new: &mut ProgramHeader64<LE> = self.part(image.position(old))?;
            new.p_offset.set(LE, start);
            new.p_filesz.set(LE, size.wrapping_add(growth));
            new.p_memsz.set(LE, old.p_memsz.get(LE).wrapping_add(growth));
        }
        Ok(())
    }
}
