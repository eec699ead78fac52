//! The memory of a block while its warps' steps are computed.
//!
//! The GPU will run the warps in an order of its own. So no warp may use a word that another has written, or write one that
//! another has used.

use std::collections::{HashMap, HashSet};

use cuda_code::sass::Region;

use crate::device::types::Warp;
use crate::inspect::memory::read_what_there_is;
use crate::state::faults::LaneAccess;
use crate::state::machine::Machine;
use crate::view::window::LINE;

/// Each lane has its own local memory, so less of that is read at once.
pub(crate) const LOCAL_LINE: u64 = 16;

/// A word of memory after a store. The address is a multiple of four.
#[derive(Debug, Clone, Copy)]
pub(crate) struct StoredWord {
    pub place: LaneAccess,
    pub bytes: [u8; 4],
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
enum Owner {
    Device,
    Block,
    Thread { rank: u32, lane: u32 },
}

#[derive(Debug)]
struct Word {
    bytes: [u8; 4],
    /// A bit for each warp that has used it.
    users: u32,
    is_written: bool,
}

/// What one instruction has done to memory.
#[derive(Debug, Default, Clone)]
pub(crate) struct MemoryUse {
    /// The words that its warp had not used before.
    pub first_uses: Vec<LaneAccess>,
    /// The stores in the order of the lanes, so the last to a word has its value.
    pub stores: Vec<StoredWord>,
}

#[derive(Debug, Default)]
pub(super) struct BlockMemory {
    words: HashMap<(Owner, u64), Word>,
    lines: HashSet<(Owner, u64)>,
}

impl BlockMemory {
    /// Returns `None` for memory that cannot be read, and for a word that the warp may not use in that way.
    fn claim(&mut self, machine: &mut Machine, warp: &Warp, place: LaneAccess, writes: bool) -> Option<&mut Word> {
        let (owner, unit) = match place.region {
            Region::Global => (Owner::Device, LINE),
            Region::Shared => (Owner::Block, LINE),
            Region::Local => (Owner::Thread { rank: warp.id.rank, lane: place.lane }, LOCAL_LINE),
            Region::Generic => return None,
        };
        let start = place.address / unit * unit;
        if self.lines.insert((owner, start)) {
            let line = read_what_there_is(machine, place.space(warp), start, unit as usize).ok()?;
            let word =
                |(index, &bytes): (u64, _)| ((owner, start + 4 * index), Word { bytes, users: 0, is_written: false });
            self.words.extend((0..).zip(line.as_chunks().0).map(word));
        }
        let word = self.words.get_mut(&(owner, place.address))?;
        let has_other_users = word.users & !(1 << warp.id.rank) != 0;
        (!(has_other_users && (writes || word.is_written))).then_some(word)
    }

    /// Calls `visit` with each word of an aligned access, and its offset in the access.
    fn visit(
        &mut self,
        (machine, warp): (&mut Machine, &Warp),
        (access, size, writes): (LaneAccess, usize, bool),
        first_uses: &mut Vec<LaneAccess>,
        mut visit: impl FnMut(LaneAccess, &mut [u8; 4], usize),
    ) -> Option<()> {
        for offset in (0..size).step_by(4) {
            let place = LaneAccess { address: access.address / 4 * 4 + offset as u64, ..access };
            let (word, own) = (self.claim(machine, warp, place, writes)?, 1 << warp.id.rank);
            first_uses.extend((word.users & own == 0).then_some(place));
            (word.users, word.is_written) = (word.users | own, word.is_written || writes);
            visit(place, &mut word.bytes, offset);
        }
        Some(())
    }

    pub fn load(
        &mut self,
        by: (&mut Machine, &Warp),
        access: LaneAccess,
        bytes: &mut [u8],
        uses: &mut MemoryUse,
    ) -> Option<()> {
        let (start, length) = (access.address as usize % 4, bytes.len().min(4));
        self.visit(by, (access, bytes.len(), false), &mut uses.first_uses, |_, word, offset| {
            bytes[offset..][..length].copy_from_slice(&word[start..][..length]);
        })
    }

    pub fn store(
        &mut self,
        by: (&mut Machine, &Warp),
        access: LaneAccess,
        bytes: &[u8],
        uses: &mut MemoryUse,
    ) -> Option<()> {
        let (start, length) = (access.address as usize % 4, bytes.len().min(4));
        self.visit(by, (access, bytes.len(), true), &mut uses.first_uses, |place, word, offset| {
            word[start..][..length].copy_from_slice(&bytes[offset..][..length]);
            uses.stores.push(StoredWord { place, bytes: *word });
        })
    }
}
