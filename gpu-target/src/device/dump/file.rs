//! The bytes of a core dump, which can be as large as the GPU's memory.

use std::fs::File;
use std::ops::{Deref, Range};
use std::os::unix::fs::FileExt;

use crate::error::{Error, Result};

pub(super) enum Contents {
    /// A file is not mapped, because touching a mapping after the file has been cut short would end the process.
    File(File),
    Memory(Box<dyn Deref<Target = [u8]>>),
}

impl Contents {
    /// The range must have been inside the dump when that was opened.
    pub fn read(&self, range: Range<usize>) -> Result<Vec<u8>> {
        let file = match self {
            Self::File(file) => file,
            Self::Memory(bytes) => return Ok(bytes[range].to_vec()),
        };
        let mut bytes = Vec::new();
        // A sparse file can claim any size.
        bytes.try_reserve_exact(range.len()).map_err(|_| Error::Dump("a part of the core dump is too large".into()))?;
        bytes.resize(range.len(), 0);
        file.read_exact_at(&mut bytes, range.start as u64).map_err(|error| {
            Error::Dump(format!("the core dump was cut short or became unreadable ({error}); open it again"))
        })?;
        Ok(bytes)
    }
}
