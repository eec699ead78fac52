//! The debuggers' interface for just-in-time compilers, played by the stub with nothing of it in the process.
//!
//! The client finds two symbols in the replacement vDSO. It reads a list of object files from one, and plants a
//! breakpoint on the other, where a thread seems to stop whenever the list grows.

use std::collections::VecDeque;

use gpu_target::Gpu;

use super::addresses::{ANCHOR, ANCHOR_SIZE, DESCRIPTOR, OBJECT_OFFSET, OBJECT_STRIDE, VDSO, entry_address};
use super::vdso::Vdso;
use crate::host::arch;

const VERSION: u64 = 1;
pub const REGISTER: u32 = 1;

#[derive(Debug, Default, Clone)]
pub(super) struct JitList {
    /// How many of the shadows are on the list.
    published: usize,
    /// The client has its breakpoint on the anchor.
    is_watched: bool,
    /// Changes to the program's own list, for a client that follows only ours: the action, and the entry's address.
    to_relay: VecDeque<(u32, u64)>,
    being_relayed: Option<(u32, u64)>,
}

impl JitList {
    pub fn set_watched(&mut self, is_watched: bool) {
        self.is_watched = is_watched;
    }

    /// Puts every shadow on the list at once, for a client that has yet to read it.
    pub fn publish_all(&mut self, gpu: &Gpu) {
        self.published = gpu.shadows().len();
    }

    /// Whether the client would take in a new shadow if a thread stopped at the anchor.
    pub fn has_unpublished(&self, gpu: &Gpu) -> bool {
        self.is_watched && (self.published < gpu.shadows().len() || !self.to_relay.is_empty())
    }

    pub fn publish_next(&mut self) {
        self.being_relayed = self.to_relay.pop_front();
        self.published += usize::from(self.being_relayed.is_none());
    }

    pub fn relay(&mut self, action: u32, entry: u64) {
        self.to_relay.push_back((action, entry));
    }

    /// Reads up to `length` bytes of the list, of a shadow or of the replacement vDSO.
    pub fn read(&self, address: u64, length: usize, gpu: &Gpu, vdso: Option<&Vdso>) -> Option<Vec<u8>> {
        let entry = |index: Option<usize>| index.filter(|&index| index < self.published).map_or(0, entry_address);
        let words = |words: &[u64]| words.iter().flat_map(|word| word.to_le_bytes()).collect::<Vec<u8>>();
        let part = |start: u64, bytes: &[u8]| {
            let rest = bytes.get(address.checked_sub(start)? as usize..).filter(|rest| !rest.is_empty())?;
            Some(rest[..length.min(rest.len())].to_vec())
        };
        if address < entry_address(0) {
            let (action, changed) = self.being_relayed.unwrap_or((REGISTER, entry(self.published.checked_sub(1))));
            let descriptor = words(&[u64::from(action) << 32 | VERSION, changed, entry(Some(0))]);
            return part(ANCHOR, &arch::NO_OPERATION.repeat(ANCHOR_SIZE as usize / arch::NO_OPERATION.len()))
                .or_else(|| part(DESCRIPTOR, &descriptor))
                .or_else(|| part(VDSO, vdso?.image()));
        }
        let index = ((address - entry_address(0)) / OBJECT_STRIDE) as usize;
        let (start, object) = (entry_address(index), gpu.shadows().nth(index)?);
        let links = [entry(Some(index + 1)), entry(index.checked_sub(1)), start + OBJECT_OFFSET, object.len() as u64];
        part(start, &words(&links)).or_else(|| part(start + OBJECT_OFFSET, object))
    }
}
