//! The stub's standard error: status lines, and the logs that can be switched on while it runs.

use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use anyhow::Context;
use tracing::Level;
use tracing_subscriber::filter::DynFilterFn;
use tracing_subscriber::fmt::writer::BoxMakeWriter;
use tracing_subscriber::prelude::*;

/// The tracing target of packets.
pub const PACKETS: &str = "packet";

static SHOWS_DEBUG: AtomicBool = AtomicBool::new(false);
static SHOWS_PACKETS: AtomicBool = AtomicBool::new(false);
static IS_QUIET: AtomicBool = AtomicBool::new(false);

pub fn init(is_quiet: bool, file: Option<&Path>) -> anyhow::Result<()> {
    let open = |path: &Path| {
        File::options()
            .create(true)
            .append(true)
            .open(path)
            .with_context(|| format!("cannot write the log to {}", path.display()))
    };
    let writer = file.map(open).transpose()?.map_or(BoxMakeWriter::new(std::io::stderr), BoxMakeWriter::new);
    IS_QUIET.store(is_quiet, Relaxed);
    let filter = DynFilterFn::new(|event, _| {
        *event.level() <= Level::WARN
            || if event.target() == PACKETS { &SHOWS_PACKETS } else { &SHOWS_DEBUG }.load(Relaxed)
    });
    let output =
        tracing_subscriber::fmt::layer().with_writer(writer).with_timer(tracing_subscriber::fmt::time::uptime());
    tracing_subscriber::registry().with(output.log_internal_errors(false).with_filter(filter)).init();
    Ok(())
}

pub fn show_debug(is_on: bool) {
    SHOWS_DEBUG.store(is_on, Relaxed);
}

pub fn show_packets(is_on: bool) {
    SHOWS_PACKETS.store(is_on, Relaxed);
}

/// Prints a line such as gdbserver prints. Scripts wait for these.
pub fn status(line: impl std::fmt::Display) {
    if !IS_QUIET.load(Relaxed) {
        program_output(format!("{line}\n").as_bytes());
    }
}

pub fn problem(line: impl std::fmt::Display) {
    program_output(format!("warpstub: {line:#}\n").as_bytes());
}

/// `eprint!` would panic once the terminal is gone, just when the stub has to detach cleanly.
pub fn program_output(text: &[u8]) {
    let _ = std::io::stderr().write_all(text);
}

/// As [`problem`], for one that many requests in a row run into.
pub fn problem_once(text: impl std::fmt::Display) {
    thread_local!(static LAST: std::cell::Cell<String> = Default::default());
    let text = format!("{text:#}");
    if LAST.replace(text.clone()) != text {
        problem(text);
    }
}
