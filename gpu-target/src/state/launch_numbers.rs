//! The launches that have been seen, and the small numbers by which users name them.

use std::collections::{BTreeSet, HashMap};

use cuda_code::ids::LaunchId;

use crate::error::{Error, Result};

/// How many launches are remembered besides those that are resident. A launch can be off the GPU at one stop and back
/// at the next, and must then keep its number.
const MOST_REMEMBERED: usize = 1024;

#[derive(Debug, Clone, Copy)]
struct Seen {
    number: u32,
    has_stopped: bool,
}

/// Launches are numbered in the order in which they were first seen.
#[derive(Debug, Default)]
pub(crate) struct SeenLaunches {
    known: HashMap<LaunchId, Seen>,
    count: u32,
}

impl SeenLaunches {
    /// Numbers the new ones among the resident launches, and forgets the oldest of those that have gone.
    pub(super) fn note_residents(&mut self, resident: &BTreeSet<LaunchId>) {
        for &launch in resident {
            self.known.entry(launch).or_insert_with(|| {
                self.count += 1;
                Seen { number: self.count - 1, has_stopped: false }
            });
        }
        if self.known.len() > resident.len() + 2 * MOST_REMEMBERED {
            let oldest = self.count - MOST_REMEMBERED as u32;
            self.known.retain(|launch, seen| seen.number >= oldest || resident.contains(launch));
        }
    }

    pub fn number(&self, launch: LaunchId) -> Result<u32> {
        self.known.get(&launch).map(|seen| seen.number).ok_or_else(|| Error::unavailable("that grid"))
    }

    /// Whether a launch with this number and this grid is known to have run. `None` matches any.
    pub fn was_seen(&self, number: Option<u32>, grid: Option<u64>) -> bool {
        let Some(grid) = grid else { return number.unwrap_or(0) < self.count };
        self.known.iter().any(|(launch, seen)| launch.grid == grid && number.is_none_or(|number| number == seen.number))
    }

    /// Notes that the user has been shown a stop in this launch.
    pub fn note_stop(&mut self, launch: LaunchId) {
        self.known.entry(launch).and_modify(|seen| seen.has_stopped = true);
    }

    pub fn has_stopped(&self, launch: LaunchId) -> bool {
        self.known.get(&launch).is_some_and(|seen| seen.has_stopped)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn old_launches_are_forgotten_and_a_resident_one_keeps_its_number() {
        let (mut launches, launch) = (SeenLaunches::default(), |grid| LaunchId { device: 0, grid });
        for grid in 1..=10_000 {
            launches.note_residents(&[launch(0), launch(grid)].into());
            assert!(launches.known.len() <= 2 * MOST_REMEMBERED + 2);
        }
        assert_eq!((launches.number(launch(0)), launches.number(launch(10_000))), (Ok(0), Ok(10_000)));
        assert!(launches.was_seen(Some(5), None) && !launches.was_seen(Some(10_001), None));
    }
}
