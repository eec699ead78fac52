//! Attaching to processes, detaching from them and killing them.

use std::io;

use anyhow::{Context, bail};
use nix::libc::*;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::Tracer;
use crate::host::{EventKind, Memory, arch};
use crate::os::procfs;
use crate::os::ptrace::{self, Command};

pub(super) const TRACE_OPTIONS: i32 = PTRACE_O_TRACECLONE
    | PTRACE_O_TRACEFORK
    | PTRACE_O_TRACEVFORK
    | PTRACE_O_TRACEVFORKDONE
    | PTRACE_O_TRACEEXEC
    | PTRACE_O_TRACEEXIT
    | PTRACE_O_TRACESYSGOOD;

/// Why ptrace was refused, and what to do about it.
fn explain_refusal(pid: i32, error: &io::Error) -> String {
    let scope = procfs::read_text("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
    let status = procfs::status(pid);
    match status.as_ref().map(|status| status.tracerpid).filter(|&tracer| tracer != 0) {
        _ if error.raw_os_error() == Some(ESRCH) => "there is no such process".into(),
        _ if status.is_some_and(|status| status.state.starts_with('Z')) => "it has already exited".into(),
        Some(tracer) => format!("process {tracer} is already debugging it; detach that first"),
        None if ["", "0"].contains(&scope.trim()) => {
            format!("{error}; run warpstub as the process's owner, with CAP_SYS_PTRACE in a container")
        }
        None => format!("{error}; allow it with `sysctl kernel.yama.ptrace_scope=0`, or run warpstub as root"),
    }
}

impl Tracer {
    /// Leaves every thread stopped. Threads are seized, so no signal is sent, and none is left over if the stub dies.
    pub fn attach(&mut self, pid: i32) -> anyhow::Result<()> {
        let context = || format!("cannot attach to process {pid}");
        if let Some(leader) = procfs::status(pid).map(|status| status.tgid).filter(|&leader| leader != pid) {
            bail!("{}: it is a thread; attach to process {leader}", context());
        }
        if let Err(error) = ptrace::command(Command::Seize, pid, TRACE_OPTIONS) {
            bail!("{}: {}", context(), explain_refusal(pid, &error));
        }
        self.add_process(pid, Memory::new(pid).with_restorer(!self.is_transparent), true)
            .memory
            .open()
            .with_context(context)?;
        self.add_thread(pid, pid);
        // A thread that is not seized yet can start more.
        loop {
            let mut found = procfs::tids(pid);
            found.retain(|tid| {
                !self.threads.contains_key(tid) && ptrace::command(Command::Seize, *tid, TRACE_OPTIONS).is_ok()
            });
            found.iter().for_each(|&tid| _ = self.add_thread(pid, tid));
            self.pause(Some(pid));
            if found.is_empty() {
                break;
            }
        }
        self.tids_of(pid).into_iter().for_each(|tid| self.set_motion(tid, None, None));
        self.events.retain(|event| event.thread.pid != pid || event.kind != EventKind::Created);
        if let Err(error) = self.check_architecture(pid) {
            self.detach(pid)?;
            return Err(error.context(context()));
        }
        Ok(())
    }

    pub fn check_architecture(&mut self, pid: i32) -> anyhow::Result<()> {
        match arch::General::read(self.live_tid(pid)) {
            Err(error) if error.kind() == io::ErrorKind::Unsupported => {
                bail!("it is not a 64-bit program; use gdbserver for it")
            }
            result => result.map(drop).context("it has exited"),
        }
    }

    /// A process that was attached to outlives the stub, and would die at a hook if the stub were killed. The
    /// restorer needs a moment, so while nothing in the process runs, it has none.
    pub fn lift_idle_hooks(&mut self) {
        let attached =
            self.processes.values_mut().take_while(|_| !self.is_transparent).filter(|found| found.was_attached);
        for process in attached.filter(|process| process.tids.is_subset(&self.stopped)) {
            process.memory.set_hooks_lifted(true);
        }
    }

    /// Whether the process has ended without the client's hearing of it. If so, it never will.
    fn discard_end(&mut self, pid: i32) -> bool {
        let count = self.events.len();
        self.events.retain(|event| event.thread.pid != pid || self.processes.contains_key(&pid));
        self.events.len() < count
    }

    /// Lets the process run on as if it had never been debugged.
    pub fn detach(&mut self, pid: i32) -> io::Result<()> {
        self.pause(Some(pid));
        if self.discard_end(pid) {
            return Ok(());
        }
        self.process(pid)?.memory.update_all_sites(|site| (site.client, site.is_hook) = (None, false));
        for tid in self.tids_of(pid) {
            let Some(thread) = self.threads.get_mut(&tid) else { continue };
            let _ = arch::DebugRegisters::default().apply(tid, &mut thread.debug_values);
            let is_for_program = |signal: &i32| match &self.interests.program_signals {
                Some(signals) => signals.contains(signal) && *signal != SIGTRAP,
                None => ![SIGTRAP, SIGINT].contains(signal),
            };
            let signal = thread
                .stop_signal
                .and_then(|stop| thread.signals_to_deliver.pop_front().or(Some(stop).filter(is_for_program)));
            for extra in std::mem::take(&mut thread.signals_to_deliver) {
                let _ = ptrace::signal_thread(pid, tid, extra);
            }
            // This fails for a thread that has been killed meanwhile, which `collect` then reaps.
            let _ = ptrace::command(Command::Detach, tid, signal.unwrap_or(0));
        }
        self.forget_process(pid);
        Ok(())
    }

    /// Returns once the process is gone. Its end is not queued as an event.
    pub fn kill(&mut self, pid: i32) -> io::Result<()> {
        if self.discard_end(pid) {
            return Ok(());
        }
        self.process(pid)?;
        let unreported =
            self.events.iter().filter(|event| event.thread.pid == pid).filter_map(|event| match event.kind {
                EventKind::Fork(child) | EventKind::Vfork(child) => Some(child),
                _ => None,
            });
        for child in unreported.collect::<Vec<_>>() {
            let _ = self.kill(child);
        }
        kill(Pid::from_raw(pid), Signal::SIGKILL)?;
        while self.processes.contains_key(&pid) {
            self.collect_next();
        }
        self.events.retain(|event| event.thread.pid != pid);
        Ok(())
    }
}
