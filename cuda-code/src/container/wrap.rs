//! Makes a fat binary of one cubin, for the calls that take nothing else.

use std::ops::Range;

use bytes::BufMut;
use object::LittleEndian as LE;
use object::elf::FileHeader64;
use object::read::elf::{FileHeader, SectionHeader};

use super::entry::{self, Entry, Kind};
use super::error::{Error, Result};
use super::fatbin;
use super::source::field;
use crate::abi::{EM_CUDA, architecture};
use crate::attributes::attributes;

/// The flags that say that the host is a 64-bit Linux.
const HOST_FLAGS: u64 = 0x11;

/// Makes an uncompressed fat binary that holds only `cubin`. It must be loaded from an address that 8 divides.
///
/// If `cubin` stands in for a cubin of another fat binary, pass that entry: its name, options and flags are kept.
pub fn wrap(cubin: &[u8], replaced: Option<&Entry>) -> Result<Vec<u8>> {
    let mut header = match replaced.filter(|entry| entry.kind == Kind::Cubin) {
        Some(entry) => entry.header.clone(),
        None => new_header(cubin).ok_or(Error::Unknown)?,
    };
    let (flags, padded_size) = (field(&header, entry::FLAGS), cubin.len().next_multiple_of(8));
    set(&mut header, entry::FLAGS, flags & !entry::ANY_COMPRESSION);
    set(&mut header, entry::STORED_SIZE, padded_size as u64);
    set(&mut header, entry::COMPRESSED_SIZE, 0);
    set(&mut header, entry::UNPACKED_SIZE, 0);

    let size = header.len() + padded_size;
    let mut output = Vec::with_capacity(fatbin::HEADER_SIZE as usize + size);
    output.put_u32_le(fatbin::MAGIC);
    output.put_u16_le(1);
    output.put_u16_le(fatbin::HEADER_SIZE as u16);
    output.put_u64_le(size as u64);
    output.put_slice(&header);
    output.put_slice(cubin);
    output.put_bytes(0, padded_size - cubin.len());
    Ok(output)
}

fn new_header(cubin: &[u8]) -> Option<Vec<u8>> {
    let elf = FileHeader64::<LE>::parse(cubin).ok().filter(|elf| elf.e_machine(LE) == EM_CUDA)?;
    let specific = if is_architecture_specific(elf, cubin) { entry::ARCHITECTURE_SPECIFIC } else { 0 };
    let mut header = vec![0; entry::FIXED_SIZE as usize];
    set(&mut header, entry::KIND, entry::KIND_CUBIN);
    set(&mut header, entry::VERSION, 0x101);
    set(&mut header, entry::HEADER_SIZE, entry::FIXED_SIZE);
    set(&mut header, entry::CODE_VERSION, 1 << 16 | u64::from(elf.e_ident().abi_version));
    set(&mut header, entry::ARCHITECTURE, architecture(elf).into());
    set(&mut header, entry::FLAGS, HOST_FLAGS | specific);
    Some(header)
}

/// Whether the cubin is for an architecture such as `sm_90a`. Each version of the ABI says so in another place.
fn is_architecture_specific(elf: &FileHeader64<LE>, cubin: &[u8]) -> bool {
    const ACCELERATOR_TARGET: u8 = 9;
    let compatibility = || elf.sections(LE, cubin).ok()?.section_by_name(LE, b".nv.compat")?.1.data(LE, cubin).ok();
    let flag = if elf.e_ident().abi_version >= 8 { 0x8 } else { 0x800 };
    let mut attributes = attributes(compatibility().unwrap_or_default());
    elf.e_flags(LE) & flag != 0 || attributes.any(|found| found.number == ACCELERATOR_TARGET && found.value != 0)
}

fn set(header: &mut [u8], range: Range<usize>, value: u64) {
    header[range.clone()].copy_from_slice(&value.to_le_bytes()[..range.len()]);
}
