//! Ordering a recording's entries, so that memory which is found late holds from the start of its stretch.
//!
//! A *stretch* is the rounds between two gaps. Every write in one is seen, so memory that it has not written has been the
//! same since it began. Nothing is known of that memory before the gap.

use crate::device::recording::format::{Area, Entry, Writer};
use crate::error::Result;

pub(super) struct Stretches {
    file: Writer,
    /// The entries since the last gap, which wait so that memory can still be put before them. The first stretch needs
    /// no such list, since an entry can say that memory has been there from the start.
    held: Option<Vec<Entry>>,
}

impl Stretches {
    pub fn new(file: Writer) -> Self {
        Self { file, held: None }
    }

    pub fn add(&mut self, entry: Entry) -> Result<()> {
        let Some(held) = &mut self.held else { return self.file.add(&entry) };
        held.push(entry);
        Ok(())
    }

    /// Adds memory that has had these bytes since the stretch began.
    pub fn add_unchanged(&mut self, area: Area, address: u64, bytes: Vec<u8>) -> Result<()> {
        self.file.add(&Entry::Memory { area, address, bytes: bytes.into(), is_initial: self.held.is_none() })
    }

    /// Begins another stretch.
    pub fn add_gap(&mut self) -> Result<()> {
        self.release()?;
        self.file.add_gap()
    }

    pub fn finish(mut self) -> Result<u64> {
        self.release()?;
        self.file.finish()
    }

    fn release(&mut self) -> Result<()> {
        self.held.replace(Vec::new()).iter().flatten().try_for_each(|entry| self.file.add(entry))
    }
}
