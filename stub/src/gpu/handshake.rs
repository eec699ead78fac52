//! Arming and disarming the driver inside the debugged process, through the variables and functions that it exports.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use gpu_target::device::live::{self, CAPABILITIES, LiveDriver, code};
use gpu_target::{Error, Notice};
use nix::libc::AT_BASE;
use protocol_ext::thread_id::ThreadId;

use super::{GpuSide, driver};
use crate::host::{Tracer, libraries, procfs};

const PATIENCE: Duration = Duration::from_secs(10);
const RETRY_AFTER: Duration = Duration::from_millis(50);

const INIT: &str = "cuInit";
const ATTACH: &str = "cudbgApiAttach";
const DETACH: &str = "cudbgApiDetach";
/// The master switch: the driver reports to a debugger.
const REPORTING: &str = "cudbgIpcFlag";
const WANTED_CAPABILITIES: &str = "cudbgDebuggerCapabilities";
const ENGINE_STARTED: &str = "cudbgDebuggerInitialized";
const CAN_ATTACH: &str = "cudbgAttachHandlerAvailable";
const MUST_RUN: &str = "cudbgResumeForAttachDetach";
const INTERNAL_ERROR: &str = "cudbgReportedDriverInternalErrorCode";
const SYMBOLS: [&str; 12] = [
    INIT,
    ATTACH,
    DETACH,
    REPORTING,
    WANTED_CAPABILITIES,
    ENGINE_STARTED,
    CAN_ATTACH,
    MUST_RUN,
    INTERNAL_ERROR,
    "cudbgApiClientPid",
    "cudbgApiClientRevision",
    "cudbgSessionId",
];

/// The driver's library in a process.
#[derive(Debug, Clone)]
struct Libcuda {
    path: String,
    start: u64,
    symbols: HashMap<&'static str, u64>,
}

/// The stub's own breakpoints, which wait for the driver to be loaded and then to be started.
#[derive(Debug, Default, Clone)]
pub(super) struct Hooks {
    /// Where the dynamic linker announces changes.
    pub loader: Option<u64>,
    /// CUDA has started, whether or not the driver could be armed.
    pub has_started: bool,
    libcuda: Option<Libcuda>,
}

/// One process's copy of the driver.
struct Program<'a> {
    tracer: &'a mut Tracer,
    pid: i32,
    libcuda: Libcuda,
}

impl Program<'_> {
    fn address(&self, name: &str) -> Result<u64> {
        self.libcuda
            .symbols
            .get(name)
            .copied()
            .with_context(|| format!("{} has no {name}; is it a stub library?", self.libcuda.path))
    }

    fn get(&mut self, name: &str) -> Result<u32> {
        let address = self.address(name)?;
        Ok(self.tracer.process(self.pid)?.memory.read_u32(address)?)
    }

    fn set(&mut self, name: &str, value: u32) -> Result<()> {
        let address = self.address(name)?;
        Ok(self.tracer.process(self.pid)?.memory.write(address, &value.to_ne_bytes())?)
    }

    fn introduce(&mut self) -> Result<LiveDriver> {
        let driver = driver::start_for(self.tracer.live_tid(self.pid), &self.libcuda.path)?;
        driver.introduction().into_iter().try_for_each(|(name, value)| self.set(name, value))?;
        self.set(WANTED_CAPABILITIES, CAPABILITIES).map(|()| driver)
    }

    fn call(&mut self, name: &str, meanwhile: impl FnMut() -> Result<()>) -> Result<()> {
        // The driver's own threads have work to do during the call. One that is waiting in a system call is the
        // least likely to hold a lock that the call needs.
        let mut threads: Vec<ThreadId> =
            self.tracer.threads().into_iter().filter(|thread| thread.pid == self.pid).collect();
        threads.sort_by_cached_key(|thread| {
            let is_drivers = procfs::thread_name(thread.tid).is_some_and(|name| name.starts_with("cuda"));
            (
                is_drivers,
                self.tracer.has_event(thread.tid),
                !self.tracer.registers(thread.tid).is_ok_and(|registers| registers.is_waiting()),
            )
        });
        let (thread, function) = (*threads.first().context("the process has ended")?, self.address(name)?);
        self.tracer.call(thread, function, meanwhile)
    }

    fn run_briefly(&mut self) -> Result<()> {
        self.tracer.run_unattended(self.pid, RETRY_AFTER, |_| Ok(false)).map(drop)
    }
}

