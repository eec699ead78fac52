//! The file: a signature, a version, and a gzip stream of entries. `docs/recording.md` describes it.
//!
//! Released files must open for ever. So nothing here uses a type from elsewhere, and a change to an entry, or to their
//! order, needs a new version.

use std::io::{self, BufReader, BufWriter, Read, Write};
use std::path::{Path, PathBuf};

use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use crate::error::{Error, Result};
use crate::input_file::InputFile;
use crate::output_file::{OutputFile, Readers};

const SIGNATURE: &[u8; 12] = b"warpstub-rec";
const VERSION: u32 = 1;
/// An excerpt has two more kinds of entry. A whole block is still written in the first version, for older readers.
const EXCERPT_VERSION: u32 = 2;
const COVERAGE_TAG: u8 = 11;
const GAP_TAG: u8 = 12;
/// This many bytes of an entry are enough for [`longest_entry`].
const ENTRY_START: u64 = 32;

/// Whose copy of which memory. A number is that of a warp; for shared and parameter memory, its block's first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[allow(missing_docs)]
pub enum Area {
    Global,
    Shared(u32),
    Parameter(u32),
    Local { warp: u32, lane: u32 },
}

/// Devices and warps are numbered in the order of their entries. Addresses are the GPU's real ones.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[allow(missing_docs)]
pub enum Entry {
    Device {
        name: String,
        architecture: String,
        sms: u32,
        warps_per_sm: u32,
    },
    /// A cubin as it was compiled and as it is relocated, and the address of each of its code sections that is loaded, by index.
    Module {
        device: u32,
        image: ByteBuf,
        relocated: ByteBuf,
        sections: Vec<(u32, u64)>,
    },
    Source {
        path: String,
        text: String,
    },
    /// A launch. Its `apertures` are those of shared and local memory. Each bank is a number, a start and an end.
    Launch {
        device: u32,
        grid: u64,
        entry: u64,
        grid_dim: [u32; 3],
        block_dim: [u32; 3],
        cluster_dim: [u32; 3],
        apertures: Option<[u64; 2]>,
        dynamic_shared: Option<u32>,
        banks: Vec<(u32, u64, u64)>,
    },
    Warp {
        device: u32,
        grid: u64,
        block: [u32; 3],
        rank: u32,
        sm: u32,
        slot: u32,
        shared_size: u32,
    },
    /// What follows is the state after one more round, in which each warp has executed at most one instruction.
    Round,
    /// A warp has moved. It has one PC, or one for each lane. With no valid lane it has exited.
    Status {
        warp: u32,
        valid: u32,
        active: u32,
        pcs: Vec<u64>,
        exception: Option<(u32, Option<u64>)>,
    },
    Callers {
        warp: u32,
        lane: u32,
        addresses: Vec<u64>,
    },
    /// The banks are R, P, UR and UP, from 0. There is a little-endian word for each lane, or one for them all.
    Register {
        warp: u32,
        bank: u8,
        index: u32,
        words: ByteBuf,
    },
    /// Whole words. With `is_initial` they have been there since the start.
    Memory {
        area: Area,
        address: u64,
        bytes: ByteBuf,
        is_initial: bool,
    },
    End,
}

/// What an excerpt holds of its block.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Coverage {
    /// The number in its block of the one warp that was recorded.
    pub warp: Option<u32>,
    /// The lines that were stepped, in words.
    pub lines: Option<String>,
}

/// An entry of any version.
pub(super) enum Item {
    Entry(Entry),
    Coverage(Coverage),
    /// It takes the place of [`Entry::Round`] where warps have executed any number of instructions unseen.
    Gap,
}

/// The most bytes that an entry can have if it starts with these. Only a cubin or a source file is ever large.
fn longest_entry(start: &[u8]) -> u64 {
    // These are positions among the variants of `Entry`.
    const MODULE: u8 = 1;
    const SOURCE: u8 = 2;
    // A module's device and the length of its cubin come before the cubin.
    let holds_cubin =
        |fields| postcard::take_from_bytes::<(u32, u64)>(fields).is_ok_and(|(_, rest)| rest.starts_with(b"\x7fELF"));
    match start {
        [MODULE, fields @ ..] if holds_cubin(fields) => 1 << 30,
        [SOURCE, ..] => 16 << 20,
        _ => 1 << 20,
    }
}

/// Makes a file, which gets its name only when it is whole.
pub struct Writer {
    stream: BufWriter<GzEncoder<OutputFile>>,
    path: PathBuf,
}

fn write_failure(path: &Path, error: impl std::fmt::Display) -> Error {
    Error::Dump(format!("cannot write {}: {error}", path.display()))
}

impl Writer {
    /// Fails at once if the file cannot be written.
    pub fn create(path: &Path) -> Result<Self> {
        Self::with_version(path, VERSION)
    }

    /// As [`Self::create`], for a recording of a part of a block's work.
    pub(crate) fn create_excerpt(path: &Path, coverage: Coverage) -> Result<Self> {
        let mut writer = Self::with_version(path, EXCERPT_VERSION)?;
        writer.encode(&(COVERAGE_TAG, coverage)).map(|()| writer)
    }

    fn with_version(path: &Path, version: u32) -> Result<Self> {
        let create = || {
            let path = std::path::absolute(path)?;
            let mut file = OutputFile::create(&path, Readers::Owner)?;
            file.write_all(&[SIGNATURE.as_slice(), &version.to_le_bytes()].concat())?;
            io::Result::Ok(Self { stream: BufWriter::new(GzEncoder::new(file, Compression::new(3))), path })
        };
        create().map_err(|error| write_failure(path, error))
    }

