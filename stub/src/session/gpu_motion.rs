//! What the client wants of one process's GPU. The GPU is always all-stop: it runs only when every listed warp is resumed.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use gpu_target::{Goal, Handle, Stop};
use protocol_ext::request::Motion;

/// Clients lift their breakpoints at every stop, so having none counts only after this much running.
const IDLE_TIME: Duration = Duration::from_secs(1);

#[derive(Debug, Default)]
pub(super) struct GpuMotion {
    /// The listed warps that the client has resumed.
    warps: BTreeMap<Handle, Motion>,
    /// Warps that stand still, and that a client in non-stop mode takes for running until it has stopped them: those
    /// that are new to it, and those that halted with another.
    presumed_running: BTreeSet<Handle>,
    /// The client has resumed every warp, also those that it has not heard of.
    all: bool,
    /// The GPU has yet to be told of this motion.
    is_new: bool,
    /// A stop that waits for the client to take in shadows, or to resume its warp.
    held: Option<Stop>,
    /// Since when the GPU has run with no need of the driver.
    idle_since: Option<Instant>,
}

/// What the session has to do next about the GPU.
#[derive(Debug, Clone)]
pub(super) enum Next {
    Report(Stop),
    Move,
    Stay,
}

/// How the GPU is to move.
#[derive(Debug)]
pub(super) struct Move {
    /// Otherwise the GPU is moving so already.
    pub is_new: bool,
    /// The warp that is to move by itself, and its goal.
    pub mover: Option<(Handle, Option<Goal>)>,
    pub all: bool,
}

impl GpuMotion {
    pub fn is_resumed(&self, warp: Handle) -> bool {
        self.all || self.warps.contains_key(&warp)
    }

    pub fn has_resumed_warp(&self) -> bool {
        !self.warps.is_empty()
    }

    /// Whether every warp is resumed, and no stop is waiting.
    pub fn is_running(&self) -> bool {
        self.all && self.held.is_none()
    }

    pub fn is_free_running(&self) -> bool {
        self.is_running() && !self.is_step()
    }

    pub fn is_step(&self) -> bool {
        self.warps.values().any(|&motion| motion != Motion::Continue)
    }

    /// A warp that is resumed already keeps its motion.
    pub fn resume_warp(&mut self, warp: Handle, motion: Motion) {
        self.is_new |= !self.warps.contains_key(&warp);
        self.warps.entry(warp).or_insert(motion);
    }

    /// Returns whether the client took the warp for running, and so expects a stop.
    pub fn pause_warp(&mut self, warp: Handle) -> bool {
        self.presumed_running.remove(&warp) | self.warps.remove(&warp).is_some()
    }

    /// Says whether the client wants the warps that it does not know to run. They do only if all those `listed` do.
    pub fn resume_unlisted(&mut self, are_resumed: bool, listed: &[Handle]) {
        let runs = |warp| self.warps.contains_key(warp) || self.presumed_running.contains(warp);
        let all = are_resumed && listed.iter().all(runs);
        self.is_new |= all && !self.all;
        self.all = all;
    }

    /// Ends every motion, as any stop does in all-stop mode.
    pub fn stop(&mut self) {
        *self = Self { held: self.held.take(), ..Self::default() };
    }

    pub fn is_presumed_running(&self, warp: Handle) -> bool {
        self.presumed_running.contains(&warp)
    }

    pub fn set_presumed_running(&mut self, warp: Handle, is_presumed: bool) {
        if is_presumed {
            self.presumed_running.insert(warp);
        } else {
            self.presumed_running.remove(&warp);
        }
    }

    pub fn hold(&mut self, stop: Stop) {
        self.held = Some(stop);
    }

    /// A stop is given out only for a warp that the client has resumed, and ends the motion of the whole GPU.
    pub fn next(&mut self) -> Next {
        let may_report = |stop: &Stop| stop.warp().map_or(self.all, |warp| self.is_resumed(warp));
        match self.held.clone() {
            Some(stop) if may_report(&stop) => {
                (self.held, self.all) = (None, false);
                self.warps.retain(|&warp, _| Some(warp) != stop.warp());
                Next::Report(stop)
            }
            None if self.all || self.has_resumed_warp() => Next::Move,
            _ => Next::Stay,
        }
    }

