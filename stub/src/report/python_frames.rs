//! Python's stacks in words. The user's own frames are never left out.

use gpu_target::findings::Frame;

use super::model::Thread;
use crate::python::is_in_library;

/// Said of a Python stack beside a kernel, unless the thread is known to be in the launch.
pub const MAY_BE_LATER: &str =
    "launches do not wait, so Python may be at a later call than the one that launched the kernel";

/// The innermost frame and each of the user's have a line. A run of the others, or of equal frames, is counted.
pub fn stack_lines(frames: &[Frame], frame_text: fn(&Frame) -> String) -> Vec<String> {
    let Some((innermost, callers)) = frames.split_first() else { return Vec::new() };
    let runs = callers.chunk_by(|one, next| one == next || (is_in_library(one) && is_in_library(next)));
    let lines = runs.map(|run| match run {
        [only] => frame_text(only),
        _ if is_in_library(&run[0]) => format!("({} frames in libraries)", run.len()),
        _ => format!("{} ({} times)", frame_text(&run[0]), run.len()),
    });
    [frame_text(innermost)].into_iter().chain(lines).collect()
}

/// Every frame of every thread that runs Python, as gdb's `py-bt` lays them out.
pub fn tracebacks(threads: &[Thread]) -> String {
    let traceback = |thread: &Thread| {
        let frames = thread.python.iter().map(|Frame { function, file, line, .. }| {
            format!("  File \"{}\", line {}, in {function}\n", file.as_deref().unwrap_or("??"), line.unwrap_or(0))
        });
        format!("Traceback of thread {} (most recent call first):\n{}", thread.id, frames.collect::<String>())
    };
    threads.iter().filter(|thread| !thread.python.is_empty()).map(traceback).collect()
}