    /// Appends an entry.
    pub fn add(&mut self, entry: &Entry) -> Result<()> {
        self.encode(entry)
    }

    /// Begins a round of an excerpt in which warps have moved unseen.
    pub(crate) fn add_gap(&mut self) -> Result<()> {
        self.encode(&GAP_TAG)
    }

    fn encode(&mut self, entry: &impl Serialize) -> Result<()> {
        let bytes = postcard::to_stdvec(entry).map_err(|error| write_failure(&self.path, error))?;
        if bytes.len() as u64 > longest_entry(&bytes) {
            return Err(write_failure(&self.path, "an entry is too long"));
        }
        let length = (bytes.len() as u32).to_le_bytes();
        let written = self.stream.write_all(&length).and_then(|()| self.stream.write_all(&bytes));
        written.map_err(|error| write_failure(&self.path, error))
    }

    /// Ends the file and gives it its name. Returns its size.
    pub fn finish(mut self) -> Result<u64> {
        self.add(&Entry::End)?;
        let finish = || self.stream.into_inner()?.finish()?.finish();
        finish().map_err(|error| write_failure(&self.path, error))
    }
}

/// Whether the file starts as a recording does.
pub fn is_recording(path: &Path) -> bool {
    InputFile::open(path).is_ok_and(|file| holds_recording(&file))
}

/// As [`is_recording`], for a file that is open already. A pipe can be opened only once.
pub fn holds_recording(file: &InputFile) -> bool {
    file.starts_with(SIGNATURE)
}

pub(super) fn damaged(cause: impl std::fmt::Display) -> Error {
    Error::Dump(format!("the recording is damaged ({cause}); copy it again"))
}

/// Passes each entry to `take`. The checksum is tested last, so nothing may be used unless this succeeds.
pub(super) fn read(mut file: impl Read, mut take: impl FnMut(Item) -> Result<()>) -> Result<()> {
    let (mut signature, mut word) = ([0; SIGNATURE.len()], [0; 4]);
    if file.read_exact(&mut signature).and_then(|()| file.read_exact(&mut word)).is_err() || signature != *SIGNATURE {
        return Err(Error::Dump("not a recording; `warpstub record` makes one, and --core opens a core dump".into()));
    }
    let version = u32::from_le_bytes(word);
    if !(VERSION..=EXCERPT_VERSION).contains(&version) {
        return Err(Error::Dump(format!(
            "the recording has version {version}, and this warpstub reads only {VERSION} and {EXCERPT_VERSION}; open it with the one that wrote it"
        )));
    }
    let failure = |error: io::Error| {
        if error.kind() == io::ErrorKind::UnexpectedEof { damaged("it ends too early") } else { damaged(error) }
    };
    let (mut stream, mut bytes) = (BufReader::with_capacity(1 << 16, GzDecoder::new(file)), Vec::new());
    loop {
        stream.read_exact(&mut word).map_err(failure)?;
        let length = u64::from(u32::from_le_bytes(word));
        // A small file can unpack to gigabytes, so an entry's start must justify its length before the rest is read.
        bytes.clear();
        (&mut stream).take(length.min(ENTRY_START)).read_to_end(&mut bytes).map_err(failure)?;
        if length > longest_entry(&bytes) {
            return Err(damaged("an entry is too long"));
        }
        (&mut stream).take(length.saturating_sub(ENTRY_START)).read_to_end(&mut bytes).map_err(failure)?;
        let item = match (version, bytes.as_slice()) {
            (EXCERPT_VERSION, [COVERAGE_TAG, fields @ ..]) => postcard::from_bytes(fields).map(Item::Coverage),
            (EXCERPT_VERSION, [GAP_TAG]) => Ok(Item::Gap),
            _ => postcard::from_bytes(&bytes).map(Item::Entry),
        };
        match item.map_err(|_| damaged("an entry is malformed"))? {
            Item::Entry(Entry::End) => return stream.read(&mut word).map(drop).map_err(failure),
            item => take(item)?,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_that_claims_a_gigabyte_is_refused_before_it_is_unpacked() {
        for kind in 0..=10 {
            let mut packer =
                GzEncoder::new([SIGNATURE.as_slice(), &VERSION.to_le_bytes()].concat(), Compression::none());
            packer.write_all(&[(1000u32 << 20).to_le_bytes().as_slice(), &[kind], &vec![0; 1 << 20]].concat()).unwrap();
            let file = packer.finish().unwrap();
            let mut unread = file.as_slice();
            assert_eq!(read(&mut unread, |_| Ok(())), Err(damaged("an entry is too long")));
            assert!(file.len() - unread.len() < 1 << 18);
        }
    }

    #[test]
    fn cubins_and_source_files_may_be_large() {
        let image = ByteBuf::from([b"\x7fELF".as_slice(), &vec![0; 2 << 20]].concat());
        let module = Entry::Module { device: 0, image, relocated: ByteBuf::new(), sections: Vec::new() };
        for entry in [module, Entry::Source { path: "large.cu".into(), text: " ".repeat(2 << 20) }] {
            let bytes = postcard::to_stdvec(&entry).unwrap();
            assert!(bytes.len() as u64 <= longest_entry(&bytes[..ENTRY_START as usize]));
        }
    }
}
