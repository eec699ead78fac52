//! `.nv.info.<kernel>`: where a kernel's parameters are. Every build has this, with or without debug information.

use bytes::Buf;

const SIZED_VALUE: u8 = 4;
const PARAMETER_BANK: u8 = 0x0a;
const PARAMETER: u8 = 0x17;
/// Used once the parameters exceed 4 KiB.
const LARGE_PARAMETER: u8 = 0x45;

/// One parameter of a kernel.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Parameter {
    /// Its distance from the first parameter, in bytes.
    pub offset: u64,
    /// Its size in bytes.
    pub size: u64,
}

/// The attributes that have a payload, each with its number.
fn attributes(mut rest: &[u8]) -> impl Iterator<Item = (u8, &[u8])> {
    std::iter::from_fn(move || {
        let (format, attribute) = (rest.try_get_u8().ok()?, rest.try_get_u8().ok()?);
        let value = rest.try_get_u16_le().ok()?;
        let size = if format == SIZED_VALUE { value } else { 0 };
        Some((attribute, rest.split_off(..usize::from(size))?))
    })
}

fn half_word(payload: &[u8], offset: usize) -> Option<u64> {
    payload.get(offset..)?.try_get_u16_le().ok().map(u64::from)
}

/// Where parameters start in constant bank 0.
pub(super) fn base(section: &[u8]) -> Option<u64> {
    attributes(section)
        .find(|(attribute, _)| *attribute == PARAMETER_BANK)
        .and_then(|(_, payload)| half_word(payload, 4))
}

/// The parameters, in the order of the kernel's signature.
pub(super) fn layout(section: &[u8]) -> Vec<Parameter> {
    let found = attributes(section).filter_map(|(attribute, payload)| {
        let size = match attribute {
            PARAMETER => half_word(payload, 10)? >> 2,
            LARGE_PARAMETER => half_word(payload, 8)?,
            _ => return None,
        };
        Some(Parameter { offset: half_word(payload, 6)?, size })
    });
    let mut parameters: Vec<Parameter> = found.collect();
    parameters.sort();
    parameters
}
