//! Starting, attaching to, detaching from and killing processes.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

use anyhow::Result;
use gpu_target::Stop;
use nix::libc::{SIGKILL, SIGTRAP};
use protocol_ext::reply::Reason;
use protocol_ext::request::{Action, Motion};
use protocol_ext::thread_id::{ThreadId, Threads};

use super::{Session, Stage};
use crate::cuda::{CudaProcess, warp_of};
use crate::log;
use crate::session::reply::{Reply, text};
use crate::session::stop::StopReport;

impl Session<'_> {
    /// Finds the stop that a new client is to see first.
    pub(super) fn begin(&mut self, earlier_stop: Option<StopReport>) {
        if let Some(&pid) = self.debugger.pids().first() {
            self.add_process(pid);
        }
        if let Some(StopReport::Thread { thread, signal, reason }) = earlier_stop
            && self.find_thread(Some(thread.into())).is_ok()
        {
            // The earlier client's breakpoints are gone, and a fork or an exec must not be followed twice.
            let reason = if matches!(reason, Reason::Exception(_)) { reason } else { Reason::Signal };
            self.remember(&StopReport::Thread { thread, signal, reason });
        }
    }

    /// Makes a stopped process the current one, and returns the stop that the client should see first.
    fn add_process(&mut self, pid: i32) -> StopReport {
        let tracer = self.debugger.tracer();
        let signal = if tracer.was_attached(pid).unwrap_or(false) { 0 } else { SIGTRAP };
        let host =
            StopReport::Thread { thread: ThreadId { pid, tid: tracer.live_tid(pid) }, signal, reason: Reason::Signal };
        let gpu_stop = self.debugger.cuda_mut(pid).and_then(CudaProcess::take_first_stop);
        // gdb expects an attach to stop in the first thread, unless something has gone wrong.
        let gpu_stop = gpu_stop.filter(|stop| self.debugger.target().is_file() || matches!(stop, Stop::Fault { .. }));
        let report = gpu_stop.and_then(|stop| self.describe_gpu_stop(pid, stop)).unwrap_or(host);
        // No text can go with this stop, and later it would be out of place. `cuda status` gives it.
        self.console.take();
        self.threads.add_process(pid);
        self.stage = Stage::Debugging;
        self.remember(&report);
        report
    }

    /// An empty first word stands for the program that was run last.
    pub(super) fn start_program(&mut self, words: Vec<Vec<u8>>) -> Result<Reply> {
        let launch = self.debugger.launch_mut();
        let mut words = words.into_iter().map(OsString::from_vec);
        let program = words.next().filter(|word| !word.is_empty()).or(launch.command.first().cloned());
        launch.command = program.map(|program| [program].into_iter().chain(words).collect()).unwrap_or_default();
        let report = self.launch()?;
        text(self.encode(&report))
    }

    fn launch(&mut self) -> Result<StopReport> {
        // gdb 13 says only that the run failed, so the reason is logged too.
        let (pid, warning) = self.debugger.start_program().inspect_err(|error| log::problem(error))?;
        let report = self.add_process(pid);
        self.console.write(warning.unwrap_or_default());
        Ok(report)
    }

    pub(super) fn restart(&mut self) -> Result<Reply> {
        if let Err(error) = self.kill_all().and_then(|_| self.launch()) {
            self.stage = Stage::RestartFailed(format!("{error:#}"));
        }
        Ok(None)
    }

    pub(super) fn attach(&mut self, pid: i32) -> Result<Reply> {
        self.debugger.attach(pid).inspect_err(|error| log::problem(error))?;
        let report = self.add_process(pid);
        if !self.run.is_non_stop() {
            return text(self.encode(&report));
        }
        // The client takes the threads to be running, and asks for the stops that it wants.
        let faulted = report.thread().filter(|thread| warp_of(thread.tid).is_some());
        self.release_threads(pid, faulted);
        self.connection.send(b"OK");
        if faulted.is_some() {
            self.report(report);
        }
        Ok(None)
    }

    /// After an attach in non-stop mode, this lets every thread and warp of the process run on, but for one.
    pub(super) fn release_threads(&mut self, pid: i32, kept: Option<ThreadId>) {
        let tracer = self.debugger.tracer_mut();
        for thread in tracer.threads_of(pid).into_iter().filter(|&thread| Some(thread) != kept) {
            tracer.set_motion(thread.tid, Some(Motion::Continue), None);
        }
        if kept.is_none_or(|thread| warp_of(thread.tid).is_none()) {
            let threads = Threads { pid: Some(pid), tid: None };
            self.resume_gpu(pid, &[Action { threads, motion: Motion::Continue, signal: None }]);
        }
        self.run.note_activity();
    }

    pub(super) fn was_attached(&mut self, pid: Option<i32>) -> Result<Reply> {
        let pid = pid.map_or_else(|| self.pid(), Ok)?;
        text(if self.debugger.target().is_file() || self.debugger.tracer().was_attached(pid)? { "1" } else { "0" })
    }

    pub(super) fn detach(&mut self, pid: Option<i32>) -> Result<()> {
        let pid = pid.map_or_else(|| self.pid(), Ok)?;
        self.debugger.detach(pid)?;
        self.forget_process(pid);
        Ok(())
    }

    pub(super) fn kill(&mut self, pid: i32) -> Result<()> {
        // A client without process ids makes one up.
        let pid = if self.profile.dialect().multiprocess { pid } else { self.pid()? };
        self.debugger.kill(pid)?;
        self.forget_process(pid);
        Ok(())
    }

    pub(super) fn kill_all(&mut self) -> Result<Reply> {
        let pids = self.debugger.pids();
        for &pid in &pids {
            self.debugger.kill(pid)?;
            self.forget_process(pid);
        }
        let reported = pids.first().filter(|_| self.profile.quirks().expects_reply_to_kill);
        Ok(reported.map(|&pid| self.encode(&StopReport::Killed { pid, signal: SIGKILL })))
    }

    pub(super) fn forget_process(&mut self, pid: i32) {
        self.gpu_motions.remove(&pid);
        self.threads.forget_process(pid);
        self.synthetic.anchor.forget_process(pid);
        self.run.forget_process(pid);
        if self.stage == Stage::Debugging && (self.debugger.target().is_file() || self.debugger.pids().is_empty()) {
            self.stage = Stage::Finished;
        }
        let tracer = self.debugger.tracer();
        if !tracer.expects_events() && !tracer.has_pending_events() && self.gpu_motions.is_empty() {
            self.run.settle();
        }
    }
}
