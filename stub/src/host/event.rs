//! What happens in host processes.

use protocol_ext::request::PointKind;
use protocol_ext::thread_id::ThreadId;

use crate::os::proxy::Termination;

/// Something that the client should hear of.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum EventKind {
    Signal(i32),
    Stepped,
    Breakpoint(u64),
    HardwareBreakpoint(u64),
    Watchpoint(PointKind, u64),
    Fork(i32),
    Vfork(i32),
    VforkDone,
    Exec,
    SyscallEntry(u64),
    SyscallReturn(u64),
    Created,
    ThreadExited(u8),
    Exited(u8),
    Killed(i32),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Event {
    pub thread: ThreadId,
    pub kind: EventKind,
}

/// Something that the stub itself acts on, whether or not the client hears of it. The thread is still stopped.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum InternalEvent {
    Hook { thread: ThreadId, address: u64 },
    Forked { parent: i32, child: i32 },
    Executed(i32),
    Ended(i32),
}

/// What a child's parent can know of it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ChildState {
    Running,
    /// This signal has stopped it.
    Stopped(i32),
    Ended(Termination),
}
