//! Python's own stacks, read from a process's memory. Only this module knows py-spy.

use std::collections::HashMap;

use anyhow::{Context, Result};
use gpu_target::findings::Frame;
use py_spy::config::LockingStrategy;
use py_spy::{Config, PythonSpy};

use crate::host::libraries;

/// Each thread's frames, innermost first, by its thread id. Before 3.11 Python knows a thread only by its `pthread_t`.
pub fn stacks(pid: i32) -> Result<HashMap<u64, Vec<Frame>>> {
    if ["python", "libpython"].iter().all(|prefix| libraries::mapped_files(pid, prefix).is_empty()) {
        return Ok(HashMap::new());
    }
    let config = Config { blocking: LockingStrategy::NonBlocking, full_filenames: true, ..Config::default() };
    let traces = std::panic::catch_unwind(|| PythonSpy::new(pid, &config)?.get_stack_traces())
        .ok()
        .context("py-spy failed")??;
    let frame = |frame: py_spy::Frame| Frame {
        function: frame.name,
        file: Some(frame.filename),
        line: frame.line.try_into().ok(),
        is_inlined: false,
    };
    Ok(traces.into_iter().map(|trace| (trace.thread_id, trace.frames.into_iter().map(frame).collect())).collect())
}
