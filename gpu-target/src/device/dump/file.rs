//! The bytes of a core dump, which can be as large as the GPU's memory.

use std::fs::File;
use std::io;
use std::ops::{Deref, Range};

use bytes::Bytes;

pub(super) enum Contents {
    /// Parts of these can be handed out without a copy.
    Shared(Bytes),
    /// A caller's own buffer, which may be tied to this thread and so cannot become [`Bytes`].
    Foreign(Box<dyn Deref<Target = [u8]>>),
}

impl Contents {
    pub fn open(file: &File) -> io::Result<Self> {
        map(file).map(|mapping| Self::Shared(Bytes::from_owner(mapping)))
    }

    pub fn share(&self, range: Range<usize>) -> Bytes {
        match self {
            Self::Shared(bytes) => bytes.slice(range),
            Self::Foreign(bytes) => Bytes::copy_from_slice(&bytes[range]),
        }
    }
}

impl Deref for Contents {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match self {
            Self::Shared(bytes) => bytes,
            Self::Foreign(bytes) => bytes,
        }
    }
}

#[allow(unsafe_code)]
fn map(file: &File) -> io::Result<memmap2::Mmap> {
    // SAFETY: the mapping is only read, and every offset into it is checked. Reading it after another process has
    // shortened the dump raises SIGBUS, so a caller that keeps it open asks `InputFile::ensure_unchanged` first.
    unsafe { memmap2::Mmap::map(file) }
}
