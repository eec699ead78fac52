//! The stub's own host breakpoints. They wait for the driver to be loaded, to start, and to meet a fault.
//!
//! With one variable in its environment, a driver that has no debugger holds a fault until one attaches. The stub does
//! not set that variable, which children would inherit, and then wait for ever at a fault of their own. It answers the
//! one `getenv` that `cuInit` makes for it. At a fault the driver calls `gethostname`, for its message.

use anyhow::{Context, Result};
use nix::libc::AT_BASE;
use protocol_ext::monitor::ApiFailures;
use protocol_ext::thread_id::ThreadId;

use super::libcuda::{CAN_ATTACH, INIT, Libcuda, Program};
use super::{GpuSide, Phase};
use crate::host::{EventKind, Tracer, Unattended, libraries, procfs};

const WAITS_ON_FAULT: &str = "CUDA_DEVICE_WAITS_ON_EXCEPTION";
const API_FAILURE: &str = "cudbgReportDriverApiError";
const DORMANT_NOTICE: &str =
    "the GPU side is dormant; a breakpoint that is pending in GPU code needs `monitor cuda arm`, or the helper";

#[derive(Debug, Default, Clone)]
pub(super) struct Hooks {
    /// Where the dynamic linker announces changes.
    pub loader: Option<u64>,
    libcuda: Option<Libcuda>,
    /// Where `cuInit` returns to.
    after_init: Option<u64>,
    getenv: Option<u64>,
    gethostname: Option<u64>,
    /// The driver will wait at a fault, and the stub will hear of it.
    pub catches_faults: bool,
}

fn unhook(hook: &mut Option<u64>, tracer: &mut Tracer, pid: i32) {
    hook.take().map(|address| tracer.set_hook(pid, address, false));
}

