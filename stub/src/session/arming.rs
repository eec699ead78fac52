//! Dormant until needed. An armed driver slows every launch, so it is armed only while something may need it.

use std::time::{Duration, Instant};

use super::Session;

/// Clients lift their breakpoints at every stop, so having none counts only after this much running.
const IDLE_TIME: Duration = Duration::from_secs(1);

/// The driver can fail to announce a stop while several debugged processes share the GPU. So the stub looks too.
const LOOK_AFTER: Duration = Duration::from_secs(4);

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
            let may_miss_stop = motion.is_free_running() && side.gpu.is_waiting_for_hit();
            motion.unchecked_since = side.is_armed().then(|| motion.unchecked_since.unwrap_or_else(Instant::now));
            if motion.unchecked_since.take_if(|since| since.elapsed() >= LOOK_AFTER).is_some() {
                motion.unchecked_since = Some(Instant::now());
                let halted = if may_miss_stop { side.gpu.halt().map_err(Into::into) } else { Ok(()) };
                side.give_up_on_error(halted, tracer, pid);
            }
        }
    }

    /// How long until [`Session::adjust_arming`] has something to do.
    pub(super) fn time_to_adjust(&self) -> Option<Duration> {
        let timers = self
            .gpu_motions
            .values()
            .flat_map(|motion| [(motion.idle_since, IDLE_TIME), (motion.unchecked_since, LOOK_AFTER)]);
        timers.filter_map(|(since, limit)| Some(limit.saturating_sub(since?.elapsed()))).min()
    }
}
