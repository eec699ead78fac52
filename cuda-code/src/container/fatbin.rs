//! A fat binary: a header, and entries one after another.

use super::entry::Entry;
use super::error::{Error, Result};
use super::source::{Source, field, read, slice_source};

pub(super) const MAGIC: u32 = 0xba55_ed50;
pub(super) const HEADER_SIZE: u64 = 16;

/// Where the entries of the fat binary at `address` lie.
pub(super) fn contents(source: &mut impl Source, address: u64) -> Result<std::ops::Range<u64>> {
    let header = read(source, address, HEADER_SIZE)?;
    if field(&header, 0..4) != MAGIC.into() {
        return Err(Error::Unknown);
    }
    let start = address.checked_add(field(&header, 6..8)).filter(|start| start - address >= HEADER_SIZE);
    let range = start.and_then(|start| Some(start..start.checked_add(field(&header, 8..16))?));
    range.ok_or(Error::Malformed("a fat binary has an impossible size"))
}

/// Lists the entries of the fat binary at `address`. It reads only their headers.
pub fn entries(source: &mut impl Source, address: u64) -> Result<Vec<Entry>> {
    let (mut rest, mut entries) = (contents(source, address)?, Vec::new());
    while !rest.is_empty() {
        let (entry, next) = Entry::read(source, rest.start, rest.end)?;
        entries.extend(entry.into_members()?);
        rest.start = next;
    }
    Ok(entries)
}

/// The offset of each fat binary in a host program's `.nv_fatbin` section. Each translation unit has one.
pub fn in_section(section: &[u8]) -> impl Iterator<Item = u64> {
    let mut next = 0;
    std::iter::from_fn(move || {
        // The linker pads between them.
        let start = (next + section.get(next..)?.iter().position(|&byte| byte != 0)?) as u64;
        next = contents(&mut slice_source(section), start).ok()?.end as usize;
        Some(start)
    })
}

/// The entries of every fat binary in a file. Libraries keep some outside `.nv_fatbin`, so all of it is searched.
pub fn search(file: &[u8]) -> Vec<Entry> {
    const START: [u8; 8] = [0x50, 0xed, 0x55, 0xba, 1, 0, 16, 0];
    let starts = file.windows(START.len()).enumerate().filter(|(_, bytes)| *bytes == START);
    starts.filter_map(|(start, _)| entries(&mut slice_source(file), start as u64).ok()).flatten().collect()
}
