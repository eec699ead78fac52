//! Which threads to ask the kernel about.
//!
//! To answer "any thread?" the kernel goes through all of them, so asking that at each event would take quadratic time.
//! With many threads the likely ones are asked by id, and all of them only now and then.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

/// Up to this many threads, asking for all is as quick as asking for a few.
const FEW_THREADS: usize = 128;
/// SIGCHLD names one thread where several have stopped. The others have mostly just been resumed.
const MOST_RECENT: usize = 4;
/// Asking for all threads gets one part of the stub's time in this many.
const SHARE_OF_TIME: u32 = 16;
/// If asking takes longer than this for each thread, the stub has lost the processor meanwhile.
const HIGHEST_COST: Duration = Duration::from_nanos(200);

#[derive(Debug, Default)]
pub(super) struct CollectionPlan {
    recently_resumed: VecDeque<i32>,
    /// All the threads are not asked again before this.
    quiet_until: Option<Instant>,
    /// A status may be waiting that nothing will announce.
    is_incomplete: bool,
}

impl CollectionPlan {
    pub fn note_resumed(&mut self, tid: i32) {
        self.recently_resumed.retain(|&other| other != tid);
        self.recently_resumed.truncate(MOST_RECENT - 1);
        self.recently_resumed.push_front(tid);
    }

    /// The threads to ask about, besides those that a signal has named. `None` means all of them.
    pub fn choose(&mut self, thread_count: usize) -> Option<VecDeque<i32>> {
        self.is_incomplete = thread_count > FEW_THREADS && self.quiet_until.is_some_and(|end| Instant::now() < end);
        self.is_incomplete.then(|| self.recently_resumed.clone())
    }

    /// The kernel was asked about all threads at `start`, and had nothing more to say.
    pub fn note_complete(&mut self, start: Instant, thread_count: usize) {
        self.quiet_until = Some(start + start.elapsed().min(HIGHEST_COST * thread_count as u32) * SHARE_OF_TIME);
    }

    pub fn next_due(&self) -> Option<Instant> {
        self.quiet_until.filter(|_| self.is_incomplete)
    }
}
