//! The structure of a core dump. It is a tree of tables, in which each section names its parent table and a row of it.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use cuda_code::cubin::EM_CUDA;
use object::elf::{ET_CORE, FileHeader64, SHT_LOUSER, SHT_NOBITS};
use object::read::elf::{FileHeader, SectionHeader};
use object::{LittleEndian as LE, ReadCache, ReadRef};

use super::file::Contents;
use crate::device::record::Record;
use crate::error::{Error, Result};

/// Section types, counted from `SHT_LOUSER`.
pub(super) mod kind {
    pub const MANAGED: u32 = 1;
    pub const GLOBAL: u32 = 2;
    pub const LOCAL: u32 = 3;
    pub const SHARED: u32 = 4;
    pub const REGISTERS: u32 = 5;
    pub const IMAGE: u32 = 6;
    pub const RELOCATED_IMAGE: u32 = 7;
    pub const BACKTRACE: u32 = 8;
    pub const DEVICES: u32 = 9;
    pub const CONTEXTS: u32 = 10;
    pub const SMS: u32 = 11;
    pub const GRIDS: u32 = 12;
    pub const BLOCKS: u32 = 13;
    pub const WARPS: u32 = 14;
    pub const LANES: u32 = 15;
    pub const MODULES: u32 = 16;
    pub const PREDICATES: u32 = 17;
    pub const PARAMETERS: u32 = 18;
    pub const UNIFORM_REGISTERS: u32 = 19;
    pub const UNIFORM_PREDICATES: u32 = 20;
    pub const CONSTANT_BANKS: u32 = 21;
    pub const METADATA: u32 = 22;
}

const SMALLEST_ROW: usize = 4;
/// The strings that are read are the names of devices.
const LONGEST_STRING: usize = 1024;

/// A row of a table: the section's index and the row's.
pub(super) type Row = (u32, u32);

/// The parent of the device table and of global memory.
pub(super) const ROOT: Row = (0, 0);

#[derive(Debug, Clone)]
pub(super) struct Section {
    index: u32,
    pub address: u64,
    is_managed: bool,
    row_size: usize,
    bytes: Range<usize>,
}

impl Section {
    pub fn size(&self) -> usize {
        self.bytes.len()
    }
}

pub(super) struct Table {
    index: u32,
    row_size: usize,
    bytes: Vec<u8>,
}

impl Table {
    pub fn rows(&self) -> impl Iterator<Item = (Row, Record<'_>)> {
        self.bytes.chunks_exact(self.row_size).zip(0..).map(|(bytes, row)| ((self.index, row), Record(bytes)))
    }
}

/// The sections by parent and kind, those of global memory by address, and the place of the strings.
type Sections = (HashMap<(Row, u32), Section>, BTreeMap<u64, Section>, Range<usize>);

pub(super) struct Tree {
    file: Contents,
    children: HashMap<(Row, u32), Section>,
    global: BTreeMap<u64, Section>,
    strings: Range<usize>,
}

pub(super) fn damaged() -> Error {
    Error::Dump("the core dump is truncated or damaged; copy it again, or check the disk that it was written to".into())
}

impl Tree {
    pub fn parse(file: Contents) -> Result<Self> {
        let (children, global, strings) = match &file {
            Contents::File(file) => Self::sections_in(&ReadCache::new(file)),
            Contents::Memory(bytes) => Self::sections_in(&bytes[..]),
        }?;
        Ok(Self { file, children, global, strings })
    }

