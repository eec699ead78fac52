//! The stub's own host breakpoints. They wait for the driver to be loaded, to start, and to meet a fault.

use anyhow::{Context, Result};
use gpu_target::{Gpu, Stop};
use protocol_ext::thread_id::ThreadId;

use super::arming::GpuBreakpoints;
use super::libcuda::{API_FAILURE, CAN_ATTACH, INIT, Libcuda};
use super::{DriverLink, Phase};
use crate::host::{RunnableThreads, Tracer, libraries};

const DORMANT_NOTICE: &str =
    "the GPU side is dormant; a breakpoint that is pending in GPU code needs `monitor cuda arm`, or the helper";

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

    pub fn on_hook(
        &mut self,
        gpu: &mut Gpu,
        tracer: &mut Tracer,
        thread: ThreadId,
        address: u64,
        breakpoints: GpuBreakpoints,
    ) {
        let at = Some(address);
        let in_libcuda = |name| self.libcuda.as_ref().and_then(|libcuda| libcuda.address(name).ok());
        let handled = match self.phase {
            Phase::Waiting if at == in_libcuda(INIT) => self.enter_init(gpu, tracer, thread, breakpoints),
            _ if at == self.hooks.getenv => self.on_getenv(tracer, thread),
            _ if at == self.hooks.gethostname => self.on_gethostname(tracer, thread),
            _ if at == in_libcuda(API_FAILURE) => self.report_api_failure(tracer, thread),
            Phase::Starting if at == self.hooks.after_init => self.leave_init(tracer, thread),
            _ => Ok(()),
        };
        self.give_up_on_error(handled, gpu, tracer);
    }

    fn enter_init(
        &mut self,
        gpu: &mut Gpu,
        tracer: &mut Tracer,
        thread: ThreadId,
        breakpoints: GpuBreakpoints,
    ) -> Result<()> {
        let ThreadId { pid, tid } = thread;
        let caller = tracer.registers(tid)?.return_address(tracer.memory(pid)?)?;
        (self.phase, self.hooks.after_init) = (Phase::Starting, Some(caller));
        tracer.set_hook(pid, caller, true)?;
        let arming = self.preferences.arming;
        // A process that the stub will leave must not hold its faults, since nobody would come.
        if arming.catches_faults && !tracer.was_attached(pid)? {
            let found = libraries::c_library(tid).map(|libc| libraries::symbols(tid, &libc, ["getenv", "gethostname"]));
            [self.hooks.getenv, self.hooks.gethostname] =
                found.unwrap_or_default().map(|hook| hook.filter(|&at| tracer.set_hook(pid, at, true).is_ok()));
        }
        self.watch_api_failures(tracer);
        let mut program = self.program(tracer).context("the driver has been unloaded")?;
        program.set_hook(INIT, false)?;
        // Whoever builds with -G is likely to want the GPU, and arming now is cheaper than attaching later.
        if self.is_needed(gpu, breakpoints) || (gpu.shadows().len() > 0 && arming.by_user.is_none()) {
            program.tracer().set_starts_assistants(tid, true);
            return self.arm_at_start(gpu, &mut program);
        }
        if arming.by_client.is_none() && arming.by_user.is_none() {
            self.say(DORMANT_NOTICE);
        }
        Ok(())
    }

    fn leave_init(&mut self, tracer: &mut Tracer, thread: ThreadId) -> Result<()> {
        tracer.set_starts_assistants(thread.tid, false);
        self.phase = Phase::Started;
        self.hooks.after_init.take().map_or(Ok(()), |address| tracer.set_hook(self.pid, address, false))?;
        self.find_switch(tracer)
    }
}
