//! Where a report and its dump go.

use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result};
use gpu_target::Gpu;

use super::files;
use crate::commands::cli;
use crate::report::model::Report;
use crate::report::{Format, render};

fn format_of(options: &cli::Output) -> Format {
    match (options.json, options.html) {
        (true, _) => Format::Json,
        (_, true) => Format::Html,
        _ => Format::Text,
    }
}

/// A text report on a command goes to standard error, since it is no part of the command's output.
pub(super) fn takes_stdout(options: &cli::Output, runs_command: bool) -> bool {
    options.file.is_none() && (!runs_command || format_of(options) != Format::Text)
}

pub(super) fn write(report: &Report, options: &cli::Output, runs_command: bool) -> Result<()> {
    let text = render(report, format_of(options))?;
    match &options.file {
        Some(path) => files::write(path, &text),
        None if takes_stdout(options, runs_command) => Ok(anstream::stdout().write_all(text.as_bytes())?),
        None => {
            // A job must not fail because nobody reads its standard error.
            let _ = anstream::stderr().write_all(text.as_bytes());
            Ok(())
        }
    }
}

/// Returns a note for the report.
pub(super) fn save_dump(gpu: Option<&mut Gpu>, path: Option<&Path>) -> Option<String> {
    let path = path?;
    Some(match gpu.context("no GPU is in use").and_then(|gpu| Ok(gpu.write_small_dump(path)?)) {
        Ok(size) => format!("Saved {} kB, for `warpstub gdb --core {}`.", size.div_ceil(1000), path.display()),
        Err(error) => format!("warpstub: no dump was saved: {error}"),
    })
}
