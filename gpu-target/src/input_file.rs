//! Opening a dump or a recording as people have it: plain, packed, or in a pipe.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use crate::error::{Error, Result};

/// This many bytes tell the formats apart.
const HEAD: u64 = 16;
/// The starts of a core dump and of a recording.
const KNOWN_STARTS: [&[u8]; 2] = [b"\x7fELF", b"warpstub"];
const BETWEEN_PROGRESS_LINES: u64 = 1 << 29;
/// `zstd --long=31` needs a window of this many bits.
const LARGEST_ZSTD_WINDOW: u32 = 31;

/// A file's unpacked contents, which can be read at any place and more than once.
#[derive(Debug)]
pub struct InputFile {
    path: PathBuf,
    file: File,
    at_opening: (u64, SystemTime),
}

impl InputFile {
    /// What is packed by gzip, xz or zstd, or comes through a pipe, goes into a temporary file first.
    pub fn open(path: &Path) -> Result<Self> {
        let open = || {
            let file = unpacked(path)?;
            io::Result::Ok(Self { path: path.into(), at_opening: size_and_time(&file)?, file })
        };
        open().map_err(|error| Error::Dump(format!("cannot read {}: {error}", path.display())))
    }

    /// The name that the user gave.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// All its contents. A file of more than `limit` bytes is refused.
    pub fn read_all(&self, limit: u64) -> Result<Vec<u8>> {
        let failure = |reason| Error::Dump(format!("cannot read {}: {reason}", self.path.display()));
        let size = Some(self.at_opening.0).filter(|&size| size <= limit);
        let mut bytes = vec![0; size.ok_or_else(|| failure(format!("it has more than {} GiB", limit >> 30)))? as usize];
        self.file.read_exact_at(&mut bytes, 0).map(|()| bytes).map_err(|error| failure(error.to_string()))
    }

    pub(crate) fn file(&self) -> &File {
        &self.file
    }

    pub(crate) fn starts_with(&self, signature: &[u8]) -> bool {
        let mut start = vec![0; signature.len()];
        self.file.read_exact_at(&mut start, 0).is_ok() && start == signature
    }

    /// Fails once the file has been written to. What has been read since then cannot be trusted.
    pub fn ensure_unchanged(&self) -> Result<()> {
        if size_and_time(&self.file).is_ok_and(|now| now == self.at_opening) {
            return Ok(());
        }
        Err(Error::Dump(format!("{} was cut short or changed while it was open; open it again", self.path.display())))
    }
}

fn size_and_time(file: &File) -> io::Result<(u64, SystemTime)> {
    let found = file.metadata()?;
    Ok((found.len(), found.modified()?))
}

fn head_of(stream: impl Read) -> io::Result<Vec<u8>> {
    let mut head = Vec::new();
    stream.take(HEAD).read_to_end(&mut head)?;
    Ok(head)
}

fn unpacked(path: &Path) -> io::Result<File> {
    let mut file = File::open(path)?;
    let head = head_of(&file)?;
    let whole = BufReader::with_capacity(1 << 16, head.as_slice().chain(file.try_clone()?));
    match head.as_slice() {
        [0x1f, 0x8b, ..] => temporary_copy(flate2::bufread::MultiGzDecoder::new(whole), path),
        [0xfd, b'7', b'z', b'X', b'Z', ..] => temporary_copy(lzma_rust2::XzReader::new(whole, true), path),
        // pzstd starts with a frame that is to be skipped.
        [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => {
            let mut decoder = zstd::Decoder::with_buffer(whole)?;
            decoder.window_log_max(LARGEST_ZSTD_WINDOW)?;
            temporary_copy(decoder, path)
        }
        _ if file.metadata()?.is_file() => file.rewind().map(|()| file),
        _ => temporary_copy(whole, path),
    }
}

fn temporary_copy(mut stream: impl Read, path: &Path) -> io::Result<File> {
    let no_room =
        |error| io::Error::other(format!("it cannot be unpacked ({error}); set TMPDIR to a folder with room"));
    let explain = |error: io::Error| match error.kind() {
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded | io::ErrorKind::FileTooLarge => no_room(error),
        _ => io::Error::other(format!("it is truncated or damaged ({error}); copy it again")),
    };
    let mut copy = tempfile::tempfile().map_err(no_room)?;
    let head = head_of(&mut stream).map_err(explain)?;
    // Anything else is refused for its start, and may have no end.
    let length = if KNOWN_STARTS.iter().any(|start| head.starts_with(start)) { u64::MAX } else { 0 };
    let mut whole = head.as_slice().chain(stream.take(length));
    while io::copy(&mut (&mut whole).take(BETWEEN_PROGRESS_LINES), &mut copy).map_err(explain)?
        == BETWEEN_PROGRESS_LINES
    {
        tracing::warn!("unpacking {}: {} MB so far", path.display(), copy.stream_position()? / 1_000_000);
    }
    copy.rewind().map(|()| copy)
}
