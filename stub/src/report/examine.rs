//! Looking at processes and dumps.

use std::collections::HashMap;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use gpu_target::findings::Frame;
use py_spy::config::LockingStrategy;
use py_spy::{Config, PythonSpy};

use super::model::{LaunchSite, Process, Thread};
use super::native::Stacks;
use crate::debugger::Debugger;
use crate::gpu::GpuSide;
use crate::host::{libraries, procfs};
use crate::job;

const BETWEEN_SAMPLES: Duration = Duration::from_millis(100);

pub fn dump(path: &Path) -> Result<(Process, GpuSide)> {
    let mut side = GpuSide::open(path)?;
    Ok((
        Process { command: path.display().to_string(), gpu: Some(side.gpu.findings(None)?), ..Process::default() },
        side,
    ))
}

/// With `samples_twice` the process runs for a moment in between, unless it has faulted. It is left paused.
pub fn process(debugger: &mut Debugger, pid: i32, samples_twice: bool) -> Process {
    let mut found = Process { host: Some(procfs::host_name()), pid: Some(pid), ..Process::default() };
    if debugger.is_dump() {
        return Process {
            gpu: debugger.sides.get_mut(&pid).and_then(|side| side.gpu.findings(None).ok()),
            ..Process::default()
        };
    }
    (found.rank, found.command) = (job::rank_of(pid).map(|rank| rank.number), procfs::command_line(pid));
    if let Err(error) = look_at_gpu(debugger, pid, samples_twice, &mut found) {
        found.problems.push(format!("the GPU could not be examined: {error:#}"));
    }
    debugger.tracer.pause(Some(pid));
    let mut python = python_stacks(pid)
        .map_err(|error| found.problems.push(format!("no Python stacks: {error}")))
        .unwrap_or_default();
    let (tracer, mut stacks) = (&mut debugger.tracer, Stacks::new(pid));
    for thread in tracer.threads().into_iter().filter(|thread| thread.pid == pid) {
        let (Ok(registers), Ok(process)) = (tracer.registers(thread.tid), tracer.process(pid)) else { continue };
        // Before 3.11 Python knows a thread only by its `pthread_t`.
        let python = python
            .remove(&(thread.tid as u64))
            .or_else(|| python.remove(&registers.thread_pointer()))
            .unwrap_or_default();
        let (name, native) =
            (procfs::thread_name(thread.tid).unwrap_or_default(), stacks.of_thread(&registers, &process.memory));
        found.threads.push(Thread { id: thread.tid, name, native, python });
    }
    found
}

fn look_at_gpu(debugger: &mut Debugger, pid: i32, samples_twice: bool, found: &mut Process) -> Result<()> {
    debugger.wake(pid)?;
    let Some(side) = debugger.sides.get_mut(&pid) else { return Ok(()) };
    found.problems.extend(side.take_messages().lines().map(|line| line.trim_start_matches("warpstub: ").into()));
    if side.is_armed() {
        side.gpu.halt()?;
        let sample = (samples_twice && side.gpu.fatal_fault().is_none()).then(|| side.gpu.sample()).transpose()?;
        if sample.is_some() {
            side.run_for(BETWEEN_SAMPLES, &mut debugger.tracer, pid)?;
        }
        found.gpu = Some(side.gpu.findings(sample.as_ref())?);
    }
    Ok(())
}

fn python_stacks(pid: i32) -> Result<HashMap<u64, Vec<Frame>>> {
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

/// With blocking launches, the thread that launched the faulting kernel is still in the call.
pub fn launch_site(threads: &[Thread]) -> Option<LaunchSite> {
    let is_launch = |frame: &Frame| {
        ["cuLaunch", "cudaLaunch", "__cudaLaunch", "cuGraphLaunch", "cudaGraphLaunch"]
            .iter()
            .any(|name| frame.function.starts_with(name))
    };
    let (thread, call) =
        threads.iter().find_map(|thread| Some((thread, thread.native.iter().rposition(is_launch)?)))?;
    // A compiler's launch stub is two frames: one with this marker, and one under the kernel's name.
    let callers = &thread.native[call + 1..];
    let native = callers
        .iter()
        .rposition(|frame| frame.function.contains("__device_stub"))
        .map_or(callers.first(), |stub| callers.get(stub + 2));
    let is_own = |frame: &&Frame| frame.file.as_ref().is_some_and(|file| !file.contains("-packages/"));
    let python = thread.python.iter().find(is_own).or(thread.python.first());
    Some(LaunchSite { thread: thread.id, native: native.cloned(), python: python.cloned() })
}
