//! Instructions as text.

use crate::error::{Error, Result};
use crate::state::machine::Machine;

/// Up to `count` instructions from a stable address, to the end of its function, each with its address.
pub(crate) fn disassemble(machine: &Machine, address: u64, count: usize) -> Result<Vec<(u64, String)>> {
    let code = machine
        .modules()
        .code(address)
        .ok_or_else(|| Error::Request(format!("there is no GPU code at {address:#x}")))?;
    let listing = code.listing()?;
    Ok(listing
        .range(code.offset..)
        .take(count)
        .map(|(&offset, text)| (code.address_of(offset), text.clone()))
        .collect())
}
