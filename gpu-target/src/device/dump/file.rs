//! The bytes of a core dump, which can be as large as the GPU's memory.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::ops::{Deref, Range};
use std::path::Path;

use bytes::Bytes;

pub(super) enum Contents {
    /// Parts of these can be handed out without a copy.
    Shared(Bytes),
    /// A caller's own buffer, which may be tied to this thread and so cannot become [`Bytes`].
    Foreign(Box<dyn Deref<Target = [u8]>>),
}

impl Contents {
    pub fn open(path: &Path) -> io::Result<Self> {
        map(path).map(|mapping| Self::Shared(Bytes::from_owner(mapping)))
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
fn map(path: &Path) -> io::Result<memmap2::Mmap> {
    let mut file = File::open(path)?;
    let mut magic = [0; 2];
    if file.read(&mut magic)? == 2 && magic == [0x1f, 0x8b] {
        file.rewind()?;
        let (mut unpacked, mut packed) = (tempfile::tempfile()?, flate2::read::MultiGzDecoder::new(file));
        const STRIDE: u64 = 1 << 29;
        while io::copy(&mut (&mut packed).take(STRIDE), &mut unpacked)? == STRIDE {
            let (done, size) = (packed.get_mut().stream_position()?, packed.get_ref().metadata()?.len());
            tracing::warn!("unpacking {}: {}%", path.display(), 100 * done / size.max(1));
        }
        file = unpacked;
    }
    // SAFETY: the mapping is only read, and every offset into it is checked. As with any mapped file, another
    // process that shortens the dump meanwhile ends this one with SIGBUS; no debugged program depends on it then.
    unsafe { memmap2::Mmap::map(&file) }
}
