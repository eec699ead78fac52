//! Giving the program the error of a fault that the stub has looked at.
//!
//! The driver forgets a fault when its debugger resumes the GPU or detaches, and the program would then see success. So
//! the stub detaches with a breakpoint under the warp at fault, which stops that warp again before it moves. A driver
//! that does not hold faults then reports the original error.
//!
//! A context that holds faults does so for good. Its kernel stays stopped, and the stub has a new context, which does
//! not hold them, make a fault of the same kind. The driver gives that error to every context in the process.
//! The same is done for a driver that does not hold faults, unless the new context shows that the error has come.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use gpu_target::{FaultKind, Gpu};
use protocol_ext::request::Motion;
use protocol_ext::thread_id::ThreadId;

use super::fault_holding::INVITATION;
use super::libcuda::Program;
use super::{DriverLink, Holding, Phase};
use crate::cuda::threads::driver_threads;
use crate::host::{RunnableThreads, Tracer, libraries};

/// It has a kernel for each kind of fault.
const KERNELS: &str = concat!(include_str!("faults.ptx"), "\0");

/// These results say that the driver is shutting down, or that the program has the error of a fault already.
const ENDS_ALL_WORK: [u32; 9] = [4, 700, 710, 714, 715, 716, 717, 718, 719];

fn kernel_for(kind: FaultKind) -> &'static str {
    match kind {
        FaultKind::BadAddress => "bad_address\0",
        FaultKind::Misaligned => "misaligned\0",
        FaultKind::BadInstruction => "bad_instruction\0",
        FaultKind::Assertion => "assertion\0",
        FaultKind::Trap => "stop\0",
    }
}

impl DriverLink {
    /// Ends GPU debugging for a process whose GPU has faulted. After a failure the process must not run on.
    pub fn pass_fault_on(&mut self, gpu: &mut Gpu, tracer: &mut Tracer) -> Result<()> {
        // The driver lets go only once the thread that waits for the kernel has run, and that may be any of them. It
        // cannot get past its wait without the error, because the warp at fault cannot exit.
        tracer.pause(Some(self.pid));
        let motions: Vec<_> = tracer.threads_of(self.pid).iter().map(|id| (id.tid, tracer.motion(id.tid))).collect();
        motions.iter().for_each(|&(tid, _)| tracer.set_motion(tid, Some(Motion::Continue), None));
        let raised = self.raise_fault_again(gpu, tracer);
        motions.into_iter().for_each(|(tid, motion)| tracer.set_motion(tid, motion, None));
        // A program can get its error and end before the driver has had its last word.
        if tracer.is_alive(self.pid) { raised } else { Ok(()) }
    }

    fn raise_fault_again(&mut self, gpu: &mut Gpu, tracer: &mut Tracer) -> Result<()> {
        let kind = gpu.fatal_fault().context("there is no fault")?;
        let device = gpu.raise_fault_at_resume()?.context("the warp at fault has exited")?;
        (self.phase, self.has_unexplained_call) = (Phase::OutOfReach, false);
        if let Err(error) = self.look_for_holding(tracer) {
            self.say(error.context("the program may wait for a debugger instead of getting its GPU error"));
        }
        // Such a driver was seen to forget the fault of a warp that had moved, and to let the kernel end.
        ensure!(
            !matches!(self.holding, Holding::No) || !gpu.has_fault_left_own_code()?,
            "the warp at fault has run on into the driver's code; start the program under warpstub to avoid this"
        );
        // The driver is about to meet the fault again, and that is no news.
        self.hooks.gethostname.take().map_or(Ok(()), |address| tracer.set_hook(self.pid, address, false))?;
        if !matches!(self.holding, Holding::No) {
            self.silence(INVITATION, tracer)?;
        }
        let mut run = driver_threads(tracer, self.pid);
        run.include_resumed();
        self.detach_with_breakpoints(&run, gpu, tracer)?;
        self.stop_holding(tracer)?;
        if kind == FaultKind::Assertion {
            // The program's own assertion has been printed, and the stub's means nothing to the user.
            self.silence(b"Assertion `%s` failed", tracer)?;
        }
        fault_in_new_context(&mut self.program(tracer).context("the driver has been unloaded")?, kind, device)
    }
}

