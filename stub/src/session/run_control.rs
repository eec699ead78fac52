//! What the client believes to be running, and which stops it has heard of.
//!
//! Nothing here touches a process or the connection. Each method returns what the session must do.

use std::collections::VecDeque;

use nix::libc::SIGTRAP;
use protocol_ext::reply::Reason;
use protocol_ext::thread_id::ThreadId;

use super::stop::StopReport;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum AllStop {
    Stopped,
    /// Ctrl-C came while nothing ran, and takes effect at the next resume.
    StoppedWithInterrupt,
    /// The client waits for a stop reply.
    Running,
}

#[derive(Debug, Default)]
struct NonStop {
    /// Some thread is resumed, or has a stop to report.
    is_running: bool,
    /// The client has resumed a thread, and has heard of no stop that accounts for it.
    owes_stop: bool,
    /// The stops that the client has yet to take. It has been sent the first.
    unacknowledged: VecDeque<StopReport>,
}

#[derive(Debug)]
enum Mode {
    AllStop(AllStop),
    NonStop(NonStop),
}

/// How a stop gets to the client.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Delivery {
    /// Everything else must stop too, and then the stop is the reply to the resume.
    Reply,
    Notification,
    /// The client will ask for it after the stops that are ahead of it.
    Queued,
}

/// Whether Ctrl-C has to stop something now.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[must_use]
pub(super) enum Interrupt {
    Now,
    NotNow,
}

#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
pub(super) enum Direction {
    #[default]
    Forward,
    Backward,
}

#[derive(Debug)]
pub(super) struct RunControl {
    mode: Mode,
    /// The direction in time of the resume in progress.
    direction: Direction,
    last_stop: Option<StopReport>,
}

impl Default for RunControl {
    fn default() -> Self {
        Self { mode: Mode::AllStop(AllStop::Stopped), direction: Direction::Forward, last_stop: None }
    }
}

impl RunControl {
    pub fn is_non_stop(&self) -> bool {
        matches!(self.mode, Mode::NonStop(_))
    }

    pub fn set_non_stop(&mut self, is_wanted: bool) {
        let is_running = self.is_running();
        self.mode = match (self.is_non_stop(), is_wanted) {
            (false, true) => Mode::NonStop(NonStop { is_running, owes_stop: is_running, ..NonStop::default() }),
            (true, false) => Mode::AllStop(if is_running { AllStop::Running } else { AllStop::Stopped }),
            _ => return,
        };
    }

    pub fn is_running(&self) -> bool {
        match &self.mode {
            Mode::AllStop(state) => *state == AllStop::Running,
            Mode::NonStop(state) => state.is_running,
        }
    }

    pub fn direction(&self) -> Direction {
        self.direction
    }

    /// Makes the next resume go back in time.
    pub fn reverse(&mut self) {
        self.direction = Direction::Backward;
    }

    /// The client has set some thread going.
    pub fn resume(&mut self) -> Interrupt {
        match &mut self.mode {
            Mode::AllStop(state) => match std::mem::replace(state, AllStop::Running) {
                AllStop::StoppedWithInterrupt => Interrupt::Now,
                AllStop::Stopped | AllStop::Running => Interrupt::NotNow,
            },
            Mode::NonStop(state) => {
                (state.is_running, state.owes_stop) = (true, true);
                Interrupt::NotNow
            }
        }
    }

    /// Something runs, or has an event, without a resume. Only a client in non-stop mode can be told of that.
    pub fn note_activity(&mut self) {
        if let Mode::NonStop(state) = &mut self.mode {
            state.is_running = true;
        }
    }

    /// Ctrl-C can cross a stop that the client resumes from by itself. With `may_cross_stop` it then waits for that.
    pub fn interrupt(&mut self, may_cross_stop: bool) -> Interrupt {
        if self.is_running() {
            return Interrupt::Now;
        }
        if let (Mode::AllStop(state), true) = (&mut self.mode, may_cross_stop) {
            *state = AllStop::StoppedWithInterrupt;
        }
        Interrupt::NotNow
    }

