//! Starting, attaching to, detaching from and killing processes.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

use anyhow::Result;
use nix::libc::{SIGKILL, SIGTRAP};
use protocol_ext::reply::Reason;
use protocol_ext::request::{Action, Motion};
use protocol_ext::thread_id::{ThreadId, Threads};

use super::stops::Report;
use super::{Reply, Session, ok, text};
use crate::gpu::warp_of;
use crate::log;

impl Session<'_> {
    /// Makes a stopped process the current one, with the stop that a client should see first.
    pub(super) fn take_up(&mut self, pid: i32) -> Report {
        let tracer = &mut self.debugger.tracer;
        let signal = if tracer.process(pid).is_ok_and(|process| process.was_attached) { 0 } else { SIGTRAP };
        let host =
            Report::Thread { thread: ThreadId { pid, tid: tracer.live_tid(pid) }, signal, reason: Reason::Signal };
        let is_dump = self.debugger.is_dump();
        let gpu_stop = self
            .debugger
            .sides
            .get_mut(&pid)
            .and_then(|side| side.first_stop.take_if(|_| !is_dump).or(side.first_stop.clone()));
        // gdb expects an attach to stop in the first thread, unless something has gone wrong.
        let gpu_stop = gpu_stop.filter(|stop| is_dump || matches!(stop, gpu_target::Stop::Fault { .. }));
        let report = gpu_stop.and_then(|stop| self.describe_gpu_stop(pid, stop)).unwrap_or(host);
        // No text can go with this stop, and later it would be out of place. `cuda status` gives it.
        self.console.clear();
        self.known_threads.remove(&pid);
        (self.is_finished, self.newest_pid) = (false, Some(pid));
        self.remember(&report);
        report
    }

    pub(super) fn start_program(&mut self, words: Vec<Vec<u8>>) -> Result<Reply> {
        let mut command: Vec<OsString> = words.into_iter().map(OsString::from_vec).collect();
        if command.first().is_none_or(|program| program.is_empty()) {
            match self.debugger.launch.command.first() {
                Some(previous) => drop(command.splice(..command.len().min(1), [previous.clone()])),
                None => command.clear(),
            }
        }
        self.debugger.launch.command = command;
        let report = self.start_again()?;
        text(self.encode(&report))
    }

    fn start_again(&mut self) -> Result<Report> {
        // gdb 13 says only that the run failed.
        let (pid, warning) = self.debugger.start_program().inspect_err(|error| log::problem(error))?;
        let report = self.take_up(pid);
        self.console.extend(warning);
        Ok(report)
    }

    pub(super) fn restart(&mut self) -> Result<Reply> {
        self.kill_all()?;
        let _ = self.start_again();
        Ok(None)
    }

    pub(super) fn attach(&mut self, pid: i32) -> Result<Reply> {
        self.debugger.attach(pid).inspect_err(|error| log::problem(error))?;
        let report = self.take_up(pid);
        if !self.is_non_stop {
            return text(self.encode(&report));
        }
        // The client takes the threads to be running, and asks for the stops that it wants.
        let faulted = report.thread().filter(|thread| warp_of(thread.tid).is_some());
        self.release_threads(pid, faulted);
        self.connection.send(b"OK");
        faulted.inspect(|_| self.report(report));
        Ok(None)
    }

    /// After an attach in non-stop mode: lets every thread and warp of the process run on, but for one.
    pub(super) fn release_threads(&mut self, pid: i32, kept: Option<ThreadId>) {
        for thread in self.debugger.tracer.threads() {
            if thread.pid == pid && Some(thread) != kept {
                self.debugger.tracer.set_motion(thread.tid, Some(Motion::Continue), None);
            }
        }
        if kept.is_none_or(|thread| warp_of(thread.tid).is_none()) {
            let threads = Threads { pid: Some(pid), tid: None };
            self.resume_gpu(pid, &[Action { threads, motion: Motion::Continue, signal: None }]);
        }
        self.is_running = true;
    }

    pub(super) fn was_attached(&mut self, pid: Option<i32>) -> Result<Reply> {
        let pid = pid.map_or_else(|| self.pid(), Ok)?;
        text(if self.debugger.is_dump() || self.debugger.tracer.process(pid)?.was_attached { "1" } else { "0" })
    }

    pub(super) fn detach(&mut self, pid: Option<i32>) -> Result<Reply> {
        let pid = pid.map_or_else(|| self.pid(), Ok)?;
        self.debugger.detach(pid)?;
        self.forget_process(pid);
        ok()
    }

    pub(super) fn kill(&mut self, pid: i32) -> Result<Reply> {
        // A client without process ids makes one up.
        let pid = if self.dialect.multiprocess { pid } else { self.pid()? };
        self.debugger.kill(pid)?;
        self.forget_process(pid);
        ok()
    }

    pub(super) fn kill_all(&mut self) -> Result<Reply> {
        let pids = self.debugger.pids();
        for &pid in &pids {
            self.debugger.kill(pid)?;
            self.forget_process(pid);
        }
        // lldb waits for word of the end. gdb does not, and would take it for the next reply.
        Ok(pids.first().filter(|_| self.dialect.lldb).map(|&pid| self.encode(&Report::Killed { pid, signal: SIGKILL })))
    }

    pub(super) fn forget_process(&mut self, pid: i32) {
        self.gpu_motions.remove(&pid);
        self.known_threads.remove(&pid);
        self.at_anchor.take_if(|(thread, _)| thread.pid == pid);
        self.last_stop.take_if(|report| report.thread().is_some_and(|thread| thread.pid == pid));
        // The client has been sent the first stop, and will still acknowledge it.
        let mut index = 0..;
        self.unacknowledged
            .retain(|report| index.next() == Some(0) || report.thread().is_none_or(|thread| thread.pid != pid));
        self.is_finished = self.debugger.is_dump() || self.debugger.pids().is_empty();
        self.is_running &=
            self.debugger.tracer.expects_events() || self.debugger.tracer.has_news() || !self.gpu_motions.is_empty();
    }

    pub(super) fn catch_syscalls(&mut self, numbers: Option<Vec<u64>>) -> Result<Reply> {
        let pid = self.pid()?;
        self.debugger.tracer.process(pid)?.caught_syscalls = numbers;
        // A running thread keeps the way in which it was resumed.
        self.debugger.tracer.pause(Some(pid));
        ok()
    }
}
