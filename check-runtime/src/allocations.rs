//! The map of what the program has allocated and freed.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use check_layout::parameter::{Allocation, Forbidden, Source};

/// Numbers outside this range are not addresses.
const ADDRESSES: Range<u64> = 1 << 32..1 << 57;
/// Each of these costs a call to the driver whenever a table is made.
const MOST_RETURNED: usize = 64;

/// A live allocation with the unused bytes that follow it, or a part of a freed one that has not been used again.
#[derive(Debug, Clone, Copy)]
struct Region {
    end: u64,
    allocation: Allocation,
    /// It was given back to the driver, which may have used its addresses for something that no hook sees.
    is_returned: bool,
}

/// What a word of a kernel's parameters is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Target {
    NotAnAddress,
    Unknown,
    In(Allocation),
}

#[derive(Debug, Default)]
pub struct Allocations {
    /// They do not overlap.
    regions: BTreeMap<u64, Region>,
    /// The ranges that were given back to the driver, oldest first.
    returned: VecDeque<Range<u64>>,
    /// This goes up with each change.
    generation: u64,
}

impl Allocations {
    pub const fn new() -> Self {
        Self { regions: BTreeMap::new(), returned: VecDeque::new(), generation: 0 }
    }

    pub fn generation(&self) -> u64 {
        self.generation
    }

    /// Forgets these addresses. A live allocation that they are part of has become a pool, and is forgotten whole.
    pub fn forget(&mut self, range: Range<u64>) {
        self.generation += 1;
        while let Some((&start, &old)) =
            self.regions.range(..range.end).next_back().filter(|(_, old)| old.end > range.start)
        {
            self.regions.remove(&start);
            let is_freed = old.allocation.freed != 0;
            if start < range.start && (is_freed || old.allocation.end <= range.start) {
                self.regions.insert(start, Region { end: range.start, ..old });
            }
            if is_freed && old.end > range.end {
                self.regions.insert(range.end, old);
            }
        }
    }

    /// `reserved` is the number of bytes, from the allocation's start, that nothing else can be using.
    pub fn add(&mut self, allocation: Allocation, reserved: u64) {
        let end = allocation.end.max(allocation.start.saturating_add(reserved));
        if end > allocation.start {
            self.forget(allocation.start..end);
            self.regions.insert(allocation.start, Region { end, allocation, is_returned: false });
        }
    }

    /// Notes that an allocation has gone back to the pool that it came from.
    pub fn free(&mut self, start: u64, origin: u32) {
        if let Some(region) = self.regions.get_mut(&start).filter(|region| region.allocation.freed == 0) {
            region.allocation.freed = origin + 1;
            self.generation += 1;
        }
    }

    /// Notes that the driver is getting a range back, with all that a pool has put in it.
    pub fn give_back(&mut self, range: Range<u64>, origin: u32) {
        let is_whole = |own: &Allocation| !matches!(own.source(), Source::Tensor | Source::Array) && own.freed == 0;
        let known = self.regions.get(&range.start).map(|region| region.allocation).filter(is_whole);
        let allocation = known.unwrap_or(Allocation::new(range.start, range.end - range.start, Source::Device, 0));
        self.forget(range.clone());
        let allocation = Allocation { freed: origin + 1, ..allocation };
        self.regions.insert(range.start, Region { end: range.end, allocation, is_returned: true });
        self.returned.push_back(range);
        if let Some(oldest) = (self.returned.len() > MOST_RETURNED).then(|| self.returned.pop_front()).flatten() {
            self.regions.extract_if(oldest, |_, region| region.is_returned).for_each(drop);
        }
    }

    /// `is_in_use` asks the driver about an address.
    pub fn target(&self, word: u64, is_in_use: impl Fn(u64) -> bool) -> Target {
        if !ADDRESSES.contains(&word) {
            return Target::NotAnAddress;
        }
        // A pointer may be just past the end of its allocation. One that is further may have been moved back from the next.
        let is_inside = |region: &&Region| match region.allocation.freed {
            0 => word <= region.allocation.end,
            _ => word < region.end && !(region.is_returned && is_in_use(word)),
        };
        let region = self.regions.range(..=word).next_back().map(|(_, region)| region).filter(is_inside);
        region.map_or(Target::Unknown, |region| Target::In(region.allocation))
    }

    /// The ranges that no access may use, in order, after an empty one.
    pub fn forbidden(&self, is_in_use: impl Fn(u64) -> bool) -> Vec<Forbidden> {
        let ranges = self.regions.iter().filter_map(|(&start, &Region { end, allocation, is_returned })| {
            let start = if allocation.freed == 0 { allocation.end } else { start };
            // Something unseen may have been put anywhere in the range. The driver fills ranges from their ends.
            let is_reused = is_returned && (is_in_use(start) || is_in_use(end - 1));
            (start < end && !is_reused).then_some(Forbidden { start, end, allocation })
        });
        std::iter::once(Forbidden::default()).chain(ranges).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BASE: u64 = 0x7f00_0000_0000;

    fn tensor(offset: u64, size: u64) -> Allocation {
        Allocation::new(BASE + offset, size, Source::Tensor, 7)
    }

    fn forbidden(map: &Allocations) -> Vec<Range<u64>> {
        map.forbidden(|_| false).iter().skip(1).map(|range| range.start - BASE..range.end - BASE).collect()
    }

    #[test]
    fn a_pool_replaces_the_segment_that_it_is_in() {
        let mut map = Allocations::new();
        map.add(Allocation::new(BASE, 1 << 21, Source::Device, 1), 0);
        map.add(tensor(512, 400), 512);
        let targets = [0, 512, 912, 913, 4096].map(|offset| map.target(BASE + offset, |_| true));
        let own = Target::In(tensor(512, 400));
        assert_eq!(targets, [Target::Unknown, own, own, Target::Unknown, Target::Unknown]);
        assert_eq!((map.target(400, |_| true), forbidden(&map)), (Target::NotAnAddress, Vec::from([912..1024; 1])));
    }

    #[test]
    fn what_is_not_used_again_stays_freed() {
        let mut map = Allocations::new();
        map.add(tensor(0, 4000), 4096);
        map.free(BASE, 9);
        map.add(tensor(1024, 512), 1024);
        assert_eq!(forbidden(&map), [0..1024, 1536..2048, 2048..4096]);
        assert_eq!(map.target(BASE + 3000, |_| true), Target::In(Allocation { freed: 10, ..tensor(0, 4000) }));
    }

    #[test]
    fn memory_that_the_driver_uses_again_is_not_freed() {
        let mut map = Allocations::new();
        map.add(tensor(0, 400), 512);
        map.give_back(BASE..BASE + 4096, 3);
        assert!(matches!(map.target(BASE + 2000, |_| false), Target::In(Allocation { freed: 4, .. })));
        assert_eq!((map.target(BASE, |_| true), map.forbidden(|_| true).len()), (Target::Unknown, 1));
        (1..=MOST_RETURNED as u64).for_each(|page| map.give_back(BASE + page * 4096..BASE + page * 4096 + 8, 3));
        assert_eq!(map.target(BASE, |_| false), Target::Unknown);
    }
}