    /// Takes a new stop. `expects_more` says whether any host thread is still resumed.
    pub fn stop(&mut self, report: &StopReport, expects_more: bool) -> Delivery {
        self.direction = Direction::Forward;
        let Mode::NonStop(state) = &mut self.mode else {
            self.settle();
            return Delivery::Reply;
        };
        state.owes_stop = expects_more || matches!(report, StopReport::ThreadExited { .. });
        state.unacknowledged.push_back(report.clone());
        if state.unacknowledged.len() == 1 { Delivery::Notification } else { Delivery::Queued }
    }

    /// Nothing runs any more.
    pub fn settle(&mut self) {
        match &mut self.mode {
            Mode::AllStop(state @ AllStop::Running) => *state = AllStop::Stopped,
            Mode::AllStop(_) => {}
            Mode::NonStop(state) => state.is_running = false,
        }
    }

    /// Every resumed thread has gone. Returns the stop to report, if any. A client that has no words for this, and
    /// waits for a reply, is shown the `survivor`.
    pub fn run_out(&mut self, has_words_for_it: bool, survivor: Option<ThreadId>) -> Option<StopReport> {
        self.settle();
        match &self.mode {
            Mode::AllStop(_) => {
                Some(survivor.filter(|_| !has_words_for_it).map_or(StopReport::NothingResumed, StopReport::paused))
            }
            Mode::NonStop(state) => (state.owes_stop && has_words_for_it).then_some(StopReport::NothingResumed),
        }
    }

    pub fn last_stop(&self) -> Option<&StopReport> {
        self.last_stop.as_ref()
    }

    pub fn set_last_stop(&mut self, report: StopReport) {
        self.last_stop = Some(report);
    }

    /// Why a stopped thread is stopped.
    pub fn stop_of(&self, thread: ThreadId) -> StopReport {
        self.last_stop.clone().filter(|report| report.thread() == Some(thread)).unwrap_or(StopReport::paused(thread))
    }

    /// Starts the queue of stops again with one for each of these threads, and returns the first.
    pub fn restate(&mut self, stopped: Vec<ThreadId>, hides_signals: bool) -> Option<StopReport> {
        let restated = |thread| match self.stop_of(thread) {
            StopReport::Thread { signal, .. } if hides_signals && signal != SIGTRAP => StopReport::paused(thread),
            report => report,
        };
        let reports = stopped.into_iter().map(restated).collect();
        let Mode::NonStop(state) = &mut self.mode else { return None };
        state.unacknowledged = reports;
        state.unacknowledged.front().cloned()
    }

    /// The client has taken the first stop in the queue. Returns the next.
    pub fn acknowledge(&mut self) -> Option<StopReport> {
        let Mode::NonStop(state) = &mut self.mode else { return None };
        state.unacknowledged.pop_front();
        state.unacknowledged.front().cloned()
    }

    /// Whether the thread has stopped, or has been forked, in a report that is still on its way.
    pub fn is_unacknowledged(&self, thread: ThreadId) -> bool {
        let Mode::NonStop(state) = &self.mode else { return false };
        state.unacknowledged.iter().any(|report| match report {
            StopReport::Thread { reason: Reason::Fork(child) | Reason::Vfork(child), .. } if *child == thread => true,
            _ => report.thread() == Some(thread),
        })
    }

