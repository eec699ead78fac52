//! One entry of a fat binary: the code of a translation unit for one architecture.

use std::io::Read;
use std::ops::Range;

use super::error::{Error, Result};
use super::source::{MAX_SIZE, Source, field, read};

// The fields of an entry's header. Its name and options may follow these.
pub(super) const KIND: Range<usize> = 0..2;
pub(super) const VERSION: Range<usize> = 2..4;
pub(super) const HEADER_SIZE: Range<usize> = 4..8;
pub(super) const STORED_SIZE: Range<usize> = 8..16;
pub(super) const COMPRESSED_SIZE: Range<usize> = 16..20;
const OPTIONS_OFFSET: Range<usize> = 20..24;
pub(super) const CODE_VERSION: Range<usize> = 24..28;
pub(super) const ARCHITECTURE: Range<usize> = 28..32;
const NAME_OFFSET: Range<usize> = 32..36;
const NAME_SIZE: Range<usize> = 36..40;
pub(super) const FLAGS: Range<usize> = 40..48;
const OBFUSCATION_KEY: Range<usize> = 48..56;
pub(super) const UNPACKED_SIZE: Range<usize> = 56..64;
pub(super) const FIXED_SIZE: u64 = 64;

pub(super) const KIND_CUBIN: u64 = 2;
const KIND_GROUP: u16 = 0x100;
const DEBUG: u64 = 0x2;
const OTHER_COMPRESSION: u64 = 0x1000 | 0x4000;
const LZ4: u64 = 0x2000;
const ZSTD: u64 = 0x8000;
pub(super) const ANY_COMPRESSION: u64 = OTHER_COMPRESSION | LZ4 | ZSTD;
pub(super) const ARCHITECTURE_SPECIFIC: u64 = 0x10_0000;
const FAMILY_SPECIFIC: u64 = 0x20_0000;

/// What an entry holds.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// Text for the driver to compile.
    Ptx,
    /// Machine code.
    Cubin,
    /// Something else, such as the input of link-time optimisation, by its number.
    Other(u16),
}

/// The letter after an architecture's number. They are in order of how specific they are.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Suffix {
    /// As in `sm_90`.
    None,
    /// As in `sm_100f`: it runs only on that and later members of one family.
    Family,
    /// As in `sm_90a`: it runs on that architecture alone.
    Architecture,
}

/// How an entry is stored.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Compression {
    /// As it is.
    None,
    /// As one LZ4 block.
    Lz4,
    /// As a Zstandard frame.
    Zstd,
    /// In a form that only the driver reads.
    Opaque,
}

/// What an entry's header says.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Entry {
    /// What it holds.
    pub kind: Kind,
    /// The architecture that it is for, such as 90.
    pub architecture: u32,
    /// The letter after that number.
    pub suffix: Suffix,
    /// How it is stored.
    pub compression: Compression,
    /// Whether it was built with `-G`.
    pub is_debug: bool,
    /// Where its stored bytes lie in the source. Entries that were compressed together share them.
    pub stored: Range<u64>,
    /// Its size once unpacked.
    pub size: u64,
    pub(super) header: Vec<u8>,
    /// For one of several entries that were compressed together: its start in the unpacked group, and the group's size.
    group: Option<(u64, u64)>,
}

impl Entry {
    /// Reads the header at `address`. Returns it with the address of the next entry, which must not exceed `end`.
    pub(super) fn read(source: &mut impl Source, address: u64, end: u64) -> Result<(Self, u64)> {
        let mut header = read(source, address, FIXED_SIZE)?;
        let (header_size, padded_size) = (field(&header, HEADER_SIZE), field(&header, STORED_SIZE));
        let start = address.saturating_add(header_size);
        let next = start.saturating_add(padded_size);
        if header_size < FIXED_SIZE || next > end {
            return Err(Error::Malformed("an entry does not fit its fat binary"));
        }
        if header_size > FIXED_SIZE {
            header = read(source, address, header_size)?;
        }
        Ok((Self::new(header, start), next))
    }

    fn new(header: Vec<u8>, start: u64) -> Self {
        let padded_size = field(&header, STORED_SIZE);
        let flags = field(&header, FLAGS);
        let compression = match flags & ANY_COMPRESSION {
            _ if field(&header, OBFUSCATION_KEY) != 0 => Compression::Opaque,
            0 => Compression::None,
            LZ4 => Compression::Lz4,
            ZSTD => Compression::Zstd,
            _ => Compression::Opaque,
        };
        let (stored_size, size) = match flags & ANY_COMPRESSION {
            0 => (padded_size, padded_size),
            _ => (field(&header, COMPRESSED_SIZE).min(padded_size), field(&header, UNPACKED_SIZE)),
        };
        let kind = match field(&header, KIND) {
            1 => Kind::Ptx,
            KIND_CUBIN => Kind::Cubin,
            other => Kind::Other(other as u16),
        };
        let suffix = match (flags & ARCHITECTURE_SPECIFIC, flags & FAMILY_SPECIFIC) {
            (0, 0) => Suffix::None,
            (0, _) => Suffix::Family,
            _ => Suffix::Architecture,
        };
        let (architecture, is_debug) = (field(&header, ARCHITECTURE) as u32, flags & DEBUG != 0);
        let stored = start..start.saturating_add(stored_size);
        Self { kind, architecture, suffix, compression, is_debug, stored, size, header, group: None }
    }

