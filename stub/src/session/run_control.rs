//! Resuming, and choosing which stop the client hears of next.
//!
//! One rule is never broken: no stop is reported for a thread that the client did not resume. gdb crashes on one.

use anyhow::{Result, ensure};
use nix::libc::{SIGINT, SIGSTOP};
use protocol_ext::reply::Reason;
use protocol_ext::request::{Action, Motion};
use protocol_ext::thread_id::{ThreadId, Threads};

use super::stops::Report;
use super::{Reply, Session};
use crate::gpu::{jit, warp_of};
use crate::host::EventKind;

impl Session<'_> {
    pub(super) fn resume(&mut self, actions: &[Action]) -> Result<Reply> {
        let has_target = !self.debugger.pids().is_empty() || self.debugger.tracer.has_news();
        ensure!(has_target || self.is_non_stop, "no program is being debugged");
        ensure!(
            self.is_non_stop || actions.iter().all(|action| action.motion != Motion::Stop),
            "only non-stop mode can stop one thread"
        );
        let is_resumed = |thread| actions.iter().any(|action| action.threads.contains(thread));
        if let Some(report) =
            self.take_focus_stop().or_else(|| self.pretend_step(actions)).or_else(|| self.repeat_watch_stop(is_resumed))
        {
            self.report(report);
            return Ok(None);
        }
        if self.is_non_stop {
            self.connection.send(b"OK");
        }
        if self.stop_decoy(actions) {
            return Ok(None);
        }
        let action_for = |thread| actions.iter().find(|action| action.threads.contains(thread));
        let mut to_stop = Vec::new();
        for thread in self.debugger.tracer.threads() {
            match (action_for(thread), self.is_resumed(thread)) {
                (Some(Action { motion: Motion::Stop, .. }), true) => to_stop.push(thread),
                (Some(Action { motion: Motion::Stop, .. }), false) | (_, true) | (None, _) => {}
                // The client cannot mean to resume a thread whose stop it has not taken yet.
                _ if self.is_unheard_of(thread) => {}
                (Some(action), false) => self.resume_host_thread(thread, action),
            }
        }
        self.debugger.tracer.pause_threads(&to_stop.iter().map(|thread| thread.tid).collect::<Vec<_>>());
        to_stop.into_iter().for_each(|thread| self.debugger.tracer.raise(thread, EventKind::Signal(0)));
        self.resume_gpus(actions);
        self.warn_if_gdb_tested_one_lane();
        if actions.iter().any(|action| action.motion != Motion::Stop) {
            (self.is_running, self.owes_stop) = (true, true);
        }
        if self.owes_interrupt {
            self.interrupt();
        }
        Ok(None)
    }

    /// The packets from before `vCont`.
    pub(super) fn resume_selected(&mut self, motion: Motion, signal: Option<u8>) -> Result<Reply> {
        let (chosen, current) = (self.selected_for_resume, self.find_thread(Threads::default())?);
        let first = Action { threads: if chosen.tid.is_some() { chosen } else { current.into() }, motion, signal };
        self.resume(&[first, Action { threads: chosen, motion: Motion::Continue, signal: None }])
    }

    /// Whether the thread has stopped, or has been forked, in a report that is still on its way.
    pub(super) fn is_unheard_of(&self, thread: ThreadId) -> bool {
        self.unacknowledged.iter().any(|report| match report {
            Report::Thread { reason: Reason::Fork(child) | Reason::Vfork(child), .. } if *child == thread => true,
            _ => report.thread() == Some(thread),
        })
    }

    pub(super) fn is_resumed(&self, thread: ThreadId) -> bool {
        match warp_of(thread.tid) {
            Some(warp) => self.gpu_motions.get(&thread.pid).is_some_and(|motion| motion.is_resumed(warp)),
            None => self.debugger.tracer.motion(thread.tid).is_some(),
        }
    }

    fn resume_host_thread(&mut self, thread: ThreadId, action: &Action) {
        let signal = action.signal.and_then(|number| self.host_signal(number));
        self.debugger.tracer.set_motion(thread.tid, Some(action.motion), signal);
        let Some((_, pc)) = self.at_anchor.take_if(|(shown, _)| *shown == thread) else { return };
        // The step off the anchor is as unreal as the stop there.
        if action.motion != Motion::Continue {
            self.debugger.tracer.raise(thread, EventKind::Stepped);
            // A client that moved the PC is stepping a copy of the instruction, and will move it back.
            self.at_anchor = (pc != jit::ANCHOR).then_some((thread, pc + 1));
        }
    }

    /// Reports what there is to report, and sets going whatever should run.
    pub(super) fn advance(&mut self) {
        // In non-stop mode the client hears at once of a stopped process that is killed.
        self.is_running |= self.is_non_stop && self.debugger.tracer.has_news();
        while self.is_running {
            self.adjust_arming();
            self.flush_console();
            if let Some(report) = self.next_report() {
                self.report(report);
                continue;
            }
            self.debugger.tracer.proceed();
            if self.debugger.tracer.has_news() {
                self.debugger.follow_milestones();
            } else if self.debugger.tracer.expects_events()
                || self.gpu_motions.values().any(|motion| motion.is_active())
            {
                return;
            } else {
                return self.report_nothing_resumed();
            }
        }
    }

    fn next_report(&mut self) -> Option<Report> {
        // A warp that the client is stepping goes before any host event. Otherwise the GPU is not restarted in vain.
        let is_stepping_warp = self.gpu_motions.values().any(|motion| motion.is_step());
        let from_gpus = |session: &mut Self| {
            session
                .debugger
                .sides
                .keys()
                .copied()
                .collect::<Vec<_>>()
                .into_iter()
                .find_map(|pid| session.next_gpu_report(pid))
        };
        let from_host =
            |session: &mut Self| session.debugger.tracer.next_event().map(|event| session.describe_event(event));
        if is_stepping_warp {
            from_gpus(self).or_else(|| from_host(self))
        } else {
            from_host(self).or_else(|| from_gpus(self))
        }
    }

    fn report_nothing_resumed(&mut self) {
        self.is_running = false;
        let first = self.debugger.threads().first().copied();
        if !self.is_non_stop {
            self.report(
                first.filter(|_| !self.dialect.nothing_resumed_reply).map_or(Report::NothingResumed, Report::paused),
            );
        } else if self.owes_stop && self.dialect.nothing_resumed_reply {
            self.report(Report::NothingResumed);
        }
    }

    /// Ctrl-C. No signal is sent, so it works on a program that blocks SIGINT, and does nothing to one that handles it.
    pub(super) fn interrupt(&mut self) {
        // It can cross a stop that gdb resumes from by itself, as it does after each step of a software watchpoint.
        self.owes_interrupt = !self.is_running && !self.dialect.lldb && !self.is_non_stop;
        if !self.is_running || self.interrupt_gpus() {
            return;
        }
        let resumed = |session: &Self| {
            let mut threads = session.debugger.tracer.threads();
            threads.retain(|&thread| session.is_resumed(thread));
            threads
        };
        self.debugger.tracer.pause_threads(&resumed(self).iter().map(|thread| thread.tid).collect::<Vec<_>>());
        // An event that is waiting may be one that the client resumes from by itself, so this one is always added.
        let (threads, signal) = (resumed(self), if self.dialect.lldb { SIGSTOP } else { SIGINT });
        if let Some(&thread) = threads
            .iter()
            .min_by_key(|thread| (Some(thread.pid) != self.newest_pid, self.debugger.tracer.has_event(thread.tid)))
        {
            self.debugger.tracer.raise_after_others(thread, EventKind::Signal(signal));
        }
    }
}