impl GpuSide {
    fn program<'a>(&self, tracer: &'a mut Tracer, pid: i32) -> Option<Program<'a>> {
        Some(Program { tracer, pid, libcuda: self.hooks.libcuda.clone()? })
    }

    pub(super) fn watch_for_driver(&mut self, tracer: &mut Tracer, pid: i32) {
        let base = procfs::auxiliary_value(pid, AT_BASE);
        let loader =
            procfs::mappings(pid).unwrap_or_default().into_iter().find(|mapping| Some(mapping.range.start) == base);
        self.hooks.loader = loader.and_then(|loader| libraries::symbols(pid, &loader, ["_dl_debug_state"])[0]);
        self.hooks.loader = self.hooks.loader.filter(|&address| tracer.set_hook(pid, address, true).is_ok());
        self.look_for_libcuda(tracer, pid);
        let Some(mut program) = self.program(tracer, pid) else { return };
        if program.get(CAN_ATTACH).is_ok_and(|flag| flag != 0) {
            self.stop_waiting(&mut program);
            let attached = self.attach(&mut program);
            self.give_up_on_error(attached, tracer, pid);
        }
    }

    pub(super) fn on_driver_hook(&mut self, tracer: &mut Tracer, pid: i32, address: u64) {
        if Some(address) == self.hooks.loader {
            return self.look_for_libcuda(tracer, pid);
        }
        let Some(mut program) = self.program(tracer, pid) else { return };
        if program.address(INIT).is_ok_and(|init| init == address) {
            self.stop_waiting(&mut program);
            let armed = self.arm(&mut program);
            self.give_up_on_error(armed, tracer, pid);
        }
    }

    fn look_for_libcuda(&mut self, tracer: &mut Tracer, pid: i32) {
        let tid = tracer.live_tid(pid);
        let mapping = libraries::mapped_files(tid, "libcuda.so").into_iter().next();
        if mapping.as_ref().map(|mapping| mapping.range.start) == self.hooks.libcuda.as_ref().map(|known| known.start) {
            return;
        }
        let found = mapping.map(|mapping| {
            let addresses = SYMBOLS.into_iter().zip(libraries::symbols(tid, &mapping, SYMBOLS));
            let symbols = addresses.filter_map(|(name, address)| Some((name, address?))).collect();
            Libcuda { start: mapping.range.start, path: mapping.name, symbols }
        });
        for (libcuda, is_set) in [(&self.hooks.libcuda, false), (&found, true)] {
            libcuda.as_ref().and_then(|libcuda| tracer.set_hook(pid, *libcuda.symbols.get(INIT)?, is_set).ok());
        }
        self.hooks.libcuda = found;
    }

    fn stop_waiting(&mut self, program: &mut Program) {
        self.hooks.has_started = true;
        let _ = program.address(INIT).map(|init| program.tracer.set_hook(program.pid, init, false));
    }

    fn connect(&mut self, driver: LiveDriver) {
        self.gpu.connect(driver.clone());
        self.driver = Some(driver);
    }

    /// At the entry of `cuInit`.
    fn arm(&mut self, program: &mut Program) -> Result<()> {
        let driver = program.introduce()?;
        program.set(REPORTING, 1)?;
        driver.start()?;
        self.connect(driver);
        Ok(())
    }

    /// After `cuInit`. The program runs while the driver replays its contexts and modules.
    fn attach(&mut self, program: &mut Program) -> Result<()> {
        let (driver, deadline) = (program.introduce()?, Instant::now() + PATIENCE);
        loop {
            program.call(ATTACH, || Ok(()))?;
            match program.get(INTERNAL_ERROR)? {
                0 => break,
                // The borrowed thread may have been holding one of the driver's locks.
                code::ATTACH_NOT_POSSIBLE if Instant::now() < deadline => {
                    program.set(INTERNAL_ERROR, 0)?;
                    program.run_briefly()?;
                }
                refusal => bail!("the NVIDIA driver refused to attach: {}", live::explain(refusal)),
            }
        }
        loop {
            match driver.start() {
                Err(Error::Driver { code: code::UNINITIALIZED | code::ATTACH_NOT_POSSIBLE, .. })
                    if Instant::now() < deadline =>
                {
                    program.run_briefly()?
                }
                started => break started?,
            }
        }
        self.connect(driver);
        if program.get(MUST_RUN)? == 0 {
            program.set(REPORTING, 1)?
        } else {
            self.run_until(program, Notice::Attached)?
        }
        // This gives the resident kernels their shadows in time for the client's first look.
        self.first_stop = self.gpu.interrupt()?;
        Ok(())
    }

    fn serve_events(&mut self) -> Result<Vec<Notice>> {
        let notices = self.gpu.take_events()?;
        self.gpu.acknowledge()?;
        Ok(notices)
    }

    fn run_until(&mut self, program: &mut Program, notice: Notice) -> Result<()> {
        let in_time =
            program.tracer.run_unattended(program.pid, PATIENCE, |_| Ok(self.serve_events()?.contains(&notice)))?;
        ensure!(in_time, "the NVIDIA driver did not finish attaching or detaching in {} s", PATIENCE.as_secs());
        Ok(())
    }

    /// Leaves the program's GPU work running, with no breakpoint in it. The client's must be out of the host code.
    pub fn detach(&mut self, tracer: &mut Tracer, pid: i32) -> Result<()> {
        let (Some(driver), Some(mut program)) = (self.driver.clone(), self.program(tracer, pid)) else { return Ok(()) };
        let mut detach = || {
            self.serve_events()?;
            self.gpu.clear_breakpoints()?;
            // Another thread may be waiting at an event, with a lock that the call needs.
            program.call(DETACH, || self.serve_events().map(drop))?;
            let must_run = program.get(MUST_RUN)?;
            if must_run != 0 {
                driver.prepare_detach(must_run)?;
            }
            program.set(WANTED_CAPABILITIES, 0)?;
            program.set(ENGINE_STARTED, 0)?;
            self.gpu.run_freely()?;
            if must_run == 0 { Ok(()) } else { self.run_until(&mut program, Notice::Detached) }
        };
        let detached = detach();
        program.set(REPORTING, 0)?;
        self.disconnect();
        detached
    }

    /// Ends the worker. The shadows stay, since the client has them.
    pub fn disconnect(&mut self) {
        // The driver removes its temporary files here. It is of no use any more, so a failure changes nothing.
        self.driver.take().map(|driver| driver.finish());
        self.gpu = self.gpu.disconnected();
    }

    /// An error ends GPU debugging for the process, and host debugging goes on.
    pub fn give_up_on_error<T>(&mut self, result: Result<T>, tracer: &mut Tracer, pid: i32) -> Option<T> {
        let error = match result {
            Ok(value) => return Some(value),
            Err(error) => error,
        };
        // The worker goes down with a process that is ending, and that is no news.
        if tracer.is_alive(pid) {
            self.say(
                error.context(format!("the GPU of process {pid} cannot be debugged (its host threads still can)")),
            );
        }
        self.program(tracer, pid).map(|mut program| program.set(REPORTING, 0));
        self.disconnect();
        None
    }
}
