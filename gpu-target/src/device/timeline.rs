//! The interface of a source whose state can be read at any moment of its past.

use std::ops::Range;

use cuda_code::ids::{Bank, WARP_SIZE};

use super::types::{Slot, Space, Warp};

/// Time is counted in rounds. In each round, every warp executes at most one instruction, unless it follows a gap.
///
/// A search returns the nearest round on the far side of a change, in the direction that is asked for.
pub(crate) trait Timeline {
    /// Whether there is more than one moment. A report's small dump has only one.
    fn has_steps(&self) -> bool;
    /// What it holds of its block, in words, if it is an excerpt.
    fn coverage(&self) -> Option<String>;
    /// Whether warps have moved unseen between the round before and this one.
    fn follows_gap(&self, round: u32) -> bool;
    /// The round that reads are answered from.
    fn now(&self) -> u32;
    /// Answers reads from `round` from now on.
    fn seek(&mut self, round: u32);
    /// The slots of all the warps, whether or not they are alive now.
    fn slots(&self) -> Vec<Slot>;
    /// The last round in which the warp in slot `only` lives, or with no slot any warp.
    fn last_round(&self, only: Option<Slot>) -> u32;
    /// The value that one register of a warp has now, in each lane.
    fn register(&self, slot: Slot, bank: Bank, index: u32) -> Option<[u32; WARP_SIZE as usize]>;
    /// Searches for a move of the warp that `matters`, which is given the warp's states before and after.
    fn find_move(
        &self,
        slot: Slot,
        from: u32,
        is_backward: bool,
        matters: &dyn Fn(&Warp, &Warp) -> bool,
    ) -> Option<u32>;
    /// Searches from now for a write that changes those addresses.
    fn find_write(&self, space: Space, addresses: Range<u64>, is_backward: bool) -> Option<u32>;
    /// Searches from now for a change to one of those registers of a lane.
    fn find_register_change(&self, slot: Slot, lane: u32, registers: &[(Bank, u32)], is_backward: bool) -> Option<u32>;
}
