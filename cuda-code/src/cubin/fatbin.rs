//! Fat binaries: how a host program carries its cubins, in its `.nv_fatbin` section.

use std::io::Read;

use bytes::Buf;

const MAGIC: u32 = 0xba55_ed50;
const KIND_CUBIN: u16 = 2;
const DEBUG: u64 = 0x2;
const LZ4: u64 = 0x2000;
const ZSTD: u64 = 0x8000;
const MAX_UNPACKED: u64 = 1 << 30;

struct Member<'a> {
    kind: u16,
    architecture: u32,
    flags: u64,
    unpacked_size: u64,
    payload: &'a [u8],
}

/// The cubins that were built with `-G`: of each translation unit, the one for the newest architecture.
pub fn debug_cubins(section: &[u8]) -> impl Iterator<Item = Vec<u8>> {
    let mut input = section;
    std::iter::from_fn(move || container(&mut input)).filter_map(|mut members| {
        let cubins = std::iter::from_fn(|| member(&mut members)).filter(|member| member.kind == KIND_CUBIN);
        cubins.filter(|cubin| cubin.flags & DEBUG != 0).max_by_key(|cubin| cubin.architecture)?.unpack()
    })
}

/// Takes one container off `input`, and returns its members. There is a container for each translation unit.
fn container<'a>(input: &mut &'a [u8]) -> Option<&'a [u8]> {
    // The linker pads between containers.
    input.advance(input.iter().position(|&byte| byte != 0)?);
    let mut header = *input;
    header.try_get_u32_le().ok().filter(|&magic| magic == MAGIC)?;
    let _version = header.try_get_u16_le().ok()?;
    let (header_size, size) = (header.try_get_u16_le().ok()?, header.try_get_u64_le().ok()?);
    input.split_off(..usize::from(header_size.max(16)))?;
    input.split_off(..size as usize)
}

/// Takes one member off `input`.
fn member<'a>(input: &mut &'a [u8]) -> Option<Member<'a>> {
    let header = *input;
    let field = |offset: usize, size| header.get(offset..)?.try_get_uint_le(size).ok();
    let (flags, packed_size) = (field(40, 8)?, field(16, 4)? as usize);
    input.split_off(..field(4, 4)?.max(64) as usize)?;
    let payload = input.split_off(..field(8, 8)? as usize)?;
    let payload = if flags & (LZ4 | ZSTD) == 0 { payload } else { payload.get(..packed_size).unwrap_or_default() };
    let (kind, architecture) = (field(0, 2)? as u16, field(28, 4)? as u32);
    Some(Member { kind, architecture, flags, unpacked_size: field(56, 8)?, payload })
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
