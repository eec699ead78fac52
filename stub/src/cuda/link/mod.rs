//! The link to the NVIDIA driver inside one process: how far CUDA has started, and whether the driver is armed.

mod api_failures;
mod arming;
mod fault_holding;
mod fault_passing;
mod handshake;
mod holding_switch;
mod hooks;
mod libcuda;

use std::rc::Rc;
use std::task::{Context, Poll};
use std::time::Instant;

pub(super) use arming::GpuBreakpoints;
use gpu_target::device::live::LiveDriver;
use libcuda::{Libcuda, Program};

use crate::config::preferences::Preferences;
use crate::host::Tracer;
use crate::os::procfs::Mapping;
use crate::os::runtime::Watched;

/// How far CUDA has come in a process.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Phase {
    /// `cuInit` has not been called.
    Waiting,
    /// `cuInit` has been called, and has not returned.
    Starting,
    Started,
    /// The driver has failed, was started before a fork, or has given the program a fault's error.
    OutOfReach,
    /// There is no process, because the GPU's state comes from a file.
    File,
}

#[derive(Debug)]
enum Connection {
    None,
    /// The dormant driver has met a fault, and waits for a debugger.
    Awaited,
    Armed {
        driver: LiveDriver,
        events: Rc<Watched>,
        /// The driver had called for a debugger.
        was_awaited: bool,
    },
}

/// Whether the driver waits at a fault while it is dormant, so that the stub hears of it.
#[derive(Debug)]
enum Holding {
    No,
    /// A thread has just been told to. These are the driver's variables as they were before, by address.
    Answered {
        tid: i32,
        variables: Vec<(u64, Vec<u8>)>,
    },
    /// The driver has noted it by setting these bits at these addresses.
    Yes {
        switch: Vec<(u64, u8)>,
    },
}

/// The addresses of the stub's own breakpoints, while they are set.
#[derive(Debug, Default, Clone)]
struct Hooks {
    /// Where `cuInit` returns to.
    after_init: Option<u64>,
    getenv: Option<u64>,
    gethostname: Option<u64>,
}

#[derive(Debug)]
pub(super) struct DriverLink {
    pid: i32,
    phase: Phase,
    connection: Connection,
    libcuda: Option<Libcuda>,
    hooks: Hooks,
    holding: Holding,
    /// The driver's own thread has called for a debugger, and no fault has been found since.
    has_unexplained_call: bool,
    next_look: Option<Instant>,
    /// The process's mappings before the stub attached for a fault.
    mappings_at_fault: Option<Vec<Mapping>>,
    preferences: Rc<Preferences>,
    messages: String,
}

impl DriverLink {
    pub fn new(pid: i32) -> Self {
        Self {
            pid,
            phase: Phase::Waiting,
            connection: Connection::None,
            libcuda: None,
            hooks: Hooks::default(),
            holding: Holding::No,
            has_unexplained_call: false,
            next_look: None,
            mappings_at_fault: None,
            preferences: Rc::default(),
            messages: String::new(),
        }
    }

    pub fn for_file(pid: i32) -> Self {
        Self { phase: Phase::File, ..Self::new(pid) }
    }

    /// CUDA cannot be used in a child that was forked after it had started.
    pub fn for_child(&self, pid: i32) -> Self {
        Self {
            phase: if self.waits_for_cuda() { Phase::Waiting } else { Phase::OutOfReach },
            libcuda: self.libcuda.clone(),
            hooks: self.hooks.clone(),
            preferences: self.preferences.clone(),
            ..Self::new(pid)
        }
    }

    pub fn is_for_file(&self) -> bool {
        self.phase == Phase::File
    }

    pub fn waits_for_cuda(&self) -> bool {
        self.phase == Phase::Waiting
    }

    pub fn is_in_init(&self) -> bool {
        self.phase == Phase::Starting
    }

    /// The first mapping of the driver's library.
    pub fn library(&self) -> Option<&Mapping> {
        self.libcuda.as_ref().map(Libcuda::mapping)
    }

    pub fn preferences(&self) -> &Preferences {
        &self.preferences
    }

    pub fn driver(&self) -> Option<&LiveDriver> {
        if let Connection::Armed { driver, .. } = &self.connection { Some(driver) } else { None }
    }

    /// CUDA is at work with no debugger, and one could attach.
    pub fn is_dormant(&self) -> bool {
        self.phase == Phase::Started && self.driver().is_none()
    }

    /// Whether the process waits for a debugger at a fault, or soon will.
    pub fn holds_faults(&self) -> bool {
        match self.phase {
            Phase::Starting => self.hooks.gethostname.is_some(),
            Phase::Started => !matches!(self.holding, Holding::No),
            Phase::Waiting | Phase::OutOfReach | Phase::File => false,
        }
    }

    pub fn has_fault_waiting(&self) -> bool {
        matches!(self.connection, Connection::Awaited)
    }

    /// Call this after [`Self::disconnect`].
    pub fn has_unexplained_call(&self) -> bool {
        self.has_unexplained_call
    }

    pub fn mappings_at_fault(&self) -> Option<&[Mapping]> {
        self.mappings_at_fault.as_deref()
    }

    pub fn state(&self) -> &'static str {
        match self.phase {
            _ if self.driver().is_some() => "armed",
            Phase::Waiting | Phase::Starting => "CUDA has not started",
            Phase::Started => "dormant",
            Phase::OutOfReach => "out of reach",
            Phase::File => "a file",
        }
    }

    pub fn poll_events(&self, context: &mut Context) -> Poll<()> {
        if let Connection::Armed { events, .. } = &self.connection {
            events.poll_arrival(context)
        } else {
            Poll::Pending
        }
    }

    pub fn next_look(&self) -> Option<Instant> {
        self.next_look
    }

    /// Queues a line for the user.
    pub fn say(&mut self, message: impl std::fmt::Display) {
        self.messages += &format!("warpstub: {message:#}\n");
    }

    pub fn take_messages(&mut self) -> String {
        std::mem::take(&mut self.messages)
    }

    /// The driver's library in the process, once that has loaded it.
    fn program<'a>(&self, tracer: &'a mut Tracer) -> Option<Program<'a>> {
        Some(Program::new(tracer, self.pid, self.libcuda.clone()?))
    }
}
