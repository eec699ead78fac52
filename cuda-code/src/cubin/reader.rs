//! Helpers that the parsers of debug information share.

use std::ops::Range;

pub(super) type Reader<'a> = gimli::EndianSlice<'a, gimli::LittleEndian>;

pub(super) fn reader(data: &[u8]) -> Reader<'_> {
    Reader::new(data, gimli::LittleEndian)
}

/// Searches items whose ranges are sorted and disjoint.
pub(super) fn index_containing<T>(items: &[T], offset: u64, range: impl Fn(&T) -> &Range<u64>) -> Option<usize> {
    let index = items.partition_point(|item| range(item).end <= offset);
    range(items.get(index)?).contains(&offset).then_some(index)
}
