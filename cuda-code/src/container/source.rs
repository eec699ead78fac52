//! Reading a container a part at a time.

use bytes::Buf;

use super::error::{Error, Result};

/// No cubin or PTX text is taken to have more bytes than this.
pub const MAX_SIZE: u64 = 1 << 30;

/// A function that takes an address and a length, and returns that many bytes, or `None` if it cannot.
pub trait Source: FnMut(u64, usize) -> Option<Vec<u8>> {}

impl<F: FnMut(u64, usize) -> Option<Vec<u8>>> Source for F {}

/// A source whose addresses are offsets in `bytes`.
pub fn slice_source(bytes: &[u8]) -> impl Source {
    move |address, length| Some(bytes.get(usize::try_from(address).ok()?..)?.get(..length)?.to_vec())
}

pub(super) fn read(source: &mut impl Source, address: u64, length: u64) -> Result<Vec<u8>> {
    if length > MAX_SIZE {
        return Err(Error::TooLarge(length));
    }
    let bytes = address.checked_add(length).and_then(|_| source(address, length as usize));
    bytes.filter(|bytes| bytes.len() as u64 == length).ok_or(Error::Unreadable(address))
}

/// The little-endian number that `range` of `header` holds.
pub(super) fn field(header: &[u8], range: std::ops::Range<usize>) -> u64 {
    (&header[range.clone()]).get_uint_le(range.len())
}
