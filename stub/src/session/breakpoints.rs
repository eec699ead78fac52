//! Sorts the client's breakpoints and watchpoints: on the host, on the GPU, at the JIT anchor, and in launch stubs.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use gpu_target::Expression;
use protocol_ext::request::{Point, PointKind};
use protocol_ext::thread_id::ThreadId;

use super::memory::wake_and_is_on_gpu;
use super::threads::ThreadView;
use crate::cuda::publisher::addresses::{ANCHOR, is_published};
use crate::cuda::warp_of;
use crate::os::procfs;
use crate::target::{Debugger, Target};

/// Where a point has gone.
pub(super) enum Inserted {
    /// It is a watchpoint on GPU memory. The text says what it costs, and may be empty.
    GpuWatch(&'static str),
    Elsewhere,
}

fn is_watchpoint(point: &Point) -> bool {
    ![PointKind::Software, PointKind::Hardware].contains(&point.kind)
}

pub(super) fn insert(debugger: &mut Debugger, threads: &ThreadView, point: Point) -> Result<Inserted> {
    let (pid, address) = (threads.pid(debugger)?, point.address);
    if is_watchpoint(&point) && wake_and_is_on_gpu(debugger, pid, address)? {
        return watch_gpu(debugger, pid, &point);
    }
    if is_published(address) || gpu_target::is_code_address(address) {
        let cuda = debugger.cuda_mut(pid).context("there is no code at that address")?;
        if address == ANCHOR {
            cuda.publisher_mut().set_watched(true)
        } else {
            cuda.insert_breakpoint(point)
        }
        return Ok(Inserted::Elsewhere);
    }
    let is_ignored = debugger.target().is_file()
        || (!is_watchpoint(&point) && is_meant_for_kernel(debugger, pid, threads.selected(), address));
    if let Some(cuda) = debugger.cuda_mut(pid) {
        if is_ignored {
            cuda.breakpoints_mut().ignore(address);
            return Ok(Inserted::Elsewhere);
        }
        cuda.breakpoints_mut().stop_ignoring(address);
    }
    let mut inserted = Inserted::Elsewhere;
    // The host and the GPU can both write to managed memory.
    if is_watchpoint(&point) && is_managed(debugger, pid, address) {
        debugger.wake(pid)?;
        inserted = watch_gpu(debugger, pid, &point)?;
    }
    debugger.tracer_mut().insert(pid, point)?;
    Ok(inserted)
}

pub(super) fn remove(debugger: &mut Debugger, pid: i32, point: &Point) -> Result<()> {
    if let Some((cuda, tracer)) = debugger.cuda_and_tracer(pid) {
        if is_watchpoint(point) && cuda.gpu_mut().remove_watchpoint(point.address, point.length) {
            // Managed memory is watched on the host too. This fails only for a file, which has no host.
            let _ = tracer.remove(pid, point);
            return Ok(());
        }
        if point.address == ANCHOR {
            cuda.publisher_mut().set_watched(false);
            return Ok(());
        }
        if cuda.remove_breakpoint(point.address) {
            return Ok(());
        }
    }
    Ok(debugger.tracer_mut().remove(pid, point)?)
}

/// Takes the client's breakpoints at these addresses out of the `current` process, and puts back all others. The helper
/// asks this for gdb's own breakpoints in the dynamic linker, while the user has none that a library could need.
pub(super) fn hold(debugger: &mut Debugger, current: Option<i32>, addresses: &[u64]) -> Result<()> {
    let tracer = debugger.tracer_mut();
    for pid in tracer.pids() {
        tracer.memory_mut(pid)?.hold(addresses.iter().copied().filter(|_| Some(pid) == current).collect());
    }
    Ok(())
}

/// Takes in the texts of the client's conditions. Where one cannot be read, the client is left to test all of them.
pub(super) fn set_conditions(debugger: &mut Debugger, pid: u64, conditions: Vec<(u64, String)>) -> Result<()> {
    let mut parsed: BTreeMap<u64, Vec<Option<Expression>>> = BTreeMap::new();
    for (address, text) in conditions {
        parsed.entry(address).or_default().push(text.parse().ok());
    }
    let readable =
        parsed.into_iter().filter_map(|(address, all)| Some((address, all.into_iter().collect::<Option<_>>()?)));
    debugger.gpu(pid.try_into()?).context("the process has no GPU")?.set_condition_texts(readable.collect());
    Ok(())
}

fn watch_gpu(debugger: &mut Debugger, pid: i32, point: &Point) -> Result<Inserted> {
    ensure!(point.kind == PointKind::Write, "only changes to GPU memory can be watched, and not reads");
    ensure!(debugger.target() != Target::Dump, "nothing changes in a core dump");
    let (cuda, tracer) = debugger.cuda_and_tracer(pid).context("the process has no GPU")?;
    Ok(Inserted::GpuWatch(cuda.insert_watchpoint(point, tracer)?))
}

fn is_managed(debugger: &Debugger, pid: i32, address: u64) -> bool {
    let is_its = |mapping: &procfs::Mapping| mapping.range.contains(&address) && mapping.name == "/dev/nvidia-uvm";
    debugger.has_gpu() && procfs::mappings(debugger.tracer().live_tid(pid)).is_ok_and(|all| all.iter().any(is_its))
}

/// Whether a breakpoint is in a launch stub only because that has the kernel's name and lines.
fn is_meant_for_kernel(debugger: &mut Debugger, pid: i32, selected: Option<ThreadId>, address: u64) -> bool {
    let Some((cuda, tracer)) = debugger.cuda_and_tracer(pid) else { return false };
    let Some(stub) = cuda.launch_stub_at(tracer, address) else { return false };
    // A host `step` into a launch, or a `finish` back into one, has the client plant its own breakpoint there.
    let Some(thread) = selected.filter(|thread| warp_of(thread.tid).is_none()) else { return true };
    let (Ok(registers), Ok(memory)) = (tracer.registers(thread.tid), tracer.memory(pid)) else { return true };
    !stub.range.contains(&registers.pc()) && registers.possible_return_addresses(memory).all(|caller| caller != address)
}
