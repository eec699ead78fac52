//! Starting a program, stopped before its first instruction.

use anyhow::{Context, bail};
use nix::libc::{PTRACE_EVENT_EXEC, PTRACE_O_EXITKILL, PTRACE_O_TRACECLONE, PTRACE_O_TRACEFORK, PTRACE_O_TRACEVFORK};
use protocol_ext::thread_id::ThreadId;

use super::Tracer;
use super::lifecycle::TRACE_OPTIONS;
use crate::host::{Launch, Memory};
use crate::os::ptrace::{self, Command, Status};

impl Tracer {
    /// Returns the new process's id.
    pub fn launch(&mut self, launch: &Launch) -> anyhow::Result<i32> {
        let mut child = launch.start()?;
        let (pid, context) = (child.pid(), || format!("cannot run {}", launch.command[0].display()));

        // What the shell and the wrapper start on the way is not the user's.
        let options = TRACE_OPTIONS | PTRACE_O_EXITKILL;
        let early_options = options & !(PTRACE_O_TRACECLONE | PTRACE_O_TRACEFORK | PTRACE_O_TRACEVFORK);
        if let Err(error) = ptrace::command(Command::Seize, pid, early_options) {
            let _ = ptrace::signal_thread(pid, pid, nix::libc::SIGKILL);
            bail!("{}: ptrace is refused ({error}); in a container, add CAP_SYS_PTRACE", context());
        }
        child.release()?;
        if let Err(end) = run_through_execs(pid, launch.exec_count()) {
            bail!("{}: {}", context(), child.failure().map_or(end, |error| error.to_string()));
        }
        ptrace::command(Command::SetOptions, pid, options)?;
        let opened = self.add_process(pid, Memory::new(pid), false).memory.open().map(drop);
        self.add_thread(pid, pid);
        self.stopped.insert(pid);
        self.trim_options(ThreadId { pid, tid: pid });
        // With no client, a program that cannot be debugged can still be let go.
        if !self.is_transparent
            && let Err(error) = opened.context("it cannot be read").and_then(|()| self.check_architecture(pid))
        {
            self.kill(pid)?;
            return Err(error.context(context()));
        }
        Ok(pid)
    }
}

/// Ends outside the last `execve`, so that the first step executes the first instruction.
fn run_through_execs(pid: i32, mut remaining: usize) -> Result<(), String> {
    loop {
        let signal = match ptrace::wait(pid, true).map(|(_, status)| status) {
            Some(Status::Exited(code)) => return Err(format!("it exited with status {code} while starting")),
            Some(Status::Killed(signal)) => return Err(format!("signal {signal} killed it while starting")),
            None => return Err("it vanished while starting".into()),
            Some(Status::Syscall) => return Ok(()),
            Some(Status::Signal(signal)) => signal,
            Some(Status::Event(event, _)) => {
                remaining = remaining.saturating_sub((event == PTRACE_EVENT_EXEC).into());
                0
            }
        };
        let _ = ptrace::command(if remaining == 0 { Command::UntilSyscall } else { Command::Continue }, pid, signal);
    }
}
