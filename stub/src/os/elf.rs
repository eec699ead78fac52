//! Reading parts of ELF files, which can be gigabytes long.

use std::fs::File;
use std::path::Path;

use object::read::elf::ElfFile64;
use object::{Object, ObjectSegment, ReadCache};

pub type Elf<'a> = ElfFile64<'a, object::Endianness, &'a ReadCache<File>>;

/// Looks into an ELF file, reading only the parts that `look` touches.
pub fn inspect<T>(path: &Path, look: impl FnOnce(&Elf) -> Option<T>) -> Option<T> {
    let file = ReadCache::new(File::open(path).ok()?);
    look(&Elf::parse(&file).ok()?)
}

/// How far a file has been moved from its own addresses, given where its first byte is mapped.
pub fn load_bias(elf: &Elf, start: u64) -> Option<u64> {
    Some(start.wrapping_sub(elf.segments().find(|segment| segment.file_range().0 == 0)?.address()))
}
