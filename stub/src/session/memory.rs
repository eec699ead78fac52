//! Memory requests: one address space for the host, the GPU and what the stub publishes.

use anyhow::{Context, Result};
use gpu_target::{is_code_address, is_synthetic_address, is_variable_address};

use super::profile::Quirks;
use super::threads::{ThreadView, viewpoint};
use crate::cuda::CudaProcess;
use crate::cuda::publisher::addresses::is_published;
use crate::host::arch;
use crate::target::Debugger;

/// Reads up to `length` bytes, and at least one, for a client with these quirks.
pub(super) fn read_for_client(
    debugger: &mut Debugger,
    threads: &ThreadView,
    quirks: Quirks,
    address: u64,
    length: usize,
) -> Result<Vec<u8>> {
    if (quirks.needs_code_bytes || arch::GDB_NEEDS_CODE_BYTES) && is_code_address(address) {
        return Ok(vec![arch::INVALID_INSTRUCTION; length]);
    }
    let mut data = read(debugger, threads, address, length)?;
    if let Some(cuda) = debugger.cuda(threads.pid(debugger)?) {
        cuda.gpu().hide_unreported_change(address, &mut data);
    }
    if quirks.cache_line == Some(length) && (is_published(address) || is_synthetic_address(address)) {
        data.resize(length, 0);
    }
    Ok(data)
}

fn read(debugger: &mut Debugger, threads: &ThreadView, address: u64, length: usize) -> Result<Vec<u8>> {
    let pid = threads.pid(debugger)?;
    wake_for(debugger, pid, address)?;
    let view = threads.selected().and_then(|thread| viewpoint(debugger, thread));
    let Some((cuda, tracer)) = debugger.cuda_and_tracer(pid) else {
        return Ok(debugger.tracer().memory(pid)?.read(address, length)?);
    };
    match tracer.memory(pid) {
        _ if is_published(address) => cuda.publisher().read(address, length, cuda.gpu()).context("nothing is there"),
        Ok(memory) if !is_synthetic_address(address) && !cuda.is_armed() => Ok(memory.read(address, length)?),
        // The host sees GPU memory as reserved pages, which an unchecked read would show as zeros.
        Ok(memory) if !is_synthetic_address(address) => memory
            .read_permitted(tracer.live_tid(pid), address, length)
            .or_else(|_| Ok(cuda.gpu_mut().read(address, length, view)?)),
        _ => Ok(cuda.gpu_mut().read(address, length, view)?),
    }
}

pub(super) fn write(debugger: &mut Debugger, threads: &ThreadView, address: u64, data: &[u8]) -> Result<()> {
    let pid = threads.pid(debugger)?;
    if data.is_empty() {
        return Ok(());
    }
    if debugger.target().is_file() {
        // gdb shows no reason for a write that fails.
        crate::log::problem(gpu_target::Error::ReadOnly);
    }
    if wake_and_is_on_gpu(debugger, pid, address)? {
        let view = threads.selected().and_then(|thread| viewpoint(debugger, thread));
        Ok(debugger.gpu(pid).context("the process has no GPU")?.write(address, data, view)?)
    } else {
        Ok(debugger.tracer_mut().memory_mut(pid)?.write(address, data)?)
    }
}

/// Arms a dormant driver if the address may be the GPU's.
fn wake_for(debugger: &mut Debugger, pid: i32, address: u64) -> Result<()> {
    let tracer = debugger.tracer();
    let is_reserved = || {
        tracer.memory(pid).is_ok_and(|memory| {
            memory.read_permitted(tracer.live_tid(pid), address, 1).is_err() && memory.read(address, 1).is_ok()
        })
    };
    let is_needed =
        debugger.cuda(pid).is_some_and(CudaProcess::is_dormant) && (is_variable_address(address) || is_reserved());
    if is_needed { debugger.wake(pid) } else { Ok(()) }
}

/// Whether only the GPU has this address. The driver is armed if it takes that to find out.
pub(super) fn wake_and_is_on_gpu(debugger: &mut Debugger, pid: i32, address: u64) -> Result<bool> {
    wake_for(debugger, pid, address)?;
    let (Some(cuda), tracer) = (debugger.cuda(pid), debugger.tracer()) else { return Ok(false) };
    let Ok(memory) = tracer.memory(pid) else { return Ok(true) };
    Ok(is_synthetic_address(address)
        || (cuda.is_armed() && memory.read_permitted(tracer.live_tid(pid), address, 1).is_err()))
}
