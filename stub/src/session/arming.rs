//! Dormant until needed. An armed driver slows every launch, so it is armed only while something may need it.

use std::time::{Duration, Instant};

use super::Session;

/// Clients lift their breakpoints at every stop, so having none counts only after this much running.
const IDLE_TIME: Duration = Duration::from_secs(1);

impl Session<'_> {
    /// Wakes the sides that are needed, before their threads run, and lets the idle ones go dormant.
    pub(super) fn adjust_arming(&mut self) {
        for (&pid, side) in &mut self.debugger.sides {
            let (tracer, motion) = (&mut self.debugger.tracer, self.gpu_motions.entry(pid).or_default());
            if side.wants_driver() {
                // Refused now, it is tried again after the threads have run on.
                let _ = side.wake(tracer, pid);
            }
            let is_idle = side.is_armed() && motion.is_free_running() && !side.wants_driver() && side.may_rest();
            motion.idle_since = is_idle.then(|| motion.idle_since.unwrap_or_else(Instant::now));
            if motion.idle_since.take_if(|since| since.elapsed() >= IDLE_TIME).is_some() {
                side.rest(tracer, pid);
            }
            side.look_for_lost_stop(motion.is_free_running(), tracer, pid);
        }
    }

    /// How long until [`Session::adjust_arming`] has something to do.
    pub(super) fn time_to_adjust(&self) -> Option<Duration> {
        let idle = self.gpu_motions.values().filter_map(|motion| Some(motion.idle_since? + IDLE_TIME));
        let due = idle.chain(self.debugger.sides.values().filter_map(|side| side.next_look)).min()?;
        Some(due.saturating_duration_since(Instant::now()))
    }
}
