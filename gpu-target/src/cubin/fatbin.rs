//! Fat binaries: how a host program carries its cubins, in its `.nv_fatbin` section.

use std::io::Read;

use gimli::Reader as _;

use super::{Reader, reader};

const MAGIC: u32 = 0xba55_ed50;
const KIND_CUBIN: u16 = 2;
const DEBUG: u64 = 0x2;
const LZ4: u64 = 0x2000;
const ZSTD: u64 = 0x8000;
const MAX_UNPACKED: u64 = 1 << 30;

struct Member<'a> {
    architecture: u32,
    flags: u64,
    unpacked_size: u64,
    payload: &'a [u8],
}

/// The cubins that were built with `-G`: of each translation unit, the one for the newest architecture.
pub fn debug_cubins(section: &[u8]) -> impl Iterator<Item = Vec<u8>> {
    let mut input = reader(section);
    std::iter::from_fn(move || container(&mut input)).filter_map(|mut members| {
        let cubins = std::iter::from_fn(|| member(&mut members).ok()).flatten();
        cubins.filter(|cubin| cubin.flags & DEBUG != 0).max_by_key(|cubin| cubin.architecture)?.unpack()
    })
}

fn container<'a>(input: &mut Reader<'a>) -> Option<Reader<'a>> {
    // The linker pads between containers.
    input.skip(input.iter().position(|&byte| byte != 0)?).ok()?;
    let mut header = *input;
    header.read_u32().ok().filter(|&magic| magic == MAGIC)?;
    let (_version, header_size, size) = (header.read_u16().ok()?, header.read_u16().ok()?, header.read_u64().ok()?);
    input.skip(header_size.max(16).into()).ok()?;
    input.split(size as usize).ok()
}

/// `None` for PTX.
fn member<'a>(input: &mut Reader<'a>) -> gimli::Result<Option<Member<'a>>> {
    let start = *input;
    let field = |offset, size| {
        let mut at = start;
        at.skip(offset)?;
        at.read_uint(size)
    };
    let (flags, packed_size) = (field(40, 8)?, field(16, 4)? as usize);
    input.skip(field(4, 4)?.max(64) as usize)?;
    let payload = input.split(field(8, 8)? as usize)?.slice();
    let payload = if flags & (LZ4 | ZSTD) == 0 { payload } else { payload.get(..packed_size).unwrap_or_default() };
    let member = Member { architecture: field(28, 4)? as u32, flags, unpacked_size: field(56, 8)?, payload };
    Ok((field(0, 2)? == KIND_CUBIN.into()).then_some(member))
}

impl Member<'_> {
    fn unpack(self) -> Option<Vec<u8>> {
        let size = self.unpacked_size.min(MAX_UNPACKED);
        if self.flags & ZSTD != 0 {
            let mut cubin = Vec::new();
            ruzstd::decoding::StreamingDecoder::new(self.payload).ok()?.take(size).read_to_end(&mut cubin).ok()?;
            Some(cubin)
        } else if self.flags & LZ4 != 0 {
            lz4_flex::block::decompress(self.payload, size as usize).ok()
        } else {
            Some(self.payload.to_vec())
        }
    }
}
