//! The driver's library inside a debugged process: its variables, and calls to its functions.

use std::collections::HashMap;

use anyhow::{Context, Result};
use protocol_ext::thread_id::ThreadId;

use crate::host::procfs::{self, Mapping};
use crate::host::{Tracer, Unattended, libraries};

pub(super) const INIT: &str = "cuInit";
pub(super) const ATTACH: &str = "cudbgApiAttach";
pub(super) const DETACH: &str = "cudbgApiDetach";
/// The master switch: the driver reports to a debugger.
pub(super) const REPORTING: &str = "cudbgIpcFlag";
pub(super) const WANTED_CAPABILITIES: &str = "cudbgDebuggerCapabilities";
pub(super) const ENGINE_STARTED: &str = "cudbgDebuggerInitialized";
pub(super) const CAN_ATTACH: &str = "cudbgAttachHandlerAvailable";
pub(super) const MUST_RUN: &str = "cudbgResumeForAttachDetach";
pub(super) const INTERNAL_ERROR: &str = "cudbgReportedDriverInternalErrorCode";

#[derive(Debug, Clone)]
pub(super) struct Libcuda {
    pub mapping: Mapping,
    symbols: HashMap<String, u64>,
}

impl Libcuda {
    pub fn at(tid: i32, mapping: Mapping) -> Self {
        let symbols = libraries::exports(tid, &mapping, |name| name == INIT || name.starts_with("cudbg"));
        Self { mapping, symbols }
    }

    pub fn address(&self, name: &str) -> Result<u64> {
        let missing = || format!("{} has no {name}; is it a stub library?", self.mapping.name);
        self.symbols.get(name).copied().with_context(missing)
    }
}

/// Whether the driver started this thread for itself.
pub fn is_drivers(thread: ThreadId) -> bool {
    let is_its_name =
        |rest: &str| rest.starts_with('-') || (!rest.is_empty() && rest.chars().all(|digit| digit.is_ascii_hexdigit()));
    thread.tid != thread.pid
        && procfs::thread_name(thread.tid).is_some_and(|name| name.strip_prefix("cuda").is_some_and(is_its_name))
}

/// One process's copy of the driver.
pub(super) struct Program<'a> {
    pub tracer: &'a mut Tracer,
    pub pid: i32,
    pub libcuda: Libcuda,
}

impl Program<'_> {
    pub fn get(&mut self, name: &str) -> Result<u32> {
        Ok(self.tracer.process(self.pid)?.memory.read_u32(self.libcuda.address(name)?)?)
    }

    pub fn set(&mut self, name: &str, value: u32) -> Result<()> {
        Ok(self.tracer.process(self.pid)?.memory.write(self.libcuda.address(name)?, &value.to_ne_bytes())?)
    }

    /// The string whose address is in this variable.
    pub fn text(&mut self, name: &str) -> Result<String> {
        let memory = &self.tracer.process(self.pid)?.memory;
        Ok(memory.read_text(memory.read_u64(self.libcuda.address(name)?)?)?)
    }

    pub fn set_hook(&mut self, name: &str, is_set: bool) -> Result<()> {
        Ok(self.tracer.set_hook(self.pid, self.libcuda.address(name)?, is_set)?)
    }

    pub fn call(&mut self, name: &str, run: &Unattended, meanwhile: impl FnMut() -> Result<()>) -> Result<()> {
        // The driver's own threads have work to do during the call. One that is waiting in a system call is the
        // least likely to hold a lock that the call needs.
        let threads = self.tracer.threads().into_iter().filter(|thread| thread.pid == self.pid);
        let thread = threads.min_by_key(|&thread| {
            let is_waiting = self.tracer.registers(thread.tid).is_ok_and(|registers| registers.is_waiting());
            (is_drivers(thread), self.tracer.has_event(thread.tid), !is_waiting)
        });
        self.tracer.call(thread.context("the process has ended")?, self.libcuda.address(name)?, run, meanwhile)
    }
}
