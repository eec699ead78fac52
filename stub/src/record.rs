//! Making recordings: `warpstub record`, and the part that it shares with `monitor cuda record`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use gpu_target::recording::format::Writer;
use gpu_target::{Awaited, Gpu, Settings, Stop};

use crate::cli::{GpuMode, GpuOptions, Record, Switch};
use crate::log;
use crate::supervisor::{Outcome, Supervisor, plain_launch};

pub const DEFAULT_LIMIT: u64 = 20_000;
const BETWEEN_REPORTS: Duration = Duration::from_secs(2);

/// A recording that has been asked for.
#[derive(Debug)]
pub struct Order {
    path: PathBuf,
    limit: u64,
}

/// Whoever waits for a recording.
pub trait Audience {
    fn tell(&mut self, line: &str);
    fn has_had_enough(&mut self) -> bool;
}

impl Order {
    /// Fails now if the file could not be written later.
    pub fn new(path: &Path, limit: u64) -> Result<Self> {
        Writer::create(path)?;
        Ok(Self { path: std::path::absolute(path)?, limit })
    }

    /// Records the focused block. What was recorded is kept, whatever ends it.
    pub fn carry_out(&self, gpu: &mut Gpu, is_at_start: bool, audience: &mut dyn Audience) -> Result<()> {
        let (mut recorder, start, mut next_report) =
            (gpu.start_recording(&self.path, is_at_start)?, Instant::now(), BETWEEN_REPORTS);
        let ending = loop {
            match gpu.record_round(&mut recorder) {
                Err(error) => break format!("a failure: {error}"),
                Ok(false) => break if gpu.fatal_fault().is_some() { "a fault" } else { "the end of the block" }.into(),
                Ok(true) if recorder.steps >= self.limit => break "the limit".into(),
                Ok(true) if audience.has_had_enough() => break "the interruption".into(),
                Ok(true) if start.elapsed() < next_report => continue,
                Ok(true) => next_report += BETWEEN_REPORTS,
            }
            let (steps, rate) = (recorder.steps, recorder.steps as f64 / start.elapsed().as_secs_f64());
            let left = (self.limit - steps) as f64 / rate;
            audience.tell(&format!(
                "Recording: {steps} steps, {rate:.0} a second; at most {left:.0} s more. Ctrl-C keeps what there is.\n"
            ));
        };
        let (steps, size) = (recorder.steps, recorder.finish()?);
        audience.tell(&format!(
            "Recorded {steps} steps, up to {ending}, in {} ({} kB).\n",
            self.path.display(),
            size.div_ceil(1000)
        ));
        Ok(())
    }
}

struct Terminal<'a> {
    signals: &'a nix::sys::signalfd::SignalFd,
    is_interrupted: bool,
}

impl Audience for Terminal<'_> {
    fn tell(&mut self, line: &str) {
        log::program_output(line.as_bytes());
    }

    fn has_had_enough(&mut self) -> bool {
        self.is_interrupted |= self.signals.read_signal().is_ok_and(|signal| signal.is_some());
        self.is_interrupted
    }
}

pub fn run(options: &Record) -> Result<ExitCode> {
    let order = Order::new(&options.output, options.limit)?;
    let awaited = Awaited { kernel: options.kernel.clone(), launch: options.launch.get(), block: options.block.into() };
    let gpu = GpuOptions { gpu: GpuMode::Eager, faults: Switch::On };
    let mut supervisor =
        Supervisor::start(plain_launch(&options.command), gpu, |preferences| preferences.gpu.awaited = Some(awaited))?;
    let Outcome::Stopped { pid, stop } = supervisor.run(None) else {
        let ([x, y, z], Record { kernel, launch, .. }) = (options.block, options);
        bail!(
            "nothing was recorded: the program ended before block ({x},{y},{z}) of launch {launch} of a kernel named `{kernel}`"
        );
    };

    let debugger = &mut supervisor.debugger;
    debugger.tracer.pause(None);
    debugger.reclaim_terminal();
    let gpu = &mut debugger.sides.get_mut(&pid).context("the program has ended")?.gpu;
    let mut terminal = Terminal { signals: &debugger.stop_signals, is_interrupted: false };
    if let Stop::Launched(_) = stop {
        order.carry_out(gpu, true, &mut terminal)?;
    } else {
        log::problem("nothing was recorded: a fault came first");
    }
    let fault = gpu.explain_fault();
    if fault.is_some() || terminal.is_interrupted {
        terminal.tell(&fault.unwrap_or_default());
        return Ok(ExitCode::FAILURE);
    }
    debugger.prefer(|preferences| preferences.gpu = Settings::default());
    debugger.sides.get_mut(&pid).context("the program has ended")?.rest(&mut debugger.tracer, pid);
    debugger.lend_terminal();
    Ok(match supervisor.run(None) {
        Outcome::Ended(status) => status.into(),
        _ => bail!("the program met a GPU fault after the recording; `warpstub report` explains faults"),
    })
}
