//! What joins a host process to its GPU side: the driver's handshake, and the way shadows reach the client.

mod arming;
pub mod driver;
mod handshake;
mod hooks;
pub mod jit;
mod launch_stubs;
mod libcuda;
mod own_jits;
pub mod registers;
mod vdso;

use std::collections::{HashMap, HashSet};
use std::os::fd::BorrowedFd;
use std::path::Path;
use std::rc::Rc;

use gpu_target::cubin::fatbin;
use gpu_target::device::dump::Dump;
use gpu_target::device::live::LiveDriver;
use gpu_target::recording::Replay;
use gpu_target::recording::format::is_recording;
use gpu_target::{Gpu, Handle};
use hooks::Hooks;
use jit::Jit;
use launch_stubs::LaunchStubs;
pub use libcuda::is_drivers;
use object::{Object, ObjectSection};
use own_jits::OwnJits;
use protocol_ext::request::Point;
use protocol_ext::thread_id::ThreadId;
pub use vdso::Vdso;

use crate::host::{Tracer, libraries};
use crate::preferences::Preferences;

/// Warps get thread ids from here up. Linux's end at 2^22.
const FIRST_WARP_TID: i32 = 1_000_000_000;
const FATBIN_SECTION: &str = ".nv_fatbin";

pub fn warp_thread(pid: i32, warp: Handle) -> ThreadId {
    ThreadId { pid, tid: FIRST_WARP_TID + warp.0 as i32 }
}

pub fn warp_of(tid: i32) -> Option<Handle> {
    u32::try_from(tid.checked_sub(FIRST_WARP_TID)?)
        .ok()
        .filter(|handle| (1..Handle::LIMIT).contains(handle))
        .map(Handle)
}

/// Whether the file was compiled with GPU code in it.
pub fn embeds_gpu_code(path: &Path) -> bool {
    libraries::inspect(path, |elf| elf.section_by_name(FATBIN_SECTION).map(drop)).is_some()
}

/// Makes shadows of the cubins in a program's file that were built with `-G`.
pub fn expect_embedded_modules(gpu: &mut Gpu, program: &Path) {
    libraries::inspect(program, |elf| {
        for cubin in fatbin::debug_cubins(elf.section_by_name(FATBIN_SECTION)?.data().ok()?) {
            let _ = gpu.expect_module(cubin).inspect_err(|error| tracing::debug!(%error, "an embedded cubin"));
        }
        Some(())
    });
}

/// How far CUDA has come in a process.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
enum Phase {
    /// `cuInit` has not been called.
    #[default]
    Waiting,
    /// It has not returned.
    Starting,
    Started,
    /// The driver has failed, or was started before a fork.
    OutOfReach,
}

/// The GPU side of one process.
#[derive(Default)]
pub struct GpuSide {
    pub gpu: Gpu,
    pub jit: Jit,
    pub vdso: Option<Vdso>,
    /// gdb does not look for a vDSO after an exec, so there it gets the same file as a library.
    pub vdso_is_library: bool,
    pub launch_stubs: LaunchStubs,
    /// The client's breakpoints in GPU code, for their conditions.
    pub points: HashMap<u64, Point>,
    /// Its breakpoints in launch stubs, which were accepted and never inserted.
    pub muted: HashSet<u64>,
    /// What the GPU was doing at an attach, until the client has been told.
    pub first_stop: Option<gpu_target::Stop>,
    /// Lines for the user, sent when the protocol next allows it.
    messages: Vec<String>,
    driver: Option<LiveDriver>,
    hooks: Hooks,
    phase: Phase,
    /// When [`GpuSide::look_for_lost_stop`] is next due.
    pub next_look: Option<std::time::Instant>,
    /// The dormant driver has met a fault, and waits for a debugger.
    has_fault_waiting: bool,
    preferences: Rc<Preferences>,
    /// Present when the client needs them relayed.
    own_jits: Option<OwnJits>,
}

impl GpuSide {
    /// For a process that has just started, executed a new program, or been attached to. It must be stopped.
    pub fn for_process(tracer: &mut Tracer, pid: i32, preferences: Rc<Preferences>) -> Self {
        let vdso = tracer.process(pid).ok().and_then(|process| Vdso::describing(pid, &process.memory));
        let mut side = Self { vdso, ..Self::default() };
        side.prefer(preferences, tracer, pid);
        // With the program's own debug cubins known from the start, a line in a kernel is never taken for the
        // nearest line of host code.
        expect_embedded_modules(&mut side.gpu, format!("/proc/{pid}/exe").as_ref());
        side.watch_for_driver(tracer, pid);
        side.jit.publish_all(&side.gpu);
        side
    }

