//! Making a recording of a live kernel, for `warpstub record` and `monitor cuda record`.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use gpu_target::recording::format::Writer;
use gpu_target::{Excerpt, Gpu};

pub const DEFAULT_LIMIT: u64 = 20_000;
const BETWEEN_REPORTS: Duration = Duration::from_secs(2);

/// A recording that has been asked for.
#[derive(Debug)]
pub struct RecordingRequest {
    path: PathBuf,
    limit: u64,
    excerpt: Excerpt,
    computes: bool,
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
        Ok(Self { path: std::path::absolute(path)?, limit, excerpt: Excerpt::default(), computes: false })
    }

    /// Asks for only a part of the block's work.
    pub fn limited_to(self, excerpt: Excerpt) -> Self {
        Self { excerpt, ..self }
    }

    /// Says whether steps are computed where they can be.
    pub fn computing(self, computes: bool) -> Self {
        Self { computes, ..self }
    }

    /// Records the focused block. What was recorded is kept, whatever ends it. Returns false if a failure did.
    pub fn record(&self, gpu: &mut Gpu, is_at_start: bool, observer: &mut dyn Observer) -> Result<bool> {
        let (mut recorder, start, mut next_report) =
            (gpu.start_recording_excerpt(&self.path, is_at_start, &self.excerpt)?, Instant::now(), BETWEEN_REPORTS);
        if self.computes {
            recorder.compute_up_to(self.limit);
        }
        let mut has_failed = false;
        let ending = loop {
            match gpu.record_round(&mut recorder).inspect_err(|_| has_failed = true) {
                Err(error) => break format!("a failure: {error}"),
                Ok(false) if gpu.fatal_fault().is_some() => break "a fault".into(),
                Ok(false) if self.excerpt.warp.is_some() => break "the end of the warp".into(),
                Ok(false) => break "the end of the block".into(),
                Ok(true) if recorder.steps >= self.limit && recorder.has_begun() => break "the limit".into(),
                Ok(true) if observer.wants_to_stop() => break "the interruption".into(),
                Ok(true) if start.elapsed() < next_report => continue,
                Ok(true) => next_report += BETWEEN_REPORTS,
            }
            if !recorder.has_begun() {
                observer.tell("Recording: no warp has come to the lines yet. Ctrl-C gives up.\n");
                continue;
            }
            let (steps, rate) = (recorder.steps, recorder.steps as f64 / start.elapsed().as_secs_f64());
            let left = (self.limit - steps) as f64 / rate;
            observer.tell(&format!(
                "Recording: {steps} steps, {rate:.0} a second; at most {left:.0} s more. Ctrl-C keeps what there is.\n"
            ));
        };
        if !recorder.has_begun() {
            let goal = self.excerpt.lines.as_ref().map_or("the first step".into(), ToString::to_string);
            let has_finished = ending.starts_with("the end");
            let remedy = if has_finished { "; choose other lines, or a block and a warp that run them" } else { "" };
            bail!("nothing was recorded: {goal} had not been reached at {ending}{remedy}");
        }
        if let computed @ 1.. = recorder.computed_steps() {
            observer.tell(&format!("Recording: {computed} steps were computed, and confirmed by the GPU.\n"));
        }
        let (steps, size) = (recorder.steps, recorder.finish()?);
        observer.tell(&format!(
            "Recorded {steps} steps, up to {ending}, in {} ({} kB).\n",
            self.path.display(),
            size.div_ceil(1000)
        ));
        Ok(!has_failed)
    }
}
