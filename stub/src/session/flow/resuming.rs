//! Resuming, and choosing which stop the client hears of next.
//!
//! One rule is never broken: gdb is told of no stop in a thread that it did not resume. It crashes on one.

use std::time::Instant;

use anyhow::{Result, ensure};
use protocol_ext::reply::Reason;
use protocol_ext::request::{Action, Motion};
use protocol_ext::thread_id::ThreadId;

use super::Session;
use crate::cuda::{CudaProcess, is_driver_thread, warp_of};
use crate::host::EventKind;
use crate::session::gpu_motion::GpuMotion;
use crate::session::monitor::CurrentProcess;
use crate::session::reply::Reply;
use crate::session::run_control::Interrupt;
use crate::session::stop::StopReport;
use crate::session::synthetic::{ReplaySteps, watch_reason};
use crate::target::Target;

fn tids(threads: &[ThreadId]) -> Vec<i32> {
    threads.iter().map(|thread| thread.tid).collect()
}

impl Session<'_> {
    pub(super) fn resume(&mut self, actions: &[Action]) -> Result<Reply> {
        let is_non_stop = self.run.is_non_stop();
        let has_target = !self.debugger.pids().is_empty() || self.debugger.tracer().has_pending_events();
        ensure!(has_target || is_non_stop, "no program is being debugged");
        ensure!(
            is_non_stop || actions.iter().all(|action| action.motion != Motion::Stop),
            "only non-stop mode can stop one thread"
        );
        if let Some(report) =
            self.focus_stop().or_else(|| self.step_aside(actions)).or_else(|| self.repeated_watch_stop(actions))
        {
            self.report(report);
            return Ok(None);
        }
        if is_non_stop {
            self.connection.send(b"OK");
        }
        if let Some(thread) = self.synthetic.focus_switch.take_fake_resume(actions) {
            self.report(StopReport::paused(thread));
            return Ok(None);
        }
        self.resume_host_threads(actions);
        self.debugger.pids().into_iter().for_each(|pid| self.resume_gpu(pid, actions));
        self.console.note_resume();
        if actions.iter().any(|action| action.motion != Motion::Stop) && self.run.resume() == Interrupt::Now {
            self.interrupt();
        }
        Ok(None)
    }

    /// Answers the packets from before `vCont`.
    pub(super) fn resume_selected(&mut self, motion: Motion, signal: Option<u8>) -> Result<Reply> {
        let (chosen, current) = (self.threads.selected_for_resume(), self.threads.current(self.debugger)?);
        let first = Action { threads: if chosen.tid.is_some() { chosen } else { current.into() }, motion, signal };
        self.resume(&[first, Action { threads: chosen, motion: Motion::Continue, signal: None }])
    }

    pub(super) fn resume_backwards(&mut self, motion: Motion) -> Result<Reply> {
        self.run.reverse();
        if let Some(thread) = self.commanded_thread() {
            self.threads.set_selected(Some(thread));
        }
        self.resume_selected(motion, None)
    }

    fn resume_host_threads(&mut self, actions: &[Action]) {
        let (tracer, mut to_stop) = (self.debugger.tracer_mut(), Vec::new());
        for thread in tracer.threads() {
            let Some(action) = actions.iter().find(|action| action.threads.contains(thread)) else { continue };
            match (action.motion, tracer.motion(thread.tid).is_some()) {
                (Motion::Stop, true) => to_stop.push(thread),
                (Motion::Stop, false) | (_, true) => {}
                // The client cannot mean to resume a thread whose stop it has not taken yet.
                _ if self.run.is_unacknowledged(thread) => {}
                (motion, false) => {
                    let signal = action.signal.and_then(|number| self.profile.host_signal(number));
                    tracer.set_motion(thread.tid, Some(motion), signal);
                    self.synthetic.anchor.resume(tracer, thread, motion);
                }
            }
        }
        tracer.pause_threads(&tids(&to_stop));
        to_stop.into_iter().for_each(|thread| tracer.raise(thread, EventKind::Signal(0)));
    }

    pub(super) fn is_resumed(&self, thread: ThreadId) -> bool {
        match warp_of(thread.tid) {
            Some(warp) => self.gpu_motions.get(&thread.pid).is_some_and(|motion| motion.is_resumed(warp)),
            None => self.debugger.tracer().motion(thread.tid).is_some(),
        }
    }

    /// The stop that stands in for lldb's next resume. Unlike gdb, lldb takes one for a thread that it did not resume.
    fn focus_stop(&mut self) -> Option<StopReport> {
        let (thread, view) = self.synthetic.focus_switch.take_next_stop()?;
        let mut current = CurrentProcess::new(self.debugger, &self.threads);
        match current.gpu().and_then(|gpu| Ok(gpu.set_focus(view).map(|()| gpu.announce_focus(false))?)) {
            Ok(line) => self.console.write(line.unwrap_or_default()),
            // The user was told that nothing would run, so nothing does.
            Err(error) => {
                self.console.warn(error.context("the focus could not be moved"));
                return self.run.last_stop().cloned();
            }
        }
        Some(StopReport::trap(thread, Reason::Exception("CUDA focus".into())))
    }

    fn commanded_thread(&mut self) -> Option<ThreadId> {
        self.profile.quirks().steps_threads_aside.then(|| self.synthetic.replay_steps.commanded_thread())?
    }

    /// In a recording, the end of a step that only takes another thread off its breakpoint. No time passes.
    fn step_aside(&mut self, actions: &[Action]) -> Option<StopReport> {
        let commanded = (self.debugger.target() == Target::Replay).then(|| self.commanded_thread())??;
        let thread =
            self.find_thread(Some(ReplaySteps::lone_step(actions)?)).ok().filter(|&thread| thread != commanded)?;
        let pc = self.key_registers(thread)?.pc();
        let stop = self.debugger.gpu(thread.pid)?.end_step_of_exited_warp(warp_of(thread.tid)?, pc);
        self.describe_gpu_stop(thread.pid, stop)
    }

    fn repeated_watch_stop(&mut self, actions: &[Action]) -> Option<StopReport> {
        if self.debugger.cuda_processes().any(|cuda| cuda.gpu().watches_in_vain()) {
            self.console.warn_of_constant_watch();
        }
        let is_resumed = |thread| actions.iter().any(|action| action.threads.contains(thread));
        let (owner, address) = self.synthetic.watches.take_repeat(is_resumed)?;
        self.debugger.threads().contains(&owner).then(|| StopReport::trap(owner, watch_reason(address)))
    }

    /// Whether gdb has a new warp to stop, and the selected thread will do for the fake resume that makes it.
    pub(super) fn offer_fake_resume(&mut self) -> bool {
        let Some(selected) = self.threads.selected().filter(|_| self.run.is_non_stop()) else { return false };
        let is_presumed_running = |thread: &ThreadId| {
            let found = warp_of(thread.tid).zip(self.gpu_motions.get(&selected.pid));
            found.is_some_and(|(warp, motion)| motion.is_presumed_running(warp))
        };
        // The driver's threads are at none of the user's breakpoints, so gdb has nothing to step over.
        let is_offered = is_driver_thread(selected) && self.debugger.threads().iter().any(is_presumed_running);
        if is_offered {
            self.synthetic.focus_switch.expect_fake_resume(selected);
        }
        is_offered
    }

    /// Reports what there is to report, and sets going whatever should run.
    pub(super) fn advance(&mut self) {
        // In non-stop mode the client hears at once of a stopped process that is killed.
        if self.run.is_non_stop() && self.debugger.tracer().has_pending_events() {
            self.run.note_activity();
        }
        while self.run.is_running() {
            self.adjust_arming();
            self.flush_console();
            if let Some(report) = self.next_report() {
                self.report(report);
                continue;
            }
            let tracer = self.debugger.tracer_mut();
            tracer.proceed();
            if tracer.has_pending_events() {
                self.debugger.handle_internal_events();
            } else if tracer.expects_events() || self.gpu_motions.values().any(GpuMotion::has_resumed_warp) {
                return;
            } else {
                let survivor = self.debugger.threads().first().copied();
                let report = self.run.run_out(self.profile.dialect().nothing_resumed_reply, survivor);
                return report.into_iter().for_each(|report| self.report(report));
            }
        }
    }

    /// Arms the drivers that are needed, before their threads run, and lets the idle ones go dormant.
    fn adjust_arming(&mut self) {
        self.debugger.for_each_cuda(|cuda, tracer| {
            let motion = self.gpu_motions.entry(cuda.pid()).or_default();
            if !self.synthetic.anchor.is_shown() {
                cuda.continue_loads(tracer);
            }
            cuda.wake_if_needed(tracer);
            if cuda.gpu_mut().take_has_been_hit() {
                motion.note_idleness(false, Instant::now());
            }
            if motion.note_idleness(cuda.is_armed_in_vain(), Instant::now()) {
                cuda.go_dormant(tracer);
                // If the moment was a bad one, the wait starts again.
                motion.note_idleness(cuda.is_armed_in_vain(), Instant::now());
            }
            cuda.look_for_lost_stop(motion.is_free_running(), tracer);
        });
    }

    fn next_report(&mut self) -> Option<StopReport> {
        let from_gpus = |session: &mut Self| {
            let pids: Vec<i32> = session.debugger.cuda_processes().map(CudaProcess::pid).collect();
            pids.into_iter().find_map(|pid| session.next_gpu_report(pid))
        };
        let from_host =
            |session: &mut Self| session.debugger.tracer_mut().next_event().map(|event| session.describe_event(event));
        // A warp that the client is stepping goes before any host event. Otherwise the GPU is not restarted in vain.
        if self.gpu_motions.values().any(GpuMotion::is_step) {
            from_gpus(self).or_else(|| from_host(self))
        } else {
            from_host(self).or_else(|| from_gpus(self))
        }
    }

    /// Acts on Ctrl-C. No signal is sent, so it works on a program that blocks SIGINT, and does nothing to one that
    /// handles it.
    pub(super) fn interrupt(&mut self) {
        let quirks = self.profile.quirks();
        if self.run.interrupt(quirks.resumes_by_itself) == Interrupt::NotNow || self.interrupt_gpus() {
            return;
        }
        let tracer = self.debugger.tracer_mut();
        let resumed = |tracer: &crate::host::Tracer| {
            tracer.threads().into_iter().filter(|thread| tracer.motion(thread.tid).is_some()).collect::<Vec<_>>()
        };
        tracer.pause_threads(&tids(&resumed(tracer)));
        // An event that is waiting may be one that the client resumes from by itself, so this one is always added.
        let unsuitability = |thread: &ThreadId| (!self.threads.is_newest(thread.pid), tracer.has_event(thread.tid));
        if let Some(thread) = resumed(tracer).into_iter().min_by_key(unsuitability) {
            tracer.raise_after_others(thread, EventKind::Signal(quirks.interrupt_signal));
        }
    }
}