    /// The entries that this one holds if `nvcc --concat` made it, and otherwise itself.
    ///
    /// The header of a group ends in those of its members. Each has its offset in the group in place of its own size.
    pub(super) fn into_members(self) -> Result<Vec<Self>> {
        if self.kind != Kind::Other(KIND_GROUP) {
            return Ok(vec![self]);
        }
        let malformed = || Error::Malformed("a group of entries is cut short");
        let mut rest = self.header.get(field(&self.header, OPTIONS_OFFSET) as usize..).ok_or_else(malformed)?;
        let count = field(rest.split_off(..8).ok_or_else(malformed)?, 0..4);
        let member = |_| {
            let mut header =
                member_header_size(rest).and_then(|size| rest.split_off(..size)).ok_or_else(malformed)?.to_vec();
            let (start, size) = (field(&header, HEADER_SIZE), header.len() as u32);
            header[HEADER_SIZE].copy_from_slice(&size.to_le_bytes());
            let (member, group) = (Self::new(header, 0), Some((start, self.size)));
            if start.saturating_add(member.size) > self.size || member.compression != Compression::None {
                return Err(Error::Malformed("an entry does not fit its group"));
            }
            Ok(Self { compression: self.compression, stored: self.stored.clone(), group, ..member })
        };
        (0..count).map(member).collect()
    }

    /// The architecture as nvcc spells it, such as `sm_90a`.
    pub fn target(&self) -> String {
        let suffix = match self.suffix {
            Suffix::None => "",
            Suffix::Family => "f",
            Suffix::Architecture => "a",
        };
        format!("sm_{}{suffix}", self.architecture)
    }

    /// Reads the entry's contents, and decompresses them.
    pub fn unpack(&self, source: &mut impl Source) -> Result<Vec<u8>> {
        let (start, size) = self.group.unwrap_or((0, self.size));
        if size > MAX_SIZE {
            return Err(Error::TooLarge(size));
        }
        let mut stored = || read(source, self.stored.start, self.stored.end.saturating_sub(self.stored.start));
        let mut contents = match self.compression {
            Compression::None => stored()?,
            Compression::Lz4 => unpack_lz4(&stored()?, size as usize)?,
            Compression::Zstd => unpack_zstd(&stored()?, size as usize).map_err(damaged)?,
            Compression::Opaque => return Err(Error::Opaque),
        };
        if contents.len() as u64 != size {
            return Err(damaged("its size is not the one that its header gives"));
        }
        contents.drain(..start as usize);
        contents.truncate(self.size as usize);
        if self.kind == Kind::Cubin && !contents.starts_with(&object::elf::ELFMAG) {
            return Err(Error::Opaque);
        }
        Ok(contents)
    }
}

/// The size of the header that starts `bytes`, worked out from where its name and its options end.
fn member_header_size(bytes: &[u8]) -> Option<usize> {
    let fixed = bytes.get(..FIXED_SIZE as usize)?;
    // Each is followed by a zero byte.
    let end = |offset: u64, size: u64| if offset == 0 { FIXED_SIZE } else { (offset + size + 1).next_multiple_of(8) };
    let options_end = match field(fixed, OPTIONS_OFFSET) as usize {
        0 => FIXED_SIZE,
        offset => bytes.get(offset..offset + 8).map(|place| end(field(place, 0..4), field(place, 4..8)))?,
    };
    let name_end = end(field(fixed, NAME_OFFSET), field(fixed, NAME_SIZE));
    Some(options_end.max(name_end).max(FIXED_SIZE) as usize)
}

fn damaged(reason: impl ToString) -> Error {
    Error::Decompression(reason.to_string())
}

fn unpack_lz4(stored: &[u8], size: usize) -> Result<Vec<u8>> {
    // One byte of LZ4 stands for at most 255, so a false size is caught before it is allocated.
    if size / 255 > stored.len() {
        return Err(damaged("it is too short for the size that its header gives"));
    }
    lz4_flex::block::decompress(stored, size).map_err(damaged)
}

fn unpack_zstd(stored: &[u8], size: usize) -> std::io::Result<Vec<u8>> {
    // One pass is fastest, but allocates first. That is safe if the frame states the same size as the header.
    if zstd::zstd_safe::get_frame_content_size(stored).is_ok_and(|stated| stated == Some(size as u64)) {
        return zstd::bulk::decompress(stored, size);
    }
    let mut contents = Vec::new();
    zstd::Decoder::with_buffer(stored)?.take(size as u64 + 1).read_to_end(&mut contents)?;
    Ok(contents)
}
