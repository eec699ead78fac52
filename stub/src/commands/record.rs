//! `warpstub record`: runs a command, and records one block of one of its kernels.

use std::os::fd::{AsFd, OwnedFd};
use std::process::ExitCode;

use anyhow::{Context, Result, anyhow, bail};
use gpu_target::{Awaited, Excerpt, Settings, Stop};

use super::cli::Record;
use crate::config::options::{GpuMode, GpuOptions, Switch};
use crate::config::preferences::Preferences;
use crate::host::Launch;
use crate::log;
use crate::os::proxy::Termination;
use crate::os::runtime::{Runtime, is_readable};
use crate::target::recording::{Observer, RecordingRequest};
use crate::target::supervisor::{Outcome, Supervisor};

const FAILED: Termination = Termination::Exited(1);

/// The user at the terminal, who can end the recording with Ctrl-C.
struct User {
    stop_requests: OwnedFd,
    runtime: Runtime,
}

impl Observer for User {
    fn tell(&mut self, line: &str) {
        log::program_output(line.as_bytes());
    }

    fn wants_to_stop(&mut self) -> bool {
        self.runtime.take_turn();
        is_readable(self.stop_requests.as_fd())
    }
}

pub fn run(options: &Record) -> Result<ExitCode> {
    let excerpt = Excerpt { lines: options.lines.clone(), warp: options.warp };
    let request = RecordingRequest::new(&options.output, options.limit)?
        .limited_to(excerpt)
        .computing(options.compute == Switch::On);
    let awaited = Awaited { kernel: options.kernel.clone(), launch: options.launch.get(), block: options.block.into() };
    let gpu = GpuOptions { gpu: GpuMode::Eager, ..GpuOptions::catching_faults(options.rewrite) };
    let prefer = |preferences: &mut Preferences| preferences.gpu.awaited = Some(awaited);
    let mut supervisor = Supervisor::start(Launch::plain(&options.command), gpu, &[&options.output], prefer)?;
    let termination = record(&mut supervisor, &request, options).unwrap_or_else(|error| {
        log::problem(error);
        FAILED
    });
    supervisor.finish(termination)
}

fn record(supervisor: &mut Supervisor, request: &RecordingRequest, options: &Record) -> Result<Termination> {
    let (pid, stop) = match supervisor.run(None) {
        Outcome::Stopped { pid, stop } => (pid, stop),
        outcome => {
            let ([x, y, z], Record { kernel, launch, .. }) = (options.block, options);
            log::problem(format_args!(
                "nothing was recorded: the program ended before block ({x},{y},{z}) of launch {launch} of a kernel named `{kernel}`"
            ));
            match supervisor.awaited_launches() {
                0 => {}
                seen if seen < launch.get() => {
                    log::problem(format_args!("its last launch was number {seen}; give --launch {seen} or less"))
                }
                _ => log::problem("that launch started no such block; see that --block is within its grid"),
            }
            supervisor.list_kernels_unless_seen(kernel);
            return Ok(if let Outcome::Ended(killed @ Termination::Killed(_)) = outcome { killed } else { FAILED });
        }
    };
    let debugger = supervisor.debugger();
    debugger.tracer_mut().pause(None);
    let mut user = User { stop_requests: debugger.stop_requests().source().try_clone()?, runtime: Runtime::get()? };
    let gpu = debugger.gpu(pid).context("the program has ended")?;
    let recorded = match stop {
        Stop::Launched(_) => request.record(gpu, true, &mut user),
        _ => Err(anyhow!("nothing was recorded: a fault came first")),
    };
    let has_failed = recorded.map_err(log::problem).is_err();
    let fault = gpu.explain_fault();
    if fault.is_some() || has_failed || user.wants_to_stop() {
        log::program_output(fault.unwrap_or_else(|| debugger.take_messages()).as_bytes());
        return Ok(FAILED);
    }
    debugger.prefer(|preferences| preferences.gpu = Settings::default());
    let (cuda, tracer) = debugger.cuda_and_tracer(pid).context("the program has ended")?;
    cuda.go_dormant(tracer);
    match supervisor.run(None) {
        Outcome::Ended(termination) => Ok(termination),
        _ => bail!("the program met a GPU fault after the recording; `warpstub report` explains faults"),
    }
}
