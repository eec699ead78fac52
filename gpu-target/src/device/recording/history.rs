//! The values that one thing has had. Any round's is found by a search, so moving in time costs nothing.

/// Each value with the round from which it holds, in order.
#[derive(Debug, Clone)]
pub(super) struct History<T>(Vec<(u32, T)>);

impl<T> Default for History<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> History<T> {
    /// A value for a round before the last one's is dropped.
    pub fn push(&mut self, round: u32, value: T) {
        self.0.pop_if(|last| last.0 == round);
        self.0.extend(self.0.last().is_none_or(|last| last.0 < round).then_some((round, value)));
    }

    fn count_until(&self, round: u32) -> usize {
        self.0.partition_point(|entry| entry.0 <= round)
    }

    pub fn at(&self, round: u32) -> Option<&T> {
        self.0[..self.count_until(round)].last().map(|entry| &entry.1)
    }

    pub fn last(&self) -> Option<&(u32, T)> {
        self.0.last()
    }

    /// The nearest round, from `now`, that lies just across a change which `matters`. That is given the values before
    /// and after it, in the order of time.
    pub fn find_change(&self, now: u32, is_backward: bool, mut matters: impl FnMut(&T, &T) -> bool) -> Option<u32> {
        let count = self.count_until(now);
        let is_wanted = |pair: &&[(u32, T)]| matters(&pair[0].1, &pair[1].1);
        if is_backward {
            self.0[..count].windows(2).rfind(is_wanted).map(|pair| pair[1].0 - 1)
        } else {
            self.0[count.saturating_sub(1)..].windows(2).find(is_wanted).map(|pair| pair[1].0)
        }
    }
}
