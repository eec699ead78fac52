//! `warpstub record`: runs a command, and records one block of one of its kernels.

use std::process::ExitCode;

use anyhow::{Context, Result, bail};
use gpu_target::{Awaited, Settings, Stop};

use super::cli::Record;
use crate::config::options::{GpuMode, GpuOptions, Switch};
use crate::host::Launch;
use crate::log;
use crate::os::signals::Signals;
use crate::target::recording::{Observer, RecordingRequest};
use crate::target::supervisor::{Outcome, Supervisor};

/// The user at the terminal, who can end the recording with Ctrl-C.
struct User<'a>(&'a Signals);

impl Observer for User<'_> {
    fn tell(&mut self, line: &str) {
        log::program_output(line.as_bytes());
    }

    fn wants_to_stop(&mut self) -> bool {
        self.0.is_pending()
    }
}

pub fn run(options: &Record) -> Result<ExitCode> {
    let request = RecordingRequest::new(&options.output, options.limit)?;
    let awaited = Awaited { kernel: options.kernel.clone(), launch: options.launch.get(), block: options.block.into() };
    let gpu = GpuOptions { gpu: GpuMode::Eager, faults: Switch::On, rewrite: options.rewrite };
    let mut supervisor =
        Supervisor::start(Launch::plain(&options.command), gpu, |preferences| preferences.gpu.awaited = Some(awaited))?;
    let Outcome::Stopped { pid, stop } = supervisor.run(None) else {
        let ([x, y, z], Record { kernel, launch, .. }) = (options.block, options);
        bail!(
            "nothing was recorded: the program ended before block ({x},{y},{z}) of launch {launch} of a kernel named `{kernel}`"
        );
    };

    let debugger = supervisor.debugger();
    debugger.tracer_mut().pause(None);
    debugger.terminal().borrow();
    let signals = debugger.stop_signals().clone();
    let gpu = debugger.gpu(pid).context("the program has ended")?;
    if let Stop::Launched(_) = stop {
        request.record(gpu, true, &mut User(&signals))?;
    } else {
        log::problem("nothing was recorded: a fault came first");
    }
    let fault = gpu.explain_fault();
    if fault.is_some() || signals.is_pending() {
        log::program_output(fault.unwrap_or_default().as_bytes());
        return Ok(ExitCode::FAILURE);
    }
    debugger.prefer(|preferences| preferences.gpu = Settings::default());
    let (cuda, tracer) = debugger.cuda_and_tracer(pid).context("the program has ended")?;
    cuda.go_dormant(tracer);
    debugger.terminal().give_back();
    Ok(match supervisor.run(None) {
        Outcome::Ended(status) => status.into(),
        _ => bail!("the program met a GPU fault after the recording; `warpstub report` explains faults"),
    })
}
