//! Making a recording of a live kernel, for `warpstub record` and `monitor cuda record`.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::Result;
use gpu_target::Gpu;
use gpu_target::recording::format::Writer;

pub const DEFAULT_LIMIT: u64 = 20_000;
const BETWEEN_REPORTS: Duration = Duration::from_secs(2);

/// A recording that has been asked for.
#[derive(Debug)]
pub struct RecordingRequest {
    path: PathBuf,
    limit: u64,
}

/// Whoever waits for a recording.
pub trait Observer {
    fn tell(&mut self, line: &str);
    fn wants_to_stop(&mut self) -> bool;
}

impl RecordingRequest {
    /// Fails now if the file could not be written later.
    pub fn new(path: &Path, limit: u64) -> Result<Self> {
        Writer::create(path)?;
        Ok(Self { path: std::path::absolute(path)?, limit })
    }

    /// Records the focused block. What was recorded is kept, whatever ends it.
    pub fn record(&self, gpu: &mut Gpu, is_at_start: bool, observer: &mut dyn Observer) -> Result<()> {
        let (mut recorder, start, mut next_report) =
            (gpu.start_recording(&self.path, is_at_start)?, Instant::now(), BETWEEN_REPORTS);
        let ending = loop {
            match gpu.record_round(&mut recorder) {
                Err(error) => break format!("a failure: {error}"),
                Ok(false) => break if gpu.fatal_fault().is_some() { "a fault" } else { "the end of the block" }.into(),
                Ok(true) if recorder.steps >= self.limit => break "the limit".into(),
                Ok(true) if observer.wants_to_stop() => break "the interruption".into(),
                Ok(true) if start.elapsed() < next_report => continue,
                Ok(true) => next_report += BETWEEN_REPORTS,
            }
            let (steps, rate) = (recorder.steps, recorder.steps as f64 / start.elapsed().as_secs_f64());
            let left = (self.limit - steps) as f64 / rate;
            observer.tell(&format!(
                "Recording: {steps} steps, {rate:.0} a second; at most {left:.0} s more. Ctrl-C keeps what there is.\n"
            ));
        };
        let (steps, size) = (recorder.steps, recorder.finish()?);
        observer.tell(&format!(
            "Recorded {steps} steps, up to {ending}, in {} ({} kB).\n",
            self.path.display(),
            size.div_ceil(1000)
        ));
        Ok(())
    }
}
