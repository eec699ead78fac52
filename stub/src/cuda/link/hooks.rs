//! The stub's own host breakpoints. They wait for the driver to be loaded, to start, and to meet a fault.
//!
//! With one variable in its environment, a driver that has no debugger holds a fault until one attaches. The stub does
//! not set that variable, which children would inherit, and then wait for ever at a fault of their own. It answers the
//! one `getenv` that `cuInit` makes for it. At a fault the driver calls `gethostname`, for its message.

use anyhow::{Context, Result};
use gpu_target::{Gpu, Stop};
use protocol_ext::thread_id::ThreadId;

use super::libcuda::{API_FAILURE, CAN_ATTACH, INIT, Libcuda};
use super::{Connection, DriverLink, Phase};
use crate::host::{RunnableThreads, Tracer, libraries};
use crate::os::procfs;

const WAITS_ON_FAULT: &str = "CUDA_DEVICE_WAITS_ON_EXCEPTION";
const DORMANT_NOTICE: &str =
    "the GPU side is dormant; a breakpoint that is pending in GPU code needs `monitor cuda arm`, or the helper";

fn unhook(hook: &mut Option<u64>, tracer: &mut Tracer, pid: i32) -> std::io::Result<()> {
    hook.take().map_or(Ok(()), |address| tracer.set_hook(pid, address, false))
}

fn return_address(tracer: &mut Tracer, thread: ThreadId) -> std::io::Result<u64> {
    tracer.registers(thread.tid)?.return_address(tracer.memory(thread.pid)?)
}

impl DriverLink {
    /// Takes over a process that is new to the stub. If CUDA has started there, this arms the driver and returns what
    /// the GPU is doing.
    pub fn join(&mut self, gpu: &mut Gpu, tracer: &mut Tracer) -> Option<Stop> {
        self.on_library_load(tracer);
        let mut program = self.program(tracer)?;
        if !program.get(CAN_ATTACH).is_ok_and(|flag| flag != 0) {
            return None;
        }
        let unhooked = program.set_hook(INIT, false);
        self.give_up_on_error(unhooked, gpu, tracer)?;
        self.phase = Phase::Started;
        self.watch_api_failures(tracer);
        if let Err(busy) = self.attach(RunnableThreads::all(tracer, self.pid), gpu, tracer) {
            self.say(busy);
        }
        // This gives the resident kernels their shadows in time for the client's first look.
        let stop = gpu.interrupt().map_err(Into::into);
        self.give_up_on_error(stop, gpu, tracer).flatten()
    }

    /// Until CUDA starts, the driver's library may come and go. The hook on `cuInit` follows it.
    pub fn on_library_load(&mut self, tracer: &mut Tracer) {
        if !self.waits_for_cuda() {
            return;
        }
        let tid = tracer.live_tid(self.pid);
        let mapping = libraries::mapped_files(tid, "libcuda.so").into_iter().next();
        if mapping.as_ref().map(|found| found.range.start)
            == self.libcuda.as_ref().map(|known| known.mapping().range.start)
        {
            return;
        }
        if let Some(mut old) = self.program(tracer) {
            // This fails only if the old library had no `cuInit` to hook.
            let _ = old.set_hook(INIT, false);
        }
        self.libcuda = mapping.map(|mapping| Libcuda::at(tid, mapping));
        if let Some(Err(error)) = self.program(tracer).map(|mut new| new.set_hook(INIT, true)) {
            self.say(error.context("the start of CUDA cannot be watched"));
        }
    }