impl GpuSide {
    pub(super) fn program<'a>(&self, tracer: &'a mut Tracer, pid: i32) -> Option<Program<'a>> {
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
            let _ = program.set_hook(INIT, false);
            self.phase = Phase::Started;
            self.watch_api_failures(tracer, pid);
            let _ = self.attach(Unattended::everything(tracer, pid), tracer, pid);
            // This gives the resident kernels their shadows in time for the client's first look.
            let stop = self.gpu.interrupt().map_err(Into::into);
            self.first_stop = self.give_up_on_error(stop, tracer, pid).flatten();
        }
    }

    pub(super) fn on_driver_hook(&mut self, tracer: &mut Tracer, thread: ThreadId, address: u64) {
        let (pid, at) = (thread.pid, Some(address));
        let in_libcuda = |name| self.hooks.libcuda.as_ref().and_then(|libcuda| libcuda.address(name).ok());
        let handled = match self.phase {
            Phase::Waiting if at == self.hooks.loader => return self.look_for_libcuda(tracer, pid),
            Phase::Waiting if at == in_libcuda(INIT) => self.start_cuda(tracer, thread),
            _ if at == self.hooks.getenv => self.answer_getenv(tracer, thread),
            _ if at == self.hooks.gethostname => self.meet_fault(tracer, thread),
            _ if at == in_libcuda(API_FAILURE) => self.report_api_failure(tracer, thread),
            Phase::Starting if at == self.hooks.after_init => {
                unhook(&mut self.hooks.after_init, tracer, pid);
                unhook(&mut self.hooks.getenv, tracer, pid);
                self.phase = Phase::Started;
                Ok(())
            }
            _ => Ok(()),
        };
        self.give_up_on_error(handled, tracer, pid);
    }

    fn look_for_libcuda(&mut self, tracer: &mut Tracer, pid: i32) {
        let tid = tracer.live_tid(pid);
        let mapping = libraries::mapped_files(tid, "libcuda.so").into_iter().next();
        if mapping.as_ref().map(|found| found.range.start)
            == self.hooks.libcuda.as_ref().map(|known| known.mapping.range.start)
        {
            return;
        }
        self.program(tracer, pid).map(|mut old| old.set_hook(INIT, false));
        self.hooks.libcuda = mapping.map(|mapping| Libcuda::at(tid, mapping));
        self.program(tracer, pid).map(|mut new| new.set_hook(INIT, true));
    }

    fn start_cuda(&mut self, tracer: &mut Tracer, thread: ThreadId) -> Result<()> {
        let ThreadId { pid, tid } = thread;
        let caller = tracer.registers(tid)?.return_address(&tracer.process(pid)?.memory)?;
        (self.phase, self.hooks.after_init) = (Phase::Starting, Some(caller));
        tracer.set_hook(pid, caller, true)?;
        if let (Some(loader), None) = (self.hooks.loader, &self.own_jits) {
            tracer.set_hook(pid, loader, false)?;
        }
        if self.preferences.arming.catches_faults {
            let libc =
                libraries::mapped_files(tid, "libc.so").into_iter().chain(libraries::mapped_files(tid, "libc-")).next();
            let found = libc.map(|libc| libraries::symbols(tid, &libc, ["getenv", "gethostname"])).unwrap_or_default();
            [self.hooks.getenv, self.hooks.gethostname] =
                found.map(|hook| hook.filter(|&at| tracer.set_hook(pid, at, true).is_ok()));
        }
        self.watch_api_failures(tracer, pid);
        let mut program = self.program(tracer, pid).context("the driver has been unloaded")?;
        program.set_hook(INIT, false)?;
        // Whoever builds with -G is likely to want the GPU, and arming now is cheaper than attaching later.
        if self.wants_driver() || (self.gpu.shadows().len() > 0 && self.preferences.arming.by_user.is_none()) {
            return self.arm(&mut program);
        }
        if self.preferences.arming.by_client.is_none() && self.preferences.arming.by_user.is_none() {
            self.say(DORMANT_NOTICE);
        }
        Ok(())
    }

    fn answer_getenv(&mut self, tracer: &mut Tracer, ThreadId { pid, tid }: ThreadId) -> Result<()> {
        let (registers, memory) = (tracer.registers(tid)?, &tracer.process(pid)?.memory);
        if memory.read_text(registers.first_argument()).ok().as_deref() != Some(WAITS_ON_FAULT) {
            return Ok(());
        }
        // The answer must outlive the call, and the end of the name `libcuda.so.1` does.
        let constants = self.hooks.libcuda.as_ref().context("the driver has been unloaded")?.mapping.range.clone();
        let bytes = memory.read(constants.start, (constants.end - constants.start).min(1 << 20) as usize)?;
        if let Some(offset) = bytes.windows(5).position(|text| text == b"so.1\0") {
            let returned = registers.return_with(constants.start + offset as u64 + 3, memory)?;
            tracer.set_registers(tid, &returned)?;
            self.hooks.catches_faults = self.hooks.gethostname.is_some();
        }
        unhook(&mut self.hooks.getenv, tracer, pid);
        Ok(())
    }

    fn meet_fault(&mut self, tracer: &mut Tracer, ThreadId { pid, tid }: ThreadId) -> Result<()> {
        let caller = tracer.registers(tid)?.return_address(&tracer.process(pid)?.memory)?;
        let home = procfs::mappings(tid)?.into_iter().find(|mapping| mapping.range.contains(&caller));
        let is_drivers =
            home.zip(self.hooks.libcuda.as_ref()).is_some_and(|(home, libcuda)| home.name == libcuda.mapping.name);
        self.has_fault_waiting |= is_drivers && self.is_dormant();
        Ok(())
    }

    pub(super) fn watch_api_failures(&mut self, tracer: &mut Tracer, pid: i32) {
        const HIDE_NOT_READY: u32 = 1;
        let is_wanted = self.preferences.api_failures != ApiFailures::Hide;
        if let Some(mut program) = self.program(tracer, pid).filter(|_| self.phase != Phase::Waiting)
            && program.set_hook(API_FAILURE, is_wanted).is_ok()
            && is_wanted
        {
            let _ = program.set("cudbgReportDriverApiErrorFlags", HIDE_NOT_READY);
        }
    }

    fn report_api_failure(&mut self, tracer: &mut Tracer, thread: ThreadId) -> Result<()> {
        let mut program = self.program(tracer, thread.pid).context("the driver has been unloaded")?;
        let code = program.get("cudbgReportedDriverApiErrorCode")?;
        let [function, name] =
            ["FuncName", "Name"].map(|part| program.text(&format!("cudbgReportedDriverApiError{part}Addr")).ok());
        let (function, name) = (function.unwrap_or("a call".into()), name.unwrap_or("an error".into()));
        self.say(format_args!("CUDA API failure: {function} returned {name} ({code})"));
        if self.preferences.api_failures == ApiFailures::Stop {
            tracer.raise(thread, EventKind::Signal(0));
        }
        Ok(())
    }
}
