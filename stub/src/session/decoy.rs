//! New warps, for a gdb that shows all-stop over a non-stop connection, as it does for the ranks of a job.
//!
//! It takes each new thread for running, and stops such threads only when it stops for something else. A stop that it
//! has not waited for can crash it. So the helper resumes a *decoy*, which the stub reports as stopped without running it.

use protocol_ext::request::{Action, Motion};

use super::{Report, Session};
use crate::gpu::{is_drivers, warp_of};

impl Session<'_> {
    /// Whether there is a warp to stop, and the selected thread will do as the decoy.
    pub(super) fn offer_decoy(&mut self) -> bool {
        let Some(selected) = self.selected.filter(|_| self.is_non_stop) else { return false };
        let is_presumed = |tid| {
            let found = warp_of(tid).zip(self.gpu_motions.get(&selected.pid));
            found.is_some_and(|(warp, motion)| motion.presumed_running.contains(&warp))
        };
        // The driver's threads are at none of the user's breakpoints, so gdb has nothing to step over.
        let is_offered = is_drivers(selected) && self.debugger.threads().iter().any(|thread| is_presumed(thread.tid));
        if is_offered {
            self.switch.decoy = Some(selected);
        }
        is_offered
    }

    /// Answers a resume that is for the decoy alone.
    pub(super) fn stop_decoy(&mut self, actions: &[Action]) -> bool {
        let decoy = self.switch.decoy.take().filter(|&decoy| {
            matches!(*actions, [Action { threads, motion: Motion::Continue, signal: None }] if threads == decoy.into())
        });
        decoy.inspect(|&decoy| self.report(Report::paused(decoy))).is_some()
    }
}