    pub fn forget_process(&mut self, pid: i32) {
        self.last_stop.take_if(|report| report.is_in_process(pid));
        if let Mode::NonStop(state) = &mut self.mode {
            // The client has been sent the first stop, and will still acknowledge it.
            let sent = state.unacknowledged.pop_front();
            state.unacknowledged.retain(|report| !report.is_in_process(pid));
            sent.into_iter().for_each(|report| state.unacknowledged.push_front(report));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FIRST: ThreadId = ThreadId { pid: 1, tid: 1 };
    const SECOND: ThreadId = ThreadId { pid: 1, tid: 2 };
    const OTHER: ThreadId = ThreadId { pid: 9, tid: 9 };

    fn running(is_non_stop: bool) -> RunControl {
        let mut run = RunControl::default();
        run.set_non_stop(is_non_stop);
        assert_eq!(run.resume(), Interrupt::NotNow);
        run
    }

    #[test]
    fn a_stop_ends_an_all_stop_resume_and_its_direction() {
        let mut run = running(false);
        run.reverse();
        assert_eq!(run.stop(&StopReport::paused(FIRST), true), Delivery::Reply);
        assert_eq!((run.is_running(), run.direction()), (false, Direction::Forward));
    }

    #[test]
    fn an_interrupt_that_crosses_a_stop_acts_once_at_the_next_resume() {
        let mut run = RunControl::default();
        assert_eq!(run.interrupt(true), Interrupt::NotNow);
        // A made-up stop in place of a resume does not use the interrupt up.
        run.stop(&StopReport::paused(FIRST), false);
        assert_eq!(run.resume(), Interrupt::Now);
        run.stop(&StopReport::paused(FIRST), false);
        assert_eq!(run.resume(), Interrupt::NotNow);
        assert_eq!(run.interrupt(true), Interrupt::Now);
    }

    #[test]
    fn an_idle_interrupt_is_dropped_in_non_stop_mode_and_for_other_clients() {
        for (is_non_stop, may_cross_stop) in [(true, true), (false, false)] {
            let mut run = RunControl::default();
            run.set_non_stop(is_non_stop);
            assert_eq!([run.interrupt(may_cross_stop), run.resume()], [Interrupt::NotNow; 2]);
        }
    }

    #[test]
    fn non_stop_mode_announces_one_stop_and_queues_the_rest() {
        let mut run = running(true);
        let deliveries = [FIRST, SECOND].map(|thread| run.stop(&StopReport::paused(thread), true));
        assert_eq!(deliveries, [Delivery::Notification, Delivery::Queued]);
        assert_eq!(run.acknowledge(), Some(StopReport::paused(SECOND)));
        assert_eq!([FIRST, SECOND].map(|thread| run.is_unacknowledged(thread)), [false, true]);
        assert_eq!(run.acknowledge(), None);
        assert_eq!(run.stop(&StopReport::paused(FIRST), true), Delivery::Notification);
    }

    #[test]
    fn a_forked_child_is_unacknowledged_with_its_parent() {
        let mut run = running(true);
        run.stop(&StopReport::trap(FIRST, Reason::Fork(OTHER)), true);
        assert_eq!([FIRST, SECOND, OTHER].map(|thread| run.is_unacknowledged(thread)), [true, false, true]);
    }

    #[test]
    fn a_forgotten_process_keeps_only_the_stop_that_was_sent() {
        let mut run = running(true);
        for thread in [FIRST, SECOND, OTHER] {
            run.stop(&StopReport::paused(thread), true);
        }
        run.forget_process(FIRST.pid);
        assert_eq!([run.acknowledge(), run.acknowledge()], [Some(StopReport::paused(OTHER)), None]);
    }

    #[test]
    fn running_out_of_threads_is_told_in_words_that_the_client_has() {
        assert_eq!(running(false).run_out(true, Some(FIRST)), Some(StopReport::NothingResumed));
        assert_eq!(running(false).run_out(false, Some(FIRST)), Some(StopReport::paused(FIRST)));
        assert_eq!(running(true).run_out(true, None), Some(StopReport::NothingResumed));
        assert_eq!(running(true).run_out(false, Some(FIRST)), None);
        let mut accounted_for = running(true);
        accounted_for.stop(&StopReport::paused(FIRST), false);
        assert_eq!(accounted_for.run_out(true, None), None);
    }
}