    fn sections_in<'a>(data: impl ReadRef<'a>) -> Result<Sections> {
        let size = data.len().map_err(|()| damaged())? as usize;
        let header = FileHeader64::<LE>::parse(data).ok();
        let Some(header) = header.filter(|header| header.e_machine(LE) == EM_CUDA && header.e_type(LE) == ET_CORE)
        else {
            let remedy = match header {
                Some(header) if header.e_type(LE) == ET_CORE => "this is a host core file, which gdb opens by itself",
                _ if size == 0 => "it is empty, so check what was to write it",
                _ => "run the program with CUDA_ENABLE_COREDUMP_ON_EXCEPTION=1 to get one",
            };
            return Err(Error::Dump(format!("not an NVIDIA GPU core dump; {remedy}")));
        };
        let table = header.sections(LE, data).map_err(|_| damaged())?;
        let (mut children, mut global, mut strings) = (HashMap::new(), BTreeMap::new(), 0..0);
        for (index, header) in table.enumerate().skip(1).filter(|(_, header)| header.sh_type(LE) != SHT_NOBITS) {
            let start = header.sh_offset(LE) as usize;
            let end = start.checked_add(header.sh_size(LE) as usize).filter(|&end| end <= size);
            let section = Section {
                index: index.0 as u32,
                address: header.sh_addr(LE),
                is_managed: header.sh_type(LE) == SHT_LOUSER + kind::MANAGED,
                row_size: header.sh_entsize(LE) as usize,
                bytes: start..end.ok_or_else(damaged)?,
            };
            match header.sh_type(LE).checked_sub(SHT_LOUSER) {
                Some(kind::GLOBAL | kind::MANAGED) => drop(global.insert(section.address, section)),
                Some(kind) => {
                    // A lane can have two local sections. The first is its stack.
                    children.entry(((header.sh_link(LE), header.sh_info(LE)), kind)).or_insert(section);
                }
                None if table.section_name(LE, header) == Ok(b".strtab") => strings = section.bytes,
                None => {}
            }
        }
        Ok((children, global, strings))
    }

    /// A section's contents, read afresh.
    pub fn bytes(&self, section: &Section) -> Result<Vec<u8>> {
        self.file.read(section.bytes.clone())
    }

    /// Some bytes of a section, if it has them all.
    pub fn part(&self, section: &Section, offset: u64, length: usize) -> Result<Option<Vec<u8>>> {
        let start = section.bytes.start.saturating_add(offset as usize);
        let end = start.checked_add(length).filter(|&end| end <= section.bytes.end);
        end.map(|end| self.file.read(start..end)).transpose()
    }

    /// The text at an offset in the table of strings.
    pub fn string(&self, offset: u64) -> Result<String> {
        let start = self.strings.start.saturating_add(offset as usize).min(self.strings.end);
        Ok(Record(&self.file.read(start..self.strings.end.min(start + LONGEST_STRING))?).text(0))
    }

    /// The address of each section of global memory. Managed memory is not among them.
    pub fn global_addresses(&self) -> impl Iterator<Item = u64> {
        self.global.values().filter(|section| !section.is_managed).map(|section| section.address)
    }

    pub fn read_global(&self, address: u64, length: usize) -> Result<Option<Vec<u8>>> {
        let rest_from = |address: u64| {
            let (start, section) = self.global.range(..=address).next_back()?;
            Some(section.bytes.start.checked_add((address - start) as usize)?..section.bytes.end)
        };
        // An allocation can span several sections.
        let mut data = Vec::new();
        while data.len() < length {
            let rest = address.checked_add(data.len() as u64).and_then(rest_from).filter(|rest| !rest.is_empty());
            let Some(rest) = rest else { return Ok(None) };
            data.extend(self.file.read(rest.start..rest.start + rest.len().min(length - data.len()))?);
        }
        Ok(Some(data))
    }

    pub fn child(&self, parent: Row, kind: u32) -> Option<&Section> {
        self.children.get(&(parent, kind))
    }

    /// A table that the dump lacks has no rows.
    pub fn table(&self, parent: Row, kind: u32) -> Result<Table> {
        match self.child(parent, kind).filter(|section| section.row_size >= SMALLEST_ROW) {
            Some(found) => Ok(Table { index: found.index, row_size: found.row_size, bytes: self.bytes(found)? }),
            None => Ok(Table { index: 0, row_size: SMALLEST_ROW, bytes: Vec::new() }),
        }
    }
}
