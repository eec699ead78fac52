//! The debuggers' interface for just-in-time compilers, played by the stub with nothing of it in the process.
//!
//! The client finds two symbols in the replacement vDSO. It reads a list of object files from one, and plants a
//! breakpoint on the other, where a thread seems to stop whenever the list changes.

use std::collections::{BTreeSet, VecDeque};

use gpu_target::Gpu;

use super::addresses::{ANCHOR, ANCHOR_SIZE, DESCRIPTOR, OBJECT_OFFSET, OBJECT_STRIDE, VDSO, entry_address};
use super::vdso::Vdso;
use crate::host::arch;

const VERSION: u64 = 1;
pub const REGISTER: u32 = 1;
const UNREGISTER: u32 = 2;

/// The last change to the list, which the descriptor names.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
enum Change {
    #[default]
    None,
    Added(usize),
    Removed(usize),
    /// A change to the program's own list, as its action and its entry's address.
    Relayed(u32, u64),
}

#[derive(Debug, Default, Clone)]
pub(super) struct JitList {
    /// The indices of the shadows that are on the list.
    listed: BTreeSet<usize>,
    /// The shadows from this index on have never been on it.
    first_new: usize,
    /// The client has its breakpoint on the anchor.
    is_watched: bool,
    /// Changes to the program's own list, for a client that follows only ours.
    to_relay: VecDeque<Change>,
    last_change: Change,
}

impl JitList {
    pub fn set_watched(&mut self, is_watched: bool) {
        self.is_watched = is_watched;
    }

    fn new_shadows(&self, gpu: &Gpu) -> impl Iterator<Item = usize> {
        (self.first_new..gpu.shadows().len()).filter(|&index| gpu.shadow(index).is_some())
    }

    /// Puts every shadow on the list at once, for a client that has yet to read it.
    pub fn publish_all(&mut self, gpu: &Gpu) {
        let new: Vec<usize> = self.new_shadows(gpu).collect();
        self.last_change = new.last().map_or(Change::None, |&index| Change::Added(index));
        self.listed.extend(new);
        self.first_new = gpu.shadows().len();
    }

    fn next_change(&self, gpu: &Gpu) -> Option<Change> {
        let removal = || gpu.retired_shadows().find(|index| self.listed.contains(index)).map(Change::Removed);
        self.to_relay.front().copied().or_else(|| self.new_shadows(gpu).next().map(Change::Added)).or_else(removal)
    }

    /// Whether the client would take in a change if a thread stopped at the anchor.
    pub fn has_unpublished(&self, gpu: &Gpu) -> bool {
        self.is_watched && self.next_change(gpu).is_some()
    }

    pub fn publish_next(&mut self, gpu: &Gpu) {
        self.last_change = self.next_change(gpu).unwrap_or_default();
        match self.last_change {
            Change::Added(index) => {
                self.listed.insert(index);
                self.first_new = index + 1;
            }
            Change::Removed(index) => drop(self.listed.remove(&index)),
            Change::Relayed(..) => drop(self.to_relay.pop_front()),
            Change::None => {}
        }
    }

    /// Frees the shadows of unloaded code that the client does not know, or has been told to forget.
    pub fn release_retired(&self, gpu: &mut Gpu) {
        // lldb reads the entry of a shadow while it forgets it.
        let is_needed = |index: &usize| self.listed.contains(index) || self.last_change == Change::Removed(*index);
        let unneeded: Vec<usize> = gpu.retired_shadows().filter(|index| !is_needed(index)).collect();
        unneeded.into_iter().for_each(|index| gpu.release_shadow(index));
    }

    pub fn relay(&mut self, action: u32, entry: u64) {
        self.to_relay.push_back(Change::Relayed(action, entry));
    }

    /// Reads up to `length` bytes of the list, of a shadow or of the replacement vDSO.
    pub fn read(&self, address: u64, length: usize, gpu: &Gpu, vdso: Option<&Vdso>) -> Option<Vec<u8>> {
        let entry = |index: Option<&usize>| index.map_or(0, |&index| entry_address(index));
        let words = |words: &[u64]| words.iter().flat_map(|word| word.to_le_bytes()).collect::<Vec<u8>>();
        let part = |start: u64, bytes: &[u8]| {
            let rest = bytes.get(address.checked_sub(start)? as usize..).filter(|rest| !rest.is_empty())?;
            Some(rest[..length.min(rest.len())].to_vec())
        };
        if address < entry_address(0) {
            let (action, changed) = match self.last_change {
                Change::None => (REGISTER, 0),
                Change::Added(index) => (REGISTER, entry_address(index)),
                Change::Removed(index) => (UNREGISTER, entry_address(index)),
                Change::Relayed(action, entry) => (action, entry),
            };
            let descriptor = words(&[u64::from(action) << 32 | VERSION, changed, entry(self.listed.first())]);
            return part(ANCHOR, &arch::NO_OPERATION.repeat(ANCHOR_SIZE as usize / arch::NO_OPERATION.len()))
                .or_else(|| part(DESCRIPTOR, &descriptor))
                .or_else(|| part(VDSO, vdso?.image()));
        }
        let index = ((address - entry_address(0)) / OBJECT_STRIDE) as usize;
        let (start, object) = (entry_address(index), gpu.shadow(index)?);
        let (next, previous) = (self.listed.range(index + 1..).next(), self.listed.range(..index).next_back());
        let links = [entry(next), entry(previous), start + OBJECT_OFFSET, object.len() as u64];
        part(start, &words(&links)).or_else(|| part(start + OBJECT_OFFSET, object))
    }
}
