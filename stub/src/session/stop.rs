//! A stop that the client is to hear of.

use gpu_target::FaultKind;
use nix::libc::{SIGABRT, SIGBUS, SIGILL, SIGSEGV, SIGTRAP};
use protocol_ext::reply::Reason;
use protocol_ext::thread_id::ThreadId;

/// Signals have Linux's numbers here. Registers are added when the stop is sent.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum StopReport {
    Thread { thread: ThreadId, signal: i32, reason: Reason },
    ThreadExited { thread: ThreadId, status: u8 },
    Exited { pid: i32, status: u8 },
    Killed { pid: i32, signal: i32 },
    NothingResumed,
}

impl StopReport {
    pub fn trap(thread: ThreadId, reason: Reason) -> Self {
        Self::Thread { thread, signal: SIGTRAP, reason }
    }

    /// The stop of a thread that stopped only because it was asked to.
    pub fn paused(thread: ThreadId) -> Self {
        Self::Thread { thread, signal: 0, reason: Reason::Signal }
    }

    /// The thread that has stopped, if it still exists.
    pub fn thread(&self) -> Option<ThreadId> {
        if let Self::Thread { thread, .. } = self { Some(*thread) } else { None }
    }

    pub fn is_in_process(&self, pid: i32) -> bool {
        self.thread().is_some_and(|thread| thread.pid == pid)
    }
}

/// The signal that a host thread would get for the same mistake.
pub(super) fn signal_for(kind: FaultKind) -> i32 {
    match kind {
        FaultKind::BadAddress => SIGSEGV,
        FaultKind::Misaligned => SIGBUS,
        FaultKind::BadInstruction | FaultKind::Trap => SIGILL,
        FaultKind::Assertion => SIGABRT,
    }
}
