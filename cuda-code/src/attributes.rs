//! The records that `.nv.info` and `.nv.compat` sections are made of.

use bytes::Buf;

const SIZED_VALUE: u8 = 4;
/// The record that says where in constant bank 0 a kernel's parameters are.
pub(crate) const PARAMETER_BANK: u8 = 0x0a;
pub(crate) const PARAMETER: u8 = 0x17;
/// This is used in place of [`PARAMETER`] once the parameters exceed 4 KiB.
pub(crate) const LARGE_PARAMETER: u8 = 0x45;

/// One record.
pub(crate) struct Attribute<'a> {
    pub number: u8,
    /// The value of a record that has no payload.
    pub value: u16,
    pub payload: &'a [u8],
    /// Where the payload starts in the section.
    pub position: usize,
}

/// The records of a section, up to the first that is cut short.
pub(crate) fn attributes(section: &[u8]) -> impl Iterator<Item = Attribute<'_>> {
    let mut rest = section;
    std::iter::from_fn(move || {
        let (format, number) = (rest.try_get_u8().ok()?, rest.try_get_u8().ok()?);
        let value = rest.try_get_u16_le().ok()?;
        let (size, position) = (if format == SIZED_VALUE { value } else { 0 }, section.len() - rest.len());
        Some(Attribute { number, value, payload: rest.split_off(..usize::from(size))?, position })
    })
}
