//! Memory requests: one address space for the host, the GPU and the stub's own inventions.

use anyhow::{Context, Result};
use protocol_ext::frame::{self, MAX_PACKET};
use protocol_ext::reply::{Dialect, hex};

use super::dumping::Polling;
use super::{Reply, Session, ok, text};
use crate::gpu::{GpuSide, jit};
use crate::host::{Process, arch};

const LLDB_CACHE_LINE: usize = 512;
/// A helper that can poll probes with this length before a command. Earlier ones, which users have saved, cannot.
const POLLING_PROBE_LENGTH: usize = 2;

pub(super) fn memory_reply(dialect: Dialect, data: &[u8], binary: bool) -> Vec<u8> {
    if !binary {
        return hex(data);
    }
    let mut payload = if dialect.lldb { Vec::new() } else { b"b".to_vec() };
    frame::escape(data, &mut payload);
    payload
}

impl Session<'_> {
    pub(super) fn read_memory(&mut self, address: u64, length: usize, binary: bool) -> Result<Reply> {
        // lldb probes for the binary form with an empty read.
        if length == 0 && binary && self.dialect.lldb {
            return ok();
        }
        let mut data = if length == 0 { Vec::new() } else { self.read(address, length.min(MAX_PACKET / 2))? };
        // lldb fills whole lines of its cache, and fails every read in one that it could not fill.
        if self.dialect.lldb
            && length == LLDB_CACHE_LINE
            && (jit::owns(address) || gpu_target::is_synthetic_address(address))
        {
            data.resize(length, 0);
        }
        text(memory_reply(self.dialect, &data, binary))
    }

    fn read(&mut self, address: u64, length: usize) -> Result<Vec<u8>> {
        if [jit::HELPER_PROBE, jit::DECOY_PROBE].contains(&address) {
            self.polling = if length == POLLING_PROBE_LENGTH { Polling::Offered } else { Polling::Unable };
            let answer = if address == jit::HELPER_PROBE { self.meet_helper() } else { self.offer_decoy() };
            return Ok(u32::from(answer).to_le_bytes().into_iter().take(length).collect());
        }
        // With no code to look at, lldb unwinds from a function's first instruction as it would on the host.
        if self.dialect.lldb && gpu_target::is_code_address(address) {
            return Ok(vec![arch::INVALID_INSTRUCTION; length]);
        }
        let pid = self.pid()?;
        self.wake_for(pid, address)?;
        self.attention.last_read = self.selected;
        let view = self.selected.and_then(|thread| self.viewpoint(thread));
        let (tid, tracer) = (self.debugger.tracer.live_tid(pid), &mut self.debugger.tracer);
        match (self.debugger.sides.get_mut(&pid), tracer.process(pid)) {
            (Some(side), _) if jit::owns(address) => {
                side.jit.read(address, length, &side.gpu, side.vdso.as_ref()).context("nothing is there")
            }
            (Some(side), Err(_)) => Ok(side.gpu.read(address, length, view)?),
            (Some(side), _) if gpu_target::is_synthetic_address(address) => Ok(side.gpu.read(address, length, view)?),
            // The host sees GPU memory as reserved pages, which an unchecked read would show as zeros.
            (Some(side), Ok(process)) if side.is_armed() => process
                .memory
                .read_permitted(tid, address, length)
                .or_else(|_| Ok(side.gpu.read(address, length, view)?)),
            (_, process) => Ok(process?.memory.read(address, length)?),
        }
    }

    /// Wakes a dormant GPU side if the address may be its own.
    pub(super) fn wake_for(&mut self, pid: i32, address: u64) -> Result<()> {
        let tid = self.debugger.tracer.live_tid(pid);
        let is_reserved = |process: &mut Process| {
            process.memory.read_permitted(tid, address, 1).is_err() && process.memory.read(address, 1).is_ok()
        };
        let is_needed = self.debugger.sides.get(&pid).is_some_and(GpuSide::is_dormant)
            && (gpu_target::is_variable_address(address) || self.debugger.tracer.process(pid).is_ok_and(is_reserved));
        if is_needed { self.debugger.wake(pid) } else { Ok(()) }
    }

    pub(super) fn is_gpu_memory(&mut self, pid: i32, address: u64) -> bool {
        let tid = self.debugger.tracer.live_tid(pid);
        let Some(side) = self.debugger.sides.get(&pid) else { return false };
        let Ok(process) = self.debugger.tracer.process(pid) else { return true };
        gpu_target::is_synthetic_address(address)
            || (side.is_armed() && process.memory.read_permitted(tid, address, 1).is_err())
    }

    pub(super) fn write_memory(&mut self, address: u64, data: &[u8]) -> Result<Reply> {
        let pid = self.pid()?;
        if data.is_empty() {
            return ok();
        }
        if self.debugger.is_dump() {
            // gdb shows no reason for a write that fails.
            crate::log::problem(gpu_target::Error::ReadOnly);
        }
        self.wake_for(pid, address)?;
        if self.is_gpu_memory(pid, address) {
            let view = self.selected.and_then(|thread| self.viewpoint(thread));
            self.debugger.sides.get_mut(&pid).context("the process has no GPU")?.gpu.write(address, data, view)?;
        } else {
            self.debugger.tracer.process(pid)?.memory.write(address, data)?;
        }
        ok()
    }
}
