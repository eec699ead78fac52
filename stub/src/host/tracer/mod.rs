//! The threads and processes that the stub traces.
//!
//! Each thread has a *motion*, which is what the client wants of it, apart from whether it is really running. Events
//! wait in a queue until they are asked for. All-stop and non-stop are then two ways of using one [`Tracer`].

mod breakpoints;
mod calls;
mod collecting;
mod collection_plan;
mod lifecycle;
mod promotion;
mod resume;
mod starting;
mod statuses;
mod transparency;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet, VecDeque};
use std::io;
use std::task::{Context, Poll};
use std::time::Instant;

pub use calls::RunnableThreads;
use nix::sys::signal::Signal;
use protocol_ext::request::{Motion, Point};
use protocol_ext::thread_id::ThreadId;

use super::{ChildState, Event, InternalEvent, Memory, arch};
use crate::os::ptrace::Status;
use crate::os::runtime::Runtime;
use crate::os::signals::Signals;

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
    /// Signals that a detach may deliver, once the client has said which.
    pub program_signals: Option<HashSet<i32>>,
    /// A process that the stub is running by itself, and those of its threads that the client has resumed.
    unattended: Option<(i32, HashSet<i32>)>,
}

impl Interests {
    /// Whether the thread runs only for the stub's own purposes, so that nobody is to hear of what it does.
    fn is_unattended(&self, thread: ThreadId) -> bool {
        self.unattended.as_ref().is_some_and(|(pid, resumed)| thread.pid == *pid && !resumed.contains(&thread.tid))
    }

    /// What was said of signals still holds for a detach on the client's behalf.
    pub fn forget_client(&mut self) {
        *self = Self { program_signals: self.program_signals.take(), ..Self::default() };
    }
}

#[derive(Debug)]
struct Process {
    memory: Memory,
    tids: BTreeSet<i32>,
    /// The thread that made it by a vfork, until it execs.
    vfork_parent: Option<i32>,
    was_attached: bool,
    /// System calls to stop at. An empty list means all of them.
    caught_syscalls: Option<Vec<u64>>,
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
    /// Job control has stopped it.
    is_job_stopped: bool,
    /// When its wait with a time limit was first interrupted.
    waits_since: Option<Instant>,
    /// It was last resumed for one instruction.
    is_stepping: bool,
    /// It has been asked to stop.
    is_pausing: bool,
    /// The signal that it stopped for. Only at such a stop can ptrace deliver one.
    stop_signal: Option<i32>,
    signals_to_deliver: VecDeque<i32>,
    /// Signals that were sent to it for the client, and are not news when they arrive.
    signals_in_flight: Vec<i32>,
    /// A breakpoint that it has hit with nothing to report, and must be stepped past.
    stuck_at: Option<u64>,
    /// It is at a blocking hook, or at an exec that is being followed, and stays there until [`Tracer::release`].
    awaits_handler: bool,
    /// It is running code for the stub's sake, so the threads that it starts are assistants.
    starts_assistants: bool,
    /// It was started for the stub's sake, and is no thread of the program's own.
    is_assistant: bool,
    /// The child of its vfork, until that execs or exits.
    vfork_child: Option<i32>,
    registers: Option<arch::General>,
    /// What its debug registers hold.
    debug_values: arch::DebugValues,
}

/// Every debugged process. All its methods must be called from one thread.
#[derive(Debug)]
pub struct Tracer {
    interests: Interests,
    is_transparent: bool,
    awaited: Option<(i32, ChildState)>,
    processes: BTreeMap<i32, Process>,
    threads: BTreeMap<i32, Thread>,
    /// The threads that are not running.
    stopped: BTreeSet<i32>,
    thread_count: u64,
    collection: collection_plan::CollectionPlan,
    events: VecDeque<Event>,
    internal_events: Vec<InternalEvent>,
    /// New threads whose first stop arrived before their parent's event.
    unclaimed: HashMap<i32, Status>,
    /// The thread that is being stepped with this breakpoint lifted. Nothing else in its process runs meanwhile.
    stepping_over: Option<(ThreadId, u64)>,
    child_signals: Signals,
    runtime: Runtime,
}

fn gone() -> io::Error {
    io::Error::new(io::ErrorKind::NotFound, "no such thread or process")
}

impl Tracer {
    pub fn new() -> io::Result<Self> {
        Ok(Self {
            interests: Interests::default(),
            is_transparent: false,
            awaited: None,
            processes: BTreeMap::new(),
            threads: BTreeMap::new(),
            stopped: BTreeSet::new(),
            thread_count: 0,
            collection: Default::default(),
            events: VecDeque::new(),
            internal_events: Vec::new(),
            unclaimed: HashMap::new(),
            stepping_over: None,
            child_signals: Signals::catch(&[Signal::SIGCHLD])?,
            runtime: Runtime::get()?,
        })
    }

