//! Looking at processes and dumps.

use std::path::Path;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use gpu_target::input_file::InputFile;
use gpu_target::waiting::run_beside;
use protocol_ext::thread_id::ThreadId;

use super::host_pointers::note_host_pointer;
use super::launches::add_recorded_launches;
use super::model::{Part, Process, Thread};
use super::tensors::add_tensors;
use crate::cuda::{CudaProcess, is_in_own_library};
use crate::host::libraries::PthreadIds;
use crate::host::{Tracer, libraries};
use crate::job::ranks::{rank_of, uses_gpu};
use crate::os::procfs;
use crate::python;
use crate::stacks::Stacks;
use crate::target::Debugger;

const BETWEEN_SAMPLES: Duration = Duration::from_millis(100);

/// How often to look at the warps.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Samples {
    /// Nothing is run, so spinning is not told from progressing.
    One,
    /// The process runs for a moment in between, unless it has faulted.
    Two,
}

pub fn dump(path: &Path) -> Result<(Process, CudaProcess)> {
    let file = InputFile::open(path)?;
    let mut cuda = CudaProcess::for_file(&file)?;
    let findings = cuda.gpu_mut().findings(None);
    let gpu = Some(file.ensure_unchanged().and(findings)?);
    Ok((Process { command: path.display().to_string(), gpu, ..Process::default() }, cuda))
}

/// Leaves the process paused. What cannot be found out is listed among its problems.
pub fn process(debugger: &mut Debugger, pid: i32, samples: Samples) -> Process {
    let mut found = Process::default();
    let is_live = !debugger.target().is_file();
    if let Err(error) = look_at_gpu(debugger, pid, samples, &mut found) {
        found.note_unread(Part::Gpu, format!("the GPU could not be examined: {error:#}"));
    }
    if is_live {
        (found.host, found.pid) = (Some(procfs::host_name()), Some(pid));
        (found.rank, found.command) = (rank_of(pid).map(|rank| rank.number), procfs::command_line(pid));
        look_at_threads(debugger.tracer_mut(), pid, &mut found);
        look_at_launch(debugger, pid, &mut found);
    }
    found
}

/// The stacks of a live process, which is left paused. Its GPU is not looked at.
pub fn threads(tracer: &mut Tracer, pid: i32) -> Process {
    let mut found = Process::default();
    look_at_threads(tracer, pid, &mut found);
    found
}

fn look_at_gpu(debugger: &mut Debugger, pid: i32, samples: Samples, found: &mut Process) -> Result<()> {
    debugger.wake(pid)?;
    let is_file = debugger.target().is_file();
    let messages = debugger.cuda_mut(pid).map(CudaProcess::take_messages).unwrap_or_default();
    found.problems.extend(messages.lines().map(|line| line.trim_start_matches("warpstub: ").into()));
    if let Some((cuda, tracer)) = debugger.cuda_and_tracer(pid).filter(|(cuda, _)| cuda.is_armed() || is_file) {
        let gpu = cuda.gpu_mut();
        gpu.halt()?;
        let sample = (samples == Samples::Two && gpu.fatal_fault().is_none()).then(|| gpu.sample()).transpose()?;
        if sample.is_some() {
            cuda.run_for(BETWEEN_SAMPLES, tracer)?;
        }
        let findings = found.gpu.insert(cuda.gpu_mut().findings(sample.as_ref())?);
        if !is_file {
            note_host_pointer(findings, pid, cuda.mappings_at_fault());
        }
    } else if uses_gpu(pid) {
        // The last message is the one with which the stub gave up.
        let unknown = "the process uses one, but its driver is out of reach; `warpstub doctor` checks this machine";
        let cause = found.problems.pop().unwrap_or(unknown.into());
        let is_gone = libraries::mapped_files(pid, "libcuda.so").iter().any(|file| file.name.ends_with(" (deleted)"));
        ensure!(!is_gone, "the driver has been removed or upgraded since the process started; start the job again");
        bail!(cause);
    }
    Ok(())
}

fn look_at_threads(tracer: &mut Tracer, pid: i32, found: &mut Process) {
    tracer.pause(Some(pid));
    let (mut python, python_error) = match run_beside(|| python::stacks(pid)) {
        Ok(stacks) => (stacks, None),
        Err(error) => (Default::default(), Some(error)),
    };
    let mut stacks = match Stacks::new(tracer.live_tid(pid)) {
        Ok(stacks) => stacks,
        Err(error) => return found.note_unread(Part::Native, format!("no native stacks: {error}")),
    };
    let mut pthread_ids = PthreadIds::default();
    for thread @ ThreadId { tid, .. } in tracer.threads_of(pid) {
        // A thread that has no registers is exiting.
        let (Ok(registers), Ok(memory)) = (tracer.registers(tid), tracer.memory(pid)) else { continue };
        let python =
            python.remove(&(tid as u64)).or_else(|| python.remove(&pthread_ids.of(thread, &registers, memory)?));
        let mut native = stacks.of_thread(&registers, memory);
        native.retain(|frame| !is_in_own_library(frame));
        found.threads.push(Thread {
            id: tid,
            name: procfs::thread_name(tid).unwrap_or_default(),
            native,
            python: python.unwrap_or_default(),
        });
    }
    // A program can hold Python's library and never start it. Then no stack is missing.
    let runs_python = found.threads.iter().flat_map(|thread| &thread.native).any(python::is_interpreter);
    if runs_python && found.threads.iter().all(|thread| thread.python.is_empty()) {
        let cause = python_error.map_or("the interpreter was not found".into(), |error| error.to_string());
        found.note_unread(Part::Python, format!("no Python stacks: {cause}; {}", python::REMEDY));
    }
}

/// Finds the kernel's launch and tensors in a Python program.
fn look_at_launch(debugger: &mut Debugger, pid: i32, found: &mut Process) -> Option<()> {
    found.main_kernel().filter(|_| found.threads.iter().any(|thread| !thread.python.is_empty()))?;
    let (cuda, tracer) = debugger.cuda_and_tracer(pid)?;
    let memory = tracer.memory(pid).ok()?;
    let earliest = add_recorded_launches(found, cuda.launch_ring(), memory);
    let is_older = |storage| earliest.as_ref().and_then(|(ring, launch)| ring.is_older(memory, storage, launch));
    add_tensors(found, run_beside(|| python::held_tensors(pid)), is_older)
}
