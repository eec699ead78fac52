//! Host processes, by ptrace. Nothing here knows of GPUs.
//!
//! Each thread has a *motion*, which is what the client wants of it, apart from whether it is really running. Events
//! wait in a queue until they are asked for. All-stop and non-stop are then two ways of using one [`Tracer`].

mod breakpoints;
mod calls;
mod events;
mod launch;
pub mod libraries;
mod lifecycle;
mod memory;
pub mod osdata;
pub mod procfs;
mod promotion;
mod resume;
pub mod signals;
mod sys;
pub mod x86_64;

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::io;
use std::os::fd::{AsFd, BorrowedFd};

pub use calls::Unattended;
pub use launch::{Launch, find_program};
pub use memory::Memory;
use nix::sys::signal::Signal;
use nix::sys::signalfd::SignalFd;
use protocol_ext::request::{Motion, Point, PointKind};
use protocol_ext::thread_id::ThreadId;
pub use sys::{WriteBan, in_mount_namespace_of, read_signal_info, write_signal_info};
pub use x86_64 as arch;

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

impl EventKind {
    /// For the end of a process: its status, as a shell would give it.
    pub fn exit_status(&self) -> Option<u8> {
        match *self {
            Self::Exited(status) => Some(status),
            Self::Killed(signal) => Some(128 + signal as u8),
            _ => None,
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Event {
    pub thread: ThreadId,
    pub kind: EventKind,
}

/// Something that the stub itself acts on, whether or not the client hears of it. The thread is still stopped.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Milestone {
    Hook { thread: ThreadId, address: u64 },
    Forked { parent: i32, child: i32 },
    Executed(i32),
    Ended(i32),
}

/// What the client has asked to hear of.
#[derive(Debug, Default)]
pub struct Interests {
    pub forks: bool,
    pub vforks: bool,
    pub threads: bool,
    /// Breakpoint instructions that are part of the program count as breakpoints, and not as signals.
    pub embedded_breakpoints: bool,
    /// Signals that go straight to the program.
    pub passed_signals: HashSet<i32>,
    /// Signals that a detach may deliver. `None` until the client says.
    pub program_signals: Option<HashSet<i32>>,
    /// While the stub runs a process by itself: the only threads that stop at the client's breakpoints.
    pub attended: Option<HashSet<i32>>,
}

impl Interests {
    /// What was said of signals still holds for a detach on the client's behalf.
    pub fn forget_client(&mut self) {
        *self = Self { program_signals: self.program_signals.take(), ..Self::default() };
    }
}

#[derive(Debug)]
pub struct Process {
    pub memory: Memory,
    pub was_attached: bool,
    /// System calls to stop at; all of them, if the list is empty.
    pub caught_syscalls: Option<Vec<u64>>,
    debug_registers: arch::DebugRegisters,
    /// The breakpoint that a debug register stands in for.
    promoted: Option<Point>,
    /// Every thread is on its way out, by an exit, a signal or an exec.
    is_dying: bool,
    /// A child whose fork the client has not heard of yet.
    is_hidden: bool,
}

#[derive(Debug, Default)]
struct Thread {
    pid: i32,
    /// Threads are listed in the order in which they appeared.
    serial: u64,
    motion: Option<Motion>,
    is_running: bool,
    /// It was last resumed for one instruction.
    is_stepping: bool,
    /// It has been asked to stop.
    is_pausing: bool,
    /// The signal that it stopped for. Only at such a stop can ptrace deliver one.
    stop_signal: Option<i32>,
    signals_to_deliver: VecDeque<i32>,
    /// Signals that were sent to it for the client, and are not news when they arrive.
    signals_in_flight: Vec<i32>,
    /// The breakpoint that it has hit in vain, and must be taken past.
    stuck_at: Option<u64>,
    /// The child of its vfork, until that execs or exits.
    vfork_child: Option<i32>,
    registers: Option<arch::General>,
    /// What its debug registers hold.
    debug_values: arch::DebugValues,
}

/// Every debugged process. All its methods must be called from one thread.
#[derive(Debug)]
pub struct Tracer {
    pub interests: Interests,
    /// A child whose status is kept here when it ends, traced or not.
    pub awaited: Option<(i32, Option<u8>)>,
    processes: BTreeMap<i32, Process>,
    threads: BTreeMap<i32, Thread>,
    thread_count: u64,
    events: VecDeque<Event>,
    milestones: Vec<Milestone>,
    /// New threads whose first stop arrived before their parent's event.
    unclaimed: HashMap<i32, sys::Status>,
    /// The thread that is being stepped with this breakpoint lifted. Nothing else in its process runs meanwhile.
    stepping_over: Option<(ThreadId, u64)>,
    child_signals: SignalFd,
}

fn gone() -> io::Error {
    io::Error::new(io::ErrorKind::NotFound, "no such thread or process")
}

impl Tracer {
    pub fn new() -> io::Result<Self> {
        Ok(Self {
            interests: Interests::default(),
            awaited: None,
            processes: BTreeMap::new(),
            threads: BTreeMap::new(),
            thread_count: 0,
            events: VecDeque::new(),
            milestones: Vec::new(),
            unclaimed: HashMap::new(),
            stepping_over: None,
            child_signals: signals::divert(&[Signal::SIGCHLD])?,
        })
    }

    /// Readable when [`Tracer::collect`] has work.
    pub fn doorbell(&self) -> BorrowedFd<'_> {
        self.child_signals.as_fd()
    }

    pub fn pids(&self) -> Vec<i32> {
        self.processes.iter().filter(|(_, process)| !process.is_hidden).map(|(&pid, _)| pid).collect()
    }

    pub fn process(&mut self, pid: i32) -> io::Result<&mut Process> {
        self.processes.get_mut(&pid).ok_or_else(gone)
    }

    pub fn is_alive(&self, pid: i32) -> bool {
        self.processes.get(&pid).is_some_and(|process| !process.is_dying)
    }

    pub fn threads(&self) -> Vec<ThreadId> {
        let visible = self
            .threads
            .iter()
            .filter(|(_, thread)| self.processes.get(&thread.pid).is_some_and(|found| !found.is_hidden));
        let mut threads: Vec<_> =
            visible.map(|(&tid, thread)| (thread.serial, ThreadId { pid: thread.pid, tid })).collect();
        threads.sort_unstable();
        threads.into_iter().map(|(_, id)| id).collect()
    }

    pub fn thread(&self, tid: i32) -> Option<ThreadId> {
        self.threads.get(&tid).map(|thread| ThreadId { pid: thread.pid, tid })
    }

    /// A thread through which to look at the process. Once its first has exited, `/proc/PID` is mostly empty.
    pub fn live_tid(&self, pid: i32) -> i32 {
        self.thread(pid).map(|_| pid).or_else(|| self.tids_of(pid).first().copied()).unwrap_or(pid)
    }

    fn tids_of(&self, pid: i32) -> Vec<i32> {
        self.threads.iter().filter(|(_, thread)| thread.pid == pid).map(|(&tid, _)| tid).collect()
    }

    pub fn take_milestones(&mut self) -> Vec<Milestone> {
        std::mem::take(&mut self.milestones)
    }

    pub fn registers(&mut self, tid: i32) -> io::Result<arch::General> {
        let thread = self.threads.get_mut(&tid).ok_or_else(gone)?;
        if let Some(registers) = thread.registers {
            return Ok(registers);
        }
        Ok(*thread.registers.insert(arch::General::read(tid)?))
    }

    pub fn set_registers(&mut self, tid: i32, registers: &arch::General) -> io::Result<()> {
        // The kernel adjusts some, so they are read back when next needed.
        self.threads.get_mut(&tid).ok_or_else(gone)?.registers = None;
        registers.write(tid)
    }

    fn add_thread(&mut self, pid: i32, tid: i32) -> &mut Thread {
        self.thread_count += 1;
        self.threads.entry(tid).insert_entry(Thread { pid, serial: self.thread_count, ..Thread::default() }).into_mut()
    }

    fn add_process(&mut self, pid: i32, memory: Memory, was_attached: bool) -> &mut Process {
        let debug_registers = Default::default();
        let process = Process {
            memory,
            was_attached,
            caught_syscalls: None,
            debug_registers,
            promoted: None,
            is_dying: false,
            is_hidden: false,
        };
        self.processes.entry(pid).insert_entry(process).into_mut()
    }
}