    /// Is ready when a child may have a new status. The caller must then call [`Tracer::collect`].
    pub fn poll_statuses(&self, context: &mut Context) -> Poll<()> {
        self.child_signals.watched().poll_arrival(context)
    }

    pub fn interests(&mut self) -> &mut Interests {
        &mut self.interests
    }

    pub fn pids(&self) -> Vec<i32> {
        self.processes.iter().filter(|(_, process)| !process.is_hidden).map(|(&pid, _)| pid).collect()
    }

    fn process(&mut self, pid: i32) -> io::Result<&mut Process> {
        self.processes.get_mut(&pid).ok_or_else(gone)
    }

    pub fn is_tracing(&self, pid: i32) -> bool {
        self.processes.contains_key(&pid)
    }

    pub fn memory(&self, pid: i32) -> io::Result<&Memory> {
        Ok(&self.processes.get(&pid).ok_or_else(gone)?.memory)
    }

    pub fn memory_mut(&mut self, pid: i32) -> io::Result<&mut Memory> {
        Ok(&mut self.process(pid)?.memory)
    }

    pub fn was_attached(&self, pid: i32) -> io::Result<bool> {
        Ok(self.processes.get(&pid).ok_or_else(gone)?.was_attached)
    }

    /// Makes a process that the stub has started count as attached, so that a client that leaves does not kill it.
    pub fn treat_as_attached(&mut self, pid: i32) -> io::Result<()> {
        self.process(pid)?.was_attached = true;
        Ok(())
    }

    /// `None` catches no system call, and an empty list every one.
    pub fn catch_syscalls(&mut self, pid: i32, numbers: Option<Vec<u64>>) -> io::Result<()> {
        self.process(pid)?.caught_syscalls = numbers;
        // A running thread keeps the way in which it was resumed.
        self.pause(Some(pid));
        Ok(())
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

    pub fn threads_of(&self, pid: i32) -> Vec<ThreadId> {
        let mut tids =
            if self.processes.get(&pid).is_some_and(|found| found.is_hidden) { Vec::new() } else { self.tids_of(pid) };
        tids.sort_by_key(|tid| self.threads.get(tid).map(|thread| thread.serial));
        tids.into_iter().map(|tid| ThreadId { pid, tid }).collect()
    }

    pub fn thread(&self, tid: i32) -> Option<ThreadId> {
        self.threads.get(&tid).map(|thread| ThreadId { pid: thread.pid, tid })
    }

    /// Says whether the threads that this one starts from now on are for the stub's sake. Those of a call always are.
    pub fn set_starts_assistants(&mut self, tid: i32, starts_them: bool) {
        self.threads.entry(tid).and_modify(|thread| thread.starts_assistants = starts_them);
    }

    /// The threads that were started for the stub's sake.
    pub fn assistants(&self, pid: i32) -> Vec<i32> {
        self.tids_of(pid).into_iter().filter(|tid| self.threads.get(tid).is_some_and(|own| own.is_assistant)).collect()
    }

    /// A thread through which to look at the process. Once its first has exited, `/proc/PID` is mostly empty.
    pub fn live_tid(&self, pid: i32) -> i32 {
        self.thread(pid).map(|_| pid).or_else(|| self.tids_of(pid).first().copied()).unwrap_or(pid)
    }

    fn tids_of(&self, pid: i32) -> Vec<i32> {
        self.processes.get(&pid).map(|process| process.tids.iter().copied().collect()).unwrap_or_default()
    }

    fn is_running(&self, tid: i32) -> bool {
        self.threads.contains_key(&tid) && !self.stopped.contains(&tid)
    }

    pub fn take_internal_events(&mut self) -> Vec<InternalEvent> {
        std::mem::take(&mut self.internal_events)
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

    /// The thread counts as running.
    fn add_thread(&mut self, pid: i32, tid: i32) -> &mut Thread {
        self.thread_count += 1;
        self.processes.entry(pid).and_modify(|process| _ = process.tids.insert(tid));
        self.threads.entry(tid).insert_entry(Thread { pid, serial: self.thread_count, ..Thread::default() }).into_mut()
    }

    fn add_process(&mut self, pid: i32, memory: Memory, was_attached: bool) -> &mut Process {
        let debug_registers = Default::default();
        let process = Process {
            memory,
            tids: BTreeSet::new(),
            vfork_parent: None,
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