    /// For a core dump or a recording.
    pub fn open(path: &Path) -> anyhow::Result<Self> {
        let mut side = Self { vdso: Some(Vdso::bare()?), ..Self::default() };
        if is_recording(path) {
            side.gpu.connect(Replay::open(path)?)
        } else {
            side.gpu.connect(Dump::open(path)?)
        }
        side.gpu.take_events()?;
        Ok(side)
    }

    /// The same, for a client. Also returns the stop to show.
    pub fn for_dump(path: &Path) -> anyhow::Result<(Self, gpu_target::Stop)> {
        let mut side = Self::open(path)?;
        let stop = side.gpu.interrupt()?.filter(|stop| stop.warp().is_some());
        let Some(stop) = stop else {
            let fault = side.gpu.explain_fault().and_then(|text| Some(format!(" ({})", text.lines().next()?)));
            anyhow::bail!(
                "{}: no warp was running when the dump was taken, so there is nothing to show{}",
                path.display(),
                fault.unwrap_or_default()
            );
        };
        side.jit.publish_all(&side.gpu);
        Ok((side, stop))
    }

    /// A forked child has its parent's code and breakpoints, and none of its GPU state.
    pub fn for_child(&self) -> Self {
        let (gpu, jit, vdso, points) =
            (self.gpu.disconnected(), self.jit.clone(), self.vdso.clone(), self.points.clone());
        Self {
            gpu,
            jit,
            vdso,
            vdso_is_library: self.vdso_is_library,
            points,
            muted: self.muted.clone(),
            hooks: self.hooks.clone(),
            phase: if self.phase == Phase::Waiting { Phase::Waiting } else { Phase::OutOfReach },
            preferences: self.preferences.clone(),
            own_jits: self.own_jits.clone(),
            ..Self::default()
        }
    }

    /// The replacement vDSO, if it stands in for the real one.
    pub fn vdso_in_place(&self) -> Option<&Vdso> {
        self.vdso.as_ref().filter(|_| !self.vdso_is_library)
    }

    /// gdb reads the list of shadows only at its start. Of those that a library brings, it hears one at a time.
    pub fn offer_vdso_as_library(&mut self) {
        (self.vdso_is_library, self.jit) = (true, Jit::default());
    }

    pub fn relay_own_jits(&mut self, tracer: &mut Tracer, pid: i32) {
        self.hooks.loader.map(|address| tracer.set_hook(pid, address, true));
        self.own_jits.get_or_insert_default().search(tracer, pid, &mut self.jit);
    }

    /// A thread has stopped at one of the stub's own breakpoints.
    pub fn on_hook(&mut self, tracer: &mut Tracer, thread: ThreadId, address: u64) {
        let pid = thread.pid;
        match &mut self.own_jits {
            Some(own_jits) if Some(address) == self.hooks.loader => own_jits.search(tracer, pid, &mut self.jit),
            Some(own_jits) => own_jits.on_hook(tracer, pid, address, &mut self.jit).unwrap_or(()),
            None => {}
        }
        self.on_driver_hook(tracer, thread, address);
    }

    pub fn doorbell(&self) -> Option<BorrowedFd<'_>> {
        self.driver.as_ref().map(LiveDriver::doorbell)
    }

    pub fn prefer(&mut self, preferences: Rc<Preferences>, tracer: &mut Tracer, pid: i32) {
        self.gpu.configure(preferences.gpu.clone());
        self.preferences = preferences;
        self.watch_api_failures(tracer, pid);
    }

    pub fn say(&mut self, message: impl std::fmt::Display) {
        self.messages.push(format!("warpstub: {message:#}\n"));
    }

    pub fn take_messages(&mut self) -> String {
        self.gpu.take_complaints().into_iter().for_each(|complaint| self.say(complaint));
        std::mem::take(&mut self.messages).concat()
    }

    /// Drops all that a client asked for or was told, so that the next one starts afresh.
    pub fn forget_client(&mut self) {
        self.gpu.clear_watchpoints();
        self.points.drain().for_each(|(address, _)| self.gpu.remove_breakpoint(address));
        (self.jit, self.own_jits, self.vdso_is_library, self.muted) = Default::default();
        self.jit.publish_all(&self.gpu);
    }
}