    /// The warp that a resume was mainly meant for.
    pub fn main_warp(&self) -> Option<Handle> {
        self.mover().map(|(warp, _)| warp).or(self.warps.keys().next().copied())
    }

    fn mover(&self) -> Option<(Handle, Option<Goal>)> {
        let stepping = self.warps.iter().find_map(|(&warp, motion)| match *motion {
            Motion::Step => Some((warp, Some(Goal::Instruction))),
            Motion::Range { start, end } => Some((warp, Some(Goal::Leave(Vec::from_iter(Some(start..end)))))),
            Motion::Continue | Motion::Stop => None,
        });
        stepping.or(self.warps.keys().next().filter(|_| !self.all).map(|&warp| (warp, None)))
    }

    pub fn take_move(&mut self) -> Move {
        Move { is_new: std::mem::take(&mut self.is_new), mover: self.mover(), all: self.all }
    }

    /// Whichever warp was stepping has exited, or goes on with the others.
    pub fn run_freely(&mut self) {
        self.warps.values_mut().for_each(|motion| *motion = Motion::Continue);
    }

    /// The resumed warps cannot move, though the client takes them for running.
    pub fn abandon_warps(&mut self) {
        self.presumed_running.extend(std::mem::take(&mut self.warps).into_keys());
    }

    /// Notes whether the driver is armed in vain. Returns true when it has been for long enough to go dormant.
    pub fn note_idleness(&mut self, is_armed_in_vain: bool, now: Instant) -> bool {
        self.idle_since = (is_armed_in_vain && self.is_free_running()).then(|| self.idle_since.unwrap_or(now));
        self.idle_since.take_if(|since| now >= *since + IDLE_TIME).is_some()
    }

    /// When [`GpuMotion::note_idleness`] will return true, if nothing changes.
    pub fn idle_deadline(&self) -> Option<Instant> {
        self.idle_since.map(|since| since + IDLE_TIME)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LISTED: [Handle; 2] = [Handle(1), Handle(2)];

    fn resumed(motions: &[(u32, Motion)]) -> GpuMotion {
        let mut motion = GpuMotion::default();
        motions.iter().for_each(|&(warp, how)| motion.resume_warp(Handle(warp), how));
        motion.resume_unlisted(true, &LISTED);
        motion
    }

    #[test]
    fn the_gpu_runs_only_when_every_listed_warp_is_resumed() {
        let alone = resumed(&[(1, Motion::Continue)]).take_move();
        assert_eq!((alone.all, alone.mover), (false, Some((Handle(1), None))));
        let together = resumed(&[(1, Motion::Continue), (2, Motion::Continue)]).take_move();
        assert_eq!((together.all, together.mover), (true, None));
    }

    #[test]
    fn a_stepping_warp_is_the_mover_and_the_move_is_new_once() {
        let mut motion = resumed(&[(1, Motion::Continue), (2, Motion::Step)]);
        let first = motion.take_move();
        assert_eq!((first.is_new, first.mover), (true, Some((Handle(2), Some(Goal::Instruction)))));
        assert!(!motion.take_move().is_new);
    }

    #[test]
    fn a_stop_waits_until_its_warp_is_resumed() {
        let mut motion = resumed(&[(1, Motion::Continue)]);
        motion.hold(Stop::Breakpoint(Handle(2)));
        assert!(matches!(motion.next(), Next::Stay));
        motion.stop();
        motion.resume_warp(Handle(2), Motion::Continue);
        assert!(matches!(motion.next(), Next::Report(Stop::Breakpoint(Handle(2)))));
        assert!(matches!(motion.next(), Next::Stay));
    }

    #[test]
    fn the_driver_goes_dormant_after_one_unbroken_idle_second() {
        let (mut motion, start) = (resumed(&[(1, Motion::Continue), (2, Motion::Continue)]), Instant::now());
        let notes = [(true, 0), (false, 900), (true, 1000), (true, 1900), (true, 2000)];
        let verdicts = notes.map(|(is_idle, time)| motion.note_idleness(is_idle, start + Duration::from_millis(time)));
        assert_eq!(verdicts, [false, false, false, false, true]);
    }
}
