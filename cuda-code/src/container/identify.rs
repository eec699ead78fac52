//! Tells what lies at an address, and how long it is. The driver's calls take a pointer and no length.

use object::LittleEndian as LE;
use object::elf::{ELFMAG, FileHeader64, SectionHeader64};
use object::read::elf::{FileHeader, SectionHeader};

use super::error::{Error, Result};
use super::fatbin;
use super::source::{MAX_SIZE, Source, field, read};
use crate::abi::EM_CUDA;

const WRAPPER_MAGIC: u32 = 0x4662_43b1;
const MAX_PRELINKED: u64 = 1 << 16;
/// A read that stays within one block of this size cannot fail for running into an unmapped page.
const PAGE_SIZE: u64 = 4096;

/// Something that the driver can load.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Container {
    /// An ELF file for a GPU.
    Cubin {
        /// Its size in bytes.
        size: u64,
    },
    /// A fat binary, whose entries [`entries`](super::entries) lists.
    Fatbin {
        /// Its size in bytes, with its header.
        size: u64,
    },
    /// The runtime's pointer to a fat binary.
    Wrapper(Wrapper),
    /// Text, which the driver takes for PTX.
    Ptx {
        /// Its size in bytes, without the zero that ends it.
        size: u64,
    },
}

/// The structure by which the CUDA runtime names a fat binary.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Wrapper {
    /// The address of the fat binary.
    pub fatbin: u64,
    /// After separate compilation: the fat binaries that were linked into that one. The driver links these itself if
    /// that one has no code for the GPU.
    pub prelinked: Vec<u64>,
}

impl Wrapper {
    /// The size of the structure in bytes.
    pub const SIZE: usize = 24;

    /// A structure that points to the fat binary at `address`, and lists no others.
    pub fn pointing_to(address: u64) -> [u8; Self::SIZE] {
        let mut bytes = [0; Self::SIZE];
        bytes[0..4].copy_from_slice(&WRAPPER_MAGIC.to_le_bytes());
        bytes[4] = 1;
        bytes[8..16].copy_from_slice(&address.to_le_bytes());
        bytes
    }
}

/// Tells what lies at `address`. Of text it reads everything, and of the others only headers.
pub fn identify(source: &mut impl Source, address: u64) -> Result<Container> {
    let magic = read(source, address, 4)?;
    Ok(match field(&magic, 0..4) as u32 {
        fatbin::MAGIC => Container::Fatbin { size: fatbin::contents(source, address)?.end - address },
        WRAPPER_MAGIC => Container::Wrapper(wrapper(source, address)?),
        _ if magic == ELFMAG => Container::Cubin { size: cubin_size(source, address)? },
        _ if magic.iter().all(|byte| byte.is_ascii_graphic() || byte.is_ascii_whitespace()) => {
            Container::Ptx { size: text_size(source, address)? }
        }
        _ => return Err(Error::Unknown),
    })
}

fn wrapper(source: &mut impl Source, address: u64) -> Result<Wrapper> {
    let bytes = read(source, address, Wrapper::SIZE as u64)?;
    let mut wrapper = Wrapper { fatbin: field(&bytes, 8..16), prelinked: Vec::new() };
    let list = match (field(&bytes, 4..8), field(&bytes, 16..24)) {
        (1, _) | (2, 0) => return Ok(wrapper),
        (2, list) => list,
        _ => return Err(Error::Malformed("the wrapper of its fat binary has an unknown version")),
    };
    for index in 0..MAX_PRELINKED {
        match field(&read(source, list.saturating_add(8 * index), 8)?, 0..8) {
            0 => return Ok(wrapper),
            fatbin => wrapper.prelinked.push(fatbin),
        }
    }
    Err(Error::Malformed("its list of fat binaries has no end"))
}

fn cubin_size(source: &mut impl Source, address: u64) -> Result<u64> {
    const SECTION_SIZE: u64 = size_of::<SectionHeader64<LE>>() as u64;
    let bytes = read(source, address, size_of::<FileHeader64<LE>>() as u64)?;
    let header = FileHeader64::<LE>::parse(&*bytes).ok().filter(|header| header.e_machine(LE) == EM_CUDA);
    let header = header.ok_or(Error::Unknown)?;
    let mut sections = |count: u64| -> Result<Vec<SectionHeader64<LE>>> {
        let table = read(source, address.saturating_add(header.e_shoff(LE)), count.saturating_mul(SECTION_SIZE))?;
        Ok(object::slice_from_all_bytes(&table).map_err(|()| Error::Unknown)?.to_vec())
    };
    // A count that does not fit the file's header is kept in the first section's.
    let count = match header.e_shnum(LE) {
        0 => sections(1)?[0].sh_size(LE),
        count => count.into(),
    };
    let sections = sections(count)?;
    let segments = u64::from(header.e_phnum(LE)) * u64::from(header.e_phentsize(LE));
    let tables = [(header.e_shoff(LE), count * SECTION_SIZE), (header.e_phoff(LE), segments)];
    // The second form of the code has types of its own for sections that take no room in the file.
    let plain = sections.iter().filter(|section| section.sh_type(LE) < object::elf::SHT_LOOS);
    let parts = plain.filter_map(|section| section.file_range(LE)).chain(tables);
    match parts.map(|(start, size)| start.saturating_add(size)).max().unwrap_or_default() {
        size if size > MAX_SIZE => Err(Error::TooLarge(size)),
        size => Ok(size),
    }
}

fn text_size(source: &mut impl Source, address: u64) -> Result<u64> {
    let (mut size, mut block) = (0, PAGE_SIZE);
    while size <= MAX_SIZE {
        let start = address.saturating_add(size);
        match read(source, start, block - start % block) {
            Ok(bytes) => match bytes.iter().position(|&byte| byte == 0) {
                Some(end) => return Ok(size + end as u64),
                None => size += bytes.len() as u64,
            },
            // A source that is not a process can end anywhere.
            Err(_) if block > 1 => block /= 2,
            Err(error) => return Err(error),
        }
    }
    Err(Error::TooLarge(size))
}