/// Starts a thread that sleeps. The program's own threads may be inside the driver, and cannot enter it again.
fn start_spare_thread(program: &mut Program) -> Result<ThreadId> {
    const LIFE_IN_SECONDS: u64 = 60;
    let (tid, borrowed) = (program.live_tid(), program.least_busy_thread()?);
    let find = |name| {
        let files = libraries::c_library(tid).into_iter().chain(libraries::mapped_files(tid, "libpthread"));
        files
            .filter_map(|file| libraries::symbols(tid, &file, [name])[0])
            .next()
            .with_context(|| format!("the program has no {name}"))
    };
    let (create, sleep, tracer) = (find("pthread_create")?, find("sleep")?, program.tracer());
    let (earlier, run) = (tracer.threads_of(borrowed.pid), RunnableThreads::only(tracer, borrowed.pid, |_| false));
    // The thread may be anywhere, with its scratch space in use.
    let handle = tracer.registers(borrowed.tid)?.scratch_space();
    let displaced: [u8; 8] = tracer.memory(borrowed.pid)?.read_array(handle)?;
    let result = tracer.call(borrowed, create, &[handle, 0, sleep, LIFE_IN_SECONDS], &run, || Ok(()))? as u32;
    tracer.memory_mut(borrowed.pid)?.write(handle, &displaced)?;
    let new = tracer.threads_of(borrowed.pid).into_iter().find(|thread| !earlier.contains(thread));
    let new = new.filter(|_| result == 0).context("a thread could not be started")?;
    let is_asleep = |tracer: &mut Tracer| {
        tracer.pause_threads(&[new.tid]);
        Ok(tracer.registers(new.tid)?.awaited_syscall().is_some())
    };
    tracer.run_unattended(&run, Duration::from_secs(1), is_asleep)?;
    Ok(new)
}

fn fault_in_new_context(program: &mut Program, kind: FaultKind, device: u32) -> Result<()> {
    /// The inputs and the results go this far down the spare thread's stack, and the calls run below them.
    const ROOM: u64 = 16 * 1024;
    let thread = start_spare_thread(program)?;
    let tracer = program.tracer();
    let asleep = tracer.registers(thread.tid)?;
    let (output, mut below) = (asleep.stack_pointer().wrapping_sub(ROOM) & !15, asleep);
    let (name, text) = (output + 16, output + 64);
    tracer.memory_mut(thread.pid)?.write(name, kernel_for(kind).as_bytes())?;
    tracer.memory_mut(thread.pid)?.write(text, KERNELS.as_bytes())?;
    below.set_stack_pointer(output);
    tracer.set_registers(thread.tid, &below)?;

    let mut call = |function, arguments: &[u64]| {
        let run = driver_threads(program.tracer(), thread.pid);
        let result = program.call_in(thread, function, arguments, &run)? as u32;
        tracing::debug!(function, result, "raising a fault again");
        anyhow::Ok((result, program.tracer().memory(thread.pid)?.read_u64(output)?))
    };
    let mut prepare = |function, arguments: &[u64]| match call(function, arguments)? {
        (0, made) => Ok(Some(made)),
        (result, _) if ENDS_ALL_WORK.contains(&result) => Ok(None),
        (result, _) => bail!("{function} failed with error {result}"),
    };
    if prepare("cuCtxCreate_v2", &[output, 0, device.into()])?.is_some()
        && let Some(module) = prepare("cuModuleLoadData", &[output, text])?
        && let Some(kernel) = prepare("cuModuleGetFunction", &[output, module, name])?
    {
        // With blocking launches, the launch itself returns the error.
        call("cuLaunchKernel", &[kernel, 1, 1, 1, 1, 1, 1, 0, 0, 0, 0])?;
        ensure!(call("cuCtxSynchronize", &[])?.0 != 0, "the driver reported no error");
    }
    Ok(program.tracer().set_registers(thread.tid, &asleep)?)
}
