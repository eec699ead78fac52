//! The debuggers' interface for just-in-time compilers, played by the stub with nothing of it in the process.
//!
//! The client finds two symbols in the replacement vDSO. It reads a list of object files from one, and plants a
//! breakpoint on the other, where a thread seems to stop whenever the list grows.

use std::collections::VecDeque;

use gpu_target::Gpu;

use super::Vdso;
use crate::host::arch;

const BASE: u64 = 0xffff_9000_0000_0000;
pub const END: u64 = BASE + (1 << 44);
/// `__jit_debug_register_code`.
pub const ANCHOR: u64 = BASE;
pub const ANCHOR_SIZE: u64 = 0x100;
/// `__jit_debug_descriptor`.
pub const DESCRIPTOR: u64 = BASE + 0x1000;
/// The helper reads this to tell the stub which thread the user has selected, and to learn of a focus switch.
pub const HELPER_PROBE: u64 = BASE + 0x2000;
/// It reads this one in each thread, to find a decoy.
pub const DECOY_PROBE: u64 = HELPER_PROBE + 4;
pub const VDSO: u64 = BASE + 0x10000;
/// Each object has a range of this size: its list entry, and then its bytes.
const OBJECT_STRIDE: u64 = 1 << 28;
const OBJECT_OFFSET: u64 = 0x1000;

const VERSION: u64 = 1;
pub const REGISTER: u32 = 1;

pub fn owns(address: u64) -> bool {
    (BASE..END).contains(&address)
}

fn entry_address(index: usize) -> u64 {
    BASE + (index as u64 + 1) * OBJECT_STRIDE
}

#[derive(Debug, Default, Clone)]
pub struct Jit {
    /// How many of the shadows are on the list.
    published: usize,
    /// The client has its breakpoint on the anchor.
    pub is_watched: bool,
    /// Changes to the program's own list, for a client that follows only ours: the action, and the entry's address.
    to_relay: VecDeque<(u32, u64)>,
    being_relayed: Option<(u32, u64)>,
}

impl Jit {
    /// For a client that has yet to read the list.
    pub fn publish_all(&mut self, gpu: &Gpu) {
        self.published = gpu.shadows().len();
    }

    /// Whether the client would take in a new shadow if a thread stopped at the anchor.
    pub fn has_news(&self, gpu: &Gpu) -> bool {
        self.is_watched && (self.published < gpu.shadows().len() || !self.to_relay.is_empty())
    }

    pub fn publish_next(&mut self) {
        self.being_relayed = self.to_relay.pop_front();
        self.published += usize::from(self.being_relayed.is_none());
    }

    pub fn relay(&mut self, action: u32, entry: u64) {
        self.to_relay.push_back((action, entry));
    }

    /// Up to `length` bytes at an address that this module [`owns`].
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
            return part(ANCHOR, &[arch::NO_OPERATION; ANCHOR_SIZE as usize])
                .or_else(|| part(DESCRIPTOR, &descriptor))
                .or_else(|| part(VDSO, vdso?.image()));
        }
        let index = ((address - entry_address(0)) / OBJECT_STRIDE) as usize;
        let (start, object) = (entry_address(index), gpu.shadows().nth(index)?);
        let links = [entry(Some(index + 1)), entry(index.checked_sub(1)), start + OBJECT_OFFSET, object.len() as u64];
        part(start, &words(&links)).or_else(|| part(start + OBJECT_OFFSET, object))
    }
}
