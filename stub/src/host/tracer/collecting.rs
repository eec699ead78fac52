//! Asking the kernel for the statuses of traced threads.

use std::time::{Duration, Instant};

use super::Tracer;
use crate::os::procfs;
use crate::os::ptrace::{self, Command};

impl Tracer {
    /// Takes in whatever the kernel has to say, without waiting. Threads that stopped stay so until
    /// [`Tracer::proceed`].
    pub fn collect(&mut self) {
        // SIGCHLD is not queued, so there is one at most.
        let announced = self.child_signals.take().next();
        self.ask_awaited_child();
        let Some(likely) = self.collection.choose(self.threads.len()) else { return self.collect_from_all() };
        for tid in announced.iter().map(|signal| signal.sender).chain(likely).filter(|&tid| tid > 0) {
            ptrace::wait(tid, false).into_iter().for_each(|(tid, status)| self.handle_status(tid, status));
        }
    }

    /// When [`Tracer::collect`] must be called, even if no signal asks for it.
    pub fn next_collection(&self) -> Option<Instant> {
        self.collection.next_due()
    }

    fn collect_from_all(&mut self) {
        let mut start = Instant::now();
        while let Some((tid, status)) = ptrace::wait(-1, false) {
            self.handle_status(tid, status);
            start = Instant::now();
        }
        self.collection.note_complete(start, self.threads.len());
        self.release_orphans();
    }

    /// A parent that is killed as it forks never tells of its child, which would then stay stopped for ever.
    fn release_orphans(&mut self) {
        let has_parent = |parent| parent == std::process::id() as i32 || self.processes.contains_key(&parent);
        let is_orphan = |status: procfs::Status| status.pid == status.tgid && !has_parent(status.ppid);
        for (tid, _) in self.unclaimed.extract_if(|&tid, _| procfs::status(tid).is_some_and(is_orphan)) {
            // This fails only if it has been killed too.
            let _ = ptrace::command(Command::Detach, tid, 0);
        }
    }

    /// Waits until a child has a new status, and takes it in.
    pub(super) fn collect_next(&mut self) {
        // Only a kernel that drops a SIGCHLD makes the wait last this long.
        const LONGEST_WAIT: Duration = Duration::from_millis(100);
        let deadline = self.next_collection().unwrap_or(Instant::now() + LONGEST_WAIT);
        self.runtime.block_until(Some(deadline), self.child_signals.watched().arrival());
        self.collect();
    }
}
