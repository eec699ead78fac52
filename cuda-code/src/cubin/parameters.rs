//! `.nv.info.<kernel>`: where a kernel's parameters are. Every build has this, with or without debug information.

use bytes::Buf;
use check_layout::parameter::is_added;

use crate::attributes::{Attribute, LARGE_PARAMETER, PARAMETER, PARAMETER_BANK, attributes};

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

/// The parameters, in the order of the kernel's signature. One that a check has added is left out.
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
    let end = parameters.iter().rev().nth(1).map_or(0, |before| (before.offset + before.size) as u32);
    parameters.pop_if(|last| is_added(end, last.offset as u32, last.size as u32));
    parameters
}
