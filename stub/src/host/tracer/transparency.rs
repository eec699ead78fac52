//! Hiding what tracing does to a process when no client is there to see it: job control and interrupted waits.

use std::io;
use std::time::{Duration, Instant};

use nix::libc::*;
use protocol_ext::thread_id::ThreadId;

use super::lifecycle::TRACE_OPTIONS;
use super::{Tracer, gone};
use crate::host::{ChildState, arch};
use crate::os::ptrace::{self, Command, JobChange, Status};

/// These and the waits on epoll sets fail with EINTR at any stop, where other calls start again. Nothing has happened
/// by then.
const INTERRUPTED_BY_STOPS: [c_long; 15] = [
    SYS_epoll_pwait2,
    SYS_rt_sigtimedwait,
    SYS_semop,
    SYS_semtimedop,
    SYS_io_getevents,
    SYS_io_uring_enter,
    SYS_accept,
    SYS_accept4,
    SYS_read,
    SYS_readv,
    SYS_recvfrom,
    SYS_recvmsg,
    SYS_write,
    SYS_sendto,
    SYS_sendmsg,
];

fn interrupted_wait(registers: &arch::General) -> Option<c_long> {
    registers
        .interrupted_syscall()
        .filter(|call| arch::EPOLL_WAITS.contains(call) || INTERRUPTED_BY_STOPS.contains(call))
}

impl Tracer {
    /// From now on, processes obey job control, and the tracer's own stops do not end their waits.
    pub fn be_transparent(&mut self) {
        self.is_transparent = true;
        self.interests.passed_signals = (1..=64).collect();
    }

    /// Makes a transparent tracer follow every descendant.
    pub fn follow_descendants(&mut self) {
        self.interests.forks = true;
    }

    pub(super) fn is_following(&self) -> bool {
        self.is_transparent && self.interests.forks
    }

    /// Spares a stopped thread that is being followed the stops that nobody needs. Only a first thread that has others
    /// stops at its exit, since it would give no other sign of that.
    pub(super) fn trim_options(&self, ThreadId { pid, tid }: ThreadId) {
        if let Some(process) = self.processes.get(&pid).filter(|process| self.is_following() && !process.was_attached) {
            let at_exit = if tid == pid && process.tids.len() > 1 { 0 } else { PTRACE_O_TRACEEXIT };
            let options = (TRACE_OPTIONS | PTRACE_O_EXITKILL) & !(PTRACE_O_TRACEVFORKDONE | at_exit);
            // This fails only for a thread that has been killed.
            let _ = ptrace::command(Command::SetOptions, tid, options);
        }
    }

    /// Keeps track of a child for [`Tracer::awaited_child`], whether or not it is traced.
    pub fn await_child(&mut self, pid: i32) {
        self.awaited = Some((pid, ChildState::Running));
    }

    pub fn awaited_child(&self) -> Option<ChildState> {
        self.awaited.map(|(_, state)| state)
    }

    pub(super) fn note_child_state(&mut self, tid: i32, new: ChildState) {
        if let Some((_, state @ (ChildState::Running | ChildState::Stopped(_)))) =
            self.awaited.as_mut().filter(|(pid, _)| *pid == tid)
        {
            *state = new;
        }
    }

    /// A child that is not traced tells of its stops only when it is asked.
    pub(super) fn ask_awaited_child(&mut self) {
        let Some((pid, _)) = self.awaited.filter(|&(pid, _)| !self.is_tracing(pid)) else { return };
        match ptrace::job_change(pid) {
            Some(JobChange::Stopped(signal)) => self.note_child_state(pid, ChildState::Stopped(signal)),
            Some(JobChange::Continued) => self.note_child_state(pid, ChildState::Running),
            None => {}
        }
    }

    pub(super) fn hide_stop(&mut self, ThreadId { pid, tid }: ThreadId, status: Status) -> io::Result<()> {
        match status {
            Status::Event(PTRACE_EVENT_STOP, SIGTRAP) => {
                self.note_child_state(pid, ChildState::Running);
                self.resume_interrupted_wait(tid)
            }
            Status::Event(PTRACE_EVENT_STOP, signal) => {
                self.note_child_state(pid, ChildState::Stopped(signal));
                Ok(())
            }
            Status::Signal(_) => self.resume_interrupted_wait(tid),
            _ => Ok(()),
        }
    }

    /// A traced thread wakes even for a signal that it ignores, and whenever it is paused. This has its wait go on.
    fn resume_interrupted_wait(&mut self, tid: i32) -> io::Result<()> {
        let mut registers = self.registers(tid)?;
        let Some(call) = interrupted_wait(&registers) else { return Ok(()) };
        let thread = self.threads.get_mut(&tid).ok_or_else(gone)?;
        // The time limit starts again with the call, so frequent signals would put it off for ever.
        let limit = u64::try_from(registers.syscall_argument(3) as i32).ok().map(Duration::from_millis);
        let limit = limit.filter(|_| arch::EPOLL_WAITS.contains(&call));
        let is_over = limit.is_some_and(|limit| thread.waits_since.get_or_insert_with(Instant::now).elapsed() > limit);
        if is_over {
            thread.waits_since = None;
            registers.set_result(0);
        } else {
            registers.restart_syscall()?;
        }
        self.set_registers(tid, &registers)
    }

    /// A thread whose timed wait was resumed stops at system calls until that wait has ended.
    pub(super) fn note_syscall_return(&mut self, tid: i32) -> io::Result<()> {
        if interrupted_wait(&self.registers(tid)?).is_none() {
            self.threads.get_mut(&tid).ok_or_else(gone)?.waits_since = None;
        }
        Ok(())
    }
}
