//! The breakpoints that are on the devices, and the warps that have stopped at them.

use std::collections::BTreeSet;

use cuda_code::ids::DeviceAddress;

use crate::device::types::{Warp, WarpId};

/// A warp that has stopped at a planted breakpoint.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Hit {
    pub warp: WarpId,
    pub place: DeviceAddress,
}

#[derive(Debug, Default)]
pub(crate) struct Planted {
    places: BTreeSet<DeviceAddress>,
    /// The numbers of the breakpoints in kernels whose gates have them, in place of the instructions.
    gates: BTreeSet<u32>,
    /// Whether there has been a hit since this was last asked.
    has_been_hit: bool,
    /// The hits that have not been looked at.
    hits: Vec<Hit>,
    /// The place whose hits have made a stop already.
    reported: Option<DeviceAddress>,
}

impl Planted {
    pub fn places(&self) -> &BTreeSet<DeviceAddress> {
        &self.places
    }

    pub fn gates(&self) -> &BTreeSet<u32> {
        &self.gates
    }

    pub(super) fn set_places(&mut self, places: BTreeSet<DeviceAddress>, gates: BTreeSet<u32>) {
        (self.places, self.gates) = (places, gates);
    }

    pub fn take_has_been_hit(&mut self) -> bool {
        std::mem::take(&mut self.has_been_hit)
    }

    /// Whether a breakpoint is on the instruction that the warp executes next.
    pub fn is_under(&self, warp: &Warp) -> bool {
        self.places.contains(&warp.place())
    }

    /// Call this before adding hits. Once all earlier ones have been looked at, the same place may make a stop again.
    pub(super) fn begin_hits(&mut self) {
        self.reported.take_if(|_| self.hits.is_empty());
    }

    pub fn add_hit(&mut self, hit: Hit) {
        self.hits.push(hit);
        self.has_been_hit = true;
    }

    /// Makes a hit of each of these warps, even if its place has made a stop already.
    pub fn hit_again(&mut self, warps: &[Warp]) {
        let known: BTreeSet<_> = self.hits.iter().map(|hit| (hit.warp, hit.place)).collect();
        let new = warps.iter().filter(|warp| !known.contains(&(warp.id, warp.place())));
        self.hits.extend(new.map(|warp| Hit { warp: warp.id, place: warp.place() }));
        self.reported.take_if(|place| warps.iter().any(|warp| warp.place() == *place));
    }

    pub fn hits(&self) -> &[Hit] {
        &self.hits
    }

    /// Makes [`Self::take_hit`] return the hit of warp `first`, and then the others in launch order.
    pub fn order_hits(&mut self, first: Option<WarpId>) {
        self.hits.sort_by_key(|hit| std::cmp::Reverse((Some(hit.warp) != first, hit.warp)));
    }

    pub fn take_hit(&mut self) -> Option<Hit> {
        self.hits.pop()
    }

    /// Notes that a hit has made a stop. Other warps' hits at that place make none, and are dropped unless `keeps_others`.
    pub fn note_reported(&mut self, hit: Hit, keeps_others: bool) {
        self.hits.retain(|other| other.place != hit.place || (keeps_others && other.warp != hit.warp));
        self.reported = Some(hit.place);
    }

    pub fn is_reported(&self, place: DeviceAddress) -> bool {
        self.reported == Some(place)
    }
}
