//! The driver's library inside a debugged process: its variables, and calls to its functions.

use std::collections::HashMap;
use std::ops::Range;

use anyhow::{Context, Result};
use protocol_ext::thread_id::ThreadId;

use crate::cuda::threads::is_driver_thread;
use crate::host::{RunnableThreads, Tracer, arch, libraries};
use crate::os::procfs::{self, Mapping, Permissions};

pub(super) const INIT: &str = "cuInit";
pub(super) const ATTACH: &str = "cudbgApiAttach";
pub(super) const DETACH: &str = "cudbgApiDetach";
pub(super) const API_FAILURE: &str = "cudbgReportDriverApiError";
/// While this variable is 1, the driver reports to a debugger.
pub(super) const REPORTING: &str = "cudbgIpcFlag";
pub(super) const WANTED_CAPABILITIES: &str = "cudbgDebuggerCapabilities";
pub(super) const ENGINE_STARTED: &str = "cudbgDebuggerInitialized";
pub(super) const CAN_ATTACH: &str = "cudbgAttachHandlerAvailable";
pub(super) const MUST_RUN: &str = "cudbgResumeForAttachDetach";
pub(super) const INTERNAL_ERROR: &str = "cudbgReportedDriverInternalErrorCode";
const CALLED: [&str; 6] =
    [INIT, "cuCtxCreate_v2", "cuModuleLoadData", "cuModuleGetFunction", "cuLaunchKernel", "cuCtxSynchronize"];

/// The mappings of the driver's library, with the unnamed one after them that holds its zeroed variables.
pub(super) fn mappings_of(tid: i32, library: &Mapping) -> Result<Vec<Mapping>> {
    let all = procfs::mappings(tid)?;
    let follows_library =
        |mapping: &Mapping| all.iter().any(|own| own.name == library.name && own.range.end == mapping.range.start);
    let is_part =
        |mapping: &&Mapping| mapping.name == library.name || (mapping.name.is_empty() && follows_library(mapping));
    Ok(all.iter().filter(is_part).cloned().collect())
}

/// Where the driver's library keeps its variables.
pub(super) fn variables_of(tid: i32, library: &Mapping) -> Result<Vec<Range<u64>>> {
    // An unnamed mapping may have merged with a large one of the program's.
    const LONGEST: u64 = 16 << 20;
    let writable =
        mappings_of(tid, library)?.into_iter().filter(|found| found.permissions.contains(Permissions::WRITE));
    Ok(writable.map(|Mapping { range, .. }| range.start..range.end.min(range.start + LONGEST)).collect())
}

#[derive(Debug, Clone)]
pub(super) struct Libcuda {
    mapping: Mapping,
    symbols: HashMap<String, u64>,
}

impl Libcuda {
    pub fn at(tid: i32, mapping: Mapping) -> Self {
        let symbols = libraries::exports(tid, &mapping, |name| name.starts_with("cudbg") || CALLED.contains(&name));
        Self { mapping, symbols }
    }

    /// The library's first mapping.
    pub fn mapping(&self) -> &Mapping {
        &self.mapping
    }

    pub fn address(&self, name: &str) -> Result<u64> {
        let missing = || format!("{} has no {name}; is it a stub library?", self.mapping.name);
        self.symbols.get(name).copied().with_context(missing)
    }
}

/// One process's copy of the driver.
pub(super) struct Program<'a> {
    tracer: &'a mut Tracer,
    pid: i32,
    libcuda: Libcuda,
}

impl<'a> Program<'a> {
    pub fn new(tracer: &'a mut Tracer, pid: i32, libcuda: Libcuda) -> Self {
        Self { tracer, pid, libcuda }
    }

    pub fn tracer(&mut self) -> &mut Tracer {
        self.tracer
    }

    pub fn live_tid(&self) -> i32 {
        self.tracer.live_tid(self.pid)
    }

    pub fn library_path(&self) -> &str {
        &self.libcuda.mapping.name
    }

    pub fn get(&mut self, name: &str) -> Result<u32> {
        Ok(self.tracer.memory(self.pid)?.read_u32(self.libcuda.address(name)?)?)
    }

    pub fn set(&mut self, name: &str, value: u32) -> Result<()> {
        Ok(self.tracer.memory_mut(self.pid)?.write(self.libcuda.address(name)?, &value.to_ne_bytes())?)
    }

    /// The string whose address is in this variable.
    pub fn text(&mut self, name: &str) -> Result<String> {
        let memory = self.tracer.memory(self.pid)?;
        Ok(memory.read_text(memory.read_u64(self.libcuda.address(name)?)?)?)
    }

    pub fn set_hook(&mut self, name: &str, is_set: bool) -> Result<()> {
        Ok(self.tracer.set_hook(self.pid, self.libcuda.address(name)?, is_set)?)
    }

    /// The best thread to borrow for a call.
    pub fn least_busy_thread(&mut self) -> Result<ThreadId> {
        // The driver's own threads have work to do during the call. One that is waiting in a system call is the
        // least likely to hold a lock that the call needs. But the thread that serves a debugger has no name of its own,
        // and is known only by its wait on an epoll set.
        let thread = self.tracer.threads_of(self.pid).into_iter().min_by_key(|&thread| {
            let call = self.tracer.registers(thread.tid).ok().and_then(|registers| registers.awaited_syscall());
            let is_waiting = call.is_some_and(|call| !arch::EPOLL_WAITS.contains(&call));
            (is_driver_thread(thread), self.tracer.has_event(thread.tid), !is_waiting)
        });
        thread.context("the process has ended")
    }

    pub fn call(&mut self, name: &str, run: &RunnableThreads, meanwhile: impl FnMut() -> Result<()>) -> Result<()> {
        let thread = self.least_busy_thread()?;
        self.tracer.call(thread, self.libcuda.address(name)?, &[], run, meanwhile).map(drop)
    }

    pub fn call_in(&mut self, thread: ThreadId, name: &str, arguments: &[u64], run: &RunnableThreads) -> Result<u64> {
        self.tracer.call(thread, self.libcuda.address(name)?, arguments, run, || Ok(()))
    }
}
