//! Register requests, for host threads and warps.

use anyhow::{Context, Result, bail};
use gpu_target::{Gpu, Viewpoint};
use protocol_ext::reply::hex;
use protocol_ext::thread_id::{ThreadId, Threads};

use super::{Reply, Session, ok, text};
use crate::gpu::registers::GpuRegisters;
use crate::gpu::warp_of;
use crate::host::arch::{self, General};

impl Session<'_> {
    /// `None` for a host thread.
    fn lane_of(&mut self, thread: ThreadId) -> Result<Option<(&GpuRegisters, &mut Gpu, Viewpoint)>> {
        let Some(warp) = warp_of(thread.tid) else { return Ok(None) };
        let gpu = &mut self.debugger.sides.get_mut(&thread.pid).context("there is no such warp")?.gpu;
        let view = gpu.viewpoint(warp)?;
        Ok(Some((&self.gpu_registers, gpu, view)))
    }

    /// As the client is to see them.
    fn general_registers(&mut self, thread: ThreadId) -> Result<General> {
        let mut registers = self.debugger.tracer.registers(thread.tid)?;
        if let Some((_, pc)) = self.at_anchor.filter(|(shown, _)| *shown == thread) {
            registers.set_pc(pc);
        }
        Ok(registers)
    }

    fn set_general_registers(&mut self, thread: ThreadId, mut registers: General) -> Result<()> {
        if let Some((_, pc)) = self.at_anchor.as_mut().filter(|(shown, _)| *shown == thread) {
            *pc = registers.pc();
            registers.set_pc(self.debugger.tracer.registers(thread.tid)?.pc());
        }
        Ok(self.debugger.tracer.set_registers(thread.tid, &registers)?)
    }

    pub(super) fn set_host_pc(&mut self, thread: ThreadId, pc: u64) -> Result<()> {
        let mut registers = self.general_registers(thread)?;
        registers.set_pc(pc);
        self.set_general_registers(thread, registers)
    }

    /// The frame pointer, the stack pointer and the PC.
    pub(super) fn key_registers(&mut self, thread: ThreadId) -> Result<[u64; 3]> {
        if let Some((_, gpu, view)) = self.lane_of(thread)? {
            return Ok(gpu.host_registers(view).map(|shown| [shown.frame_pointer, shown.stack_pointer, shown.pc])?);
        }
        self.general_registers(thread)
            .map(|registers| [registers.frame_pointer(), registers.stack_pointer(), registers.pc()])
    }

    pub(super) fn read_registers(&mut self, wanted: Option<Threads>) -> Result<Reply> {
        let thread = self.find_thread(wanted.unwrap_or_default())?;
        let (sizes, is_lldb) = (arch::layout().sizes(self.dialect.has_read_description), self.dialect.lldb);
        let Some((registers, gpu, view)) = self.lane_of(thread)? else {
            return text(hex(arch::layout().read_many(
                thread.tid,
                &self.general_registers(thread)?,
                0..sizes.len(),
            )?));
        };
        let mut payload = Vec::new();
        for (number, size) in sizes.enumerate() {
            let start = payload.len();
            payload.extend(hex(registers.read(gpu, view, number)?));
            payload.resize(start + 2 * size, if is_lldb { b'0' } else { b'x' });
        }
        text(payload)
    }

    pub(super) fn read_register(&mut self, wanted: Option<Threads>, number: usize) -> Result<Reply> {
        let thread = self.find_thread(wanted.unwrap_or_default())?;
        let size = self.gpu_registers.size(number).context("there is no such register")?;
        let value = match self.lane_of(thread)? {
            Some((registers, gpu, view)) => registers.read(gpu, view, number)?,
            None if number >= arch::layout().sizes(true).len() => Vec::new(),
            None => arch::layout().read(thread.tid, &self.general_registers(thread)?, number)?,
        };
        match (value.is_empty(), self.dialect.lldb) {
            (false, _) => text(hex(value)),
            (true, false) => text("xx".repeat(size)),
            // lldb would show the protocol's "unavailable" as a value.
            (true, true) => bail!("this thread has no such register"),
        }
    }

    pub(super) fn write_registers(&mut self, wanted: Option<Threads>, first: usize, values: &[u8]) -> Result<Reply> {
        let thread = self.find_thread(wanted.unwrap_or_default())?;
        if let Some((registers, gpu, view)) = self.lane_of(thread)? {
            registers.write(gpu, view, first, values)?;
        } else if first >= arch::layout().sizes(true).len() {
            bail!("a host thread has no GPU registers; select a warp first");
        } else {
            let mut registers = self.general_registers(thread)?;
            arch::layout().write(thread.tid, &mut registers, first, values)?;
            self.set_general_registers(thread, registers)?;
        }
        ok()
    }
}
