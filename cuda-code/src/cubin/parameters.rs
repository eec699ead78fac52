//! `.nv.info.<kernel>`: where a kernel's parameters are. Every build has this, with or without debug information.

use bytes::Buf;

use crate::attributes::{Attribute, attributes};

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

fn half_word(payload: &[u8], offset: usize) -> Option<u64> {
    payload.get(offset..)?.try_get_u16_le().ok().map(u64::from)
}

/// Where parameters start in constant bank 0.
pub(super) fn base(section: &[u8]) -> Option<u64> {
    attributes(section)
        .find(|attribute| attribute.number == PARAMETER_BANK)
        .and_then(|attribute| half_word(attribute.payload, 4))
}

/// The parameters, in the order of the kernel's signature.
pub(super) fn layout(section: &[u8]) -> Vec<Parameter> {
    let found = attributes(section).filter_map(|Attribute { number, payload, .. }| {
        let size = match number {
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