    /// `has_breakpoints` says whether the client has any that are meant for the GPU.
    pub fn on_hook(
        &mut self,
        gpu: &mut Gpu,
        tracer: &mut Tracer,
        thread: ThreadId,
        address: u64,
        has_breakpoints: bool,
    ) {
        let at = Some(address);
        let in_libcuda = |name| self.libcuda.as_ref().and_then(|libcuda| libcuda.address(name).ok());
        let handled = match self.phase {
            Phase::Waiting if at == in_libcuda(INIT) => self.enter_init(gpu, tracer, thread, has_breakpoints),
            _ if at == self.hooks.getenv => self.answer_getenv(tracer, thread),
            _ if at == self.hooks.gethostname => self.notice_fault(tracer, thread),
            _ if at == in_libcuda(API_FAILURE) => self.report_api_failure(tracer, thread),
            Phase::Starting if at == self.hooks.after_init => self.leave_init(tracer),
            _ => Ok(()),
        };
        self.give_up_on_error(handled, gpu, tracer);
    }

    fn enter_init(
        &mut self,
        gpu: &mut Gpu,
        tracer: &mut Tracer,
        thread: ThreadId,
        has_breakpoints: bool,
    ) -> Result<()> {
        let ThreadId { pid, tid } = thread;
        let caller = return_address(tracer, thread)?;
        (self.phase, self.hooks.after_init) = (Phase::Starting, Some(caller));
        tracer.set_hook(pid, caller, true)?;
        let arming = self.preferences.arming;
        if arming.catches_faults {
            let libc = ["libc.so", "libc-"].into_iter().flat_map(|name| libraries::mapped_files(tid, name)).next();
            let found = libc.map(|libc| libraries::symbols(tid, &libc, ["getenv", "gethostname"])).unwrap_or_default();
            [self.hooks.getenv, self.hooks.gethostname] =
                found.map(|hook| hook.filter(|&at| tracer.set_hook(pid, at, true).is_ok()));
        }
        self.watch_api_failures(tracer);
        let mut program = self.program(tracer).context("the driver has been unloaded")?;
        program.set_hook(INIT, false)?;
        // Whoever builds with -G is likely to want the GPU, and arming now is cheaper than attaching later.
        if self.is_needed(gpu, has_breakpoints) || (gpu.shadows().len() > 0 && arming.by_user.is_none()) {
            return self.arm_at_start(gpu, &mut program);
        }
        if arming.by_client.is_none() && arming.by_user.is_none() {
            self.say(DORMANT_NOTICE);
        }
        Ok(())
    }

    fn leave_init(&mut self, tracer: &mut Tracer) -> Result<()> {
        self.phase = Phase::Started;
        unhook(&mut self.hooks.after_init, tracer, self.pid)?;
        Ok(unhook(&mut self.hooks.getenv, tracer, self.pid)?)
    }

    fn answer_getenv(&mut self, tracer: &mut Tracer, ThreadId { pid, tid }: ThreadId) -> Result<()> {
        let (registers, memory) = (tracer.registers(tid)?, tracer.memory(pid)?);
        if memory.read_text(registers.first_argument()).ok().as_deref() != Some(WAITS_ON_FAULT) {
            return Ok(());
        }
        // The answer, "1", must outlive the call. The end of the library's own name, `libcuda.so.1`, does.
        let constants = self.libcuda.as_ref().context("the driver has been unloaded")?.mapping().range.clone();
        let bytes = memory.read(constants.start, (constants.end - constants.start).min(1 << 20) as usize)?;
        if let Some(offset) = bytes.windows(5).position(|text| text == b"so.1\0") {
            let returned = registers.return_with(constants.start + offset as u64 + 3, memory)?;
            tracer.set_registers(tid, &returned)?;
            self.holds_faults = self.hooks.gethostname.is_some();
        }
        Ok(unhook(&mut self.hooks.getenv, tracer, pid)?)
    }

    fn notice_fault(&mut self, tracer: &mut Tracer, thread: ThreadId) -> Result<()> {
        let caller = return_address(tracer, thread)?;
        let mapping = procfs::mappings(thread.tid)?.into_iter().find(|mapping| mapping.range.contains(&caller));
        let is_from_driver =
            mapping.zip(self.libcuda.as_ref()).is_some_and(|(mapping, libcuda)| mapping.name == libcuda.mapping().name);
        if is_from_driver && self.is_dormant() {
            self.connection = Connection::Awaited;
        }
        Ok(())
    }
}
