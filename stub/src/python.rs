//! Python's own stacks, read from a process's memory. Only this module knows py-spy.

use std::collections::HashMap;

use anyhow::{Context, Result};
use gpu_target::findings::Frame;
use py_spy::config::LockingStrategy;
use py_spy::{Config, PythonSpy, StackTrace};

use crate::host::libraries;

/// A process that is not Python has none.
fn traces(pid: i32, with_locals: bool) -> Result<Vec<StackTrace>> {
    if ["python", "libpython"].iter().all(|prefix| libraries::mapped_files(pid, prefix).is_empty()) {
        return Ok(Vec::new());
    }
    let (blocking, dump_locals) = (LockingStrategy::NonBlocking, with_locals.into());
    let config = Config { blocking, dump_locals, full_filenames: true, ..Config::default() };
    std::panic::catch_unwind(|| PythonSpy::new(pid, &config)?.get_stack_traces()).ok().context("py-spy failed")?
}

/// A variable of the innermost call of a function, as Python would print it. `file` is the end of the function's path.
pub fn local(pid: i32, file: &str, function: &str, variable: &str) -> Option<String> {
    let mut frames = traces(pid, true).ok()?.into_iter().flat_map(|trace| trace.frames);
    let frame = frames.find(|frame| frame.name == function && frame.filename.ends_with(file))?;
    frame.locals?.into_iter().find(|local| local.name == variable)?.repr
}

/// Each thread's frames, innermost first, by its thread id. Before 3.11 Python knows a thread only by its `pthread_t`.
pub fn stacks(pid: i32) -> Result<HashMap<u64, Vec<Frame>>> {
    let traces = traces(pid, false)?;
    let frame = |frame: py_spy::Frame| Frame {
        function: frame.name,
        file: Some(frame.filename),
        line: frame.line.try_into().ok(),
        is_inlined: false,
    };
    Ok(traces.into_iter().map(|trace| (trace.thread_id, trace.frames.into_iter().map(frame).collect())).collect())
}
