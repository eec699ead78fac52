//! Python's own stacks, read from a process's memory. Only this module knows py-spy.

use std::collections::HashMap;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::panic::AssertUnwindSafe;

use anyhow::{Context, Result, ensure};
use gpu_target::findings::Frame;
use py_spy::config::LockingStrategy;
use py_spy::{Config, PythonSpy, StackTrace};

use crate::host::libraries;
use crate::os::procfs::Mapping;

/// How to get the stacks that cannot be read from outside.
pub const REMEDY: &str =
    "use a standard build of CPython with the GIL, or have the program print them with `faulthandler`";

/// A package that is not among these may be the user's own.
const FRAMEWORKS: [&str; 8] = ["torch", "triton", "cupy", "numba", "numba_cuda", "numpy", "jax", "tensorflow"];

/// Whether a frame is in Python's own library, in a framework, or in code that a framework has generated.
pub fn is_in_library(frame: &Frame) -> bool {
    let file = frame.file.as_deref().unwrap_or_default();
    // `torch.compile` makes this function from a string.
    is_library_file(file) || (file, frame.function.as_str()) == ("<string>", "launcher")
}

pub(super) fn is_library_file(file: &str) -> bool {
    match file.rsplit_once("-packages/") {
        Some((_, inside)) => inside.split_once('/').is_some_and(|(package, _)| FRAMEWORKS.contains(&package)),
        None => {
            ["/lib/python3.", "/torchinductor_", "<frozen ", "<eval_with_key>"].iter().any(|part| file.contains(part))
        }
    }
}

/// Whether a native frame is one that runs Python code.
pub fn is_interpreter(frame: &Frame) -> bool {
    frame.function.trim_start_matches('_').starts_with("PyEval_Eval")
}

fn interpreter_files(pid: i32) -> Vec<Mapping> {
    ["python", "libpython"].map(|prefix| libraries::mapped_files(pid, prefix)).concat()
}

pub fn is_loaded(pid: i32) -> bool {
    !interpreter_files(pid).is_empty()
}

/// From 3.13 on, the runtime's state starts with a signature, the version and this flag, for debuggers to read.
fn is_free_threaded(pid: i32, file: &Mapping) -> bool {
    let read = |address| {
        let mut words = [[0; 8]; 3];
        File::open(format!("/proc/{pid}/mem")).ok()?.read_exact_at(words.as_flattened_mut(), address).ok()?;
        Some(words)
    };
    let start = libraries::exports(pid, file, |name| name == "_PyRuntime").into_values().find_map(read);
    start.is_some_and(|[signature, _, flag]| &signature == b"xdebugpy" && flag != [0; 8])
}

/// Reads one process's stacks.
struct Reader(PythonSpy);

impl Reader {
    /// A process that is not Python has none.
    fn new(pid: i32, with_locals: bool) -> Result<Option<Self>> {
        let files = interpreter_files(pid);
        // Its objects are laid out differently, and py-spy would misread them.
        ensure!(!files.iter().any(|file| is_free_threaded(pid, file)), "those of free-threaded Python cannot be read");
        let (blocking, dump_locals) = (LockingStrategy::NonBlocking, with_locals.into());
        let config = Config { blocking, dump_locals, full_filenames: true, ..Config::default() };
        (!files.is_empty()).then(|| guarded(|| PythonSpy::new(pid, &config).map(Self))).transpose()
    }

    fn traces(&mut self) -> Result<Vec<StackTrace>> {
        guarded(|| self.0.get_stack_traces())
    }

    /// Each thread's frames, innermost first, by its thread id. Before 3.11 Python knows a thread only by its `pthread_t`.
    fn stacks(&mut self) -> Result<HashMap<u64, Vec<Frame>>> {
        let frame = |frame: py_spy::Frame| Frame {
            function: frame.name,
            file: Some(frame.filename),
            line: frame.line.try_into().ok(),
            is_inlined: false,
        };
        let stack = |trace: StackTrace| (trace.thread_id, trace.frames.into_iter().map(frame).collect());
        Ok(self.traces()?.into_iter().map(stack).collect())
    }
}

fn guarded<T>(read: impl FnOnce() -> Result<T>) -> Result<T> {
    std::panic::catch_unwind(AssertUnwindSafe(read)).ok().context("py-spy failed")?
}

/// A variable of the innermost call of a function, as Python would print it. `file` is the end of the function's path.
pub fn local(pid: i32, file: &str, function: &str, variable: &str) -> Option<String> {
    let mut frames = Reader::new(pid, true).ok()??.traces().ok()?.into_iter().flat_map(|trace| trace.frames);
    let frame = frames.find(|frame| frame.name == function && frame.filename.ends_with(file))?;
    frame.locals?.into_iter().find(|local| local.name == variable)?.repr
}

/// Does as [`Reader::stacks`] does, once.
pub fn stacks(pid: i32) -> Result<HashMap<u64, Vec<Frame>>> {
    Reader::new(pid, false)?.map_or(Ok(HashMap::new()), |mut reader| reader.stacks())
}

/// The address of the interpreter's state, and the number that follows "3." in its version.
pub(super) fn interpreter(pid: i32) -> Option<(u64, u64)> {
    let Reader(spy) = Reader::new(pid, false).ok()??;
    Some((spy.addresses.interpreter_address as u64, spy.version.minor))
}
