//! Sorts the client's breakpoints: host, GPU, the JIT anchor, and launch stubs.

use anyhow::{Context, Result};
use protocol_ext::request::{Point, PointKind};

use super::{Reply, Session, ok, unsupported};
use crate::gpu::{jit, warp_of};
use crate::host::procfs;

impl Session<'_> {
    pub(super) fn insert(&mut self, point: Point) -> Result<Reply> {
        let (pid, address) = (self.pid()?, point.address);
        let is_breakpoint = [PointKind::Software, PointKind::Hardware].contains(&point.kind);
        if point.kind == PointKind::Read {
            // The processor has none. Told so, gdb uses an access watchpoint and compares values.
            return unsupported();
        } else if !is_breakpoint && self.wake_for(pid, address).map(|()| self.is_gpu_memory(pid, address))? {
            self.watch_gpu(pid, &point)?;
        } else if jit::owns(address) || gpu_target::is_code_address(address) {
            let side = self.debugger.sides.get_mut(&pid).context("there is no code at that address")?;
            if address == jit::ANCHOR {
                side.jit.is_watched = true;
            } else {
                side.gpu.insert_breakpoint(address, !point.conditions.is_empty());
                side.points.insert(address, point);
            }
        } else if self.debugger.is_dump() || (is_breakpoint && self.mutes(pid, address)) {
            self.debugger.sides.get_mut(&pid).map(|side| side.muted.insert(address));
        } else {
            self.debugger.sides.get_mut(&pid).map(|side| side.muted.remove(&address));
            // The host and the GPU can both write to managed memory.
            if !is_breakpoint && self.is_managed(pid, address) {
                self.debugger.wake(pid)?;
                self.watch_gpu(pid, &point)?;
            }
            self.debugger.tracer.insert(pid, point)?;
        }
        ok()
    }

    pub(super) fn remove(&mut self, point: &Point) -> Result<Reply> {
        let (pid, address) = (self.pid()?, point.address);
        let is_watch = ![PointKind::Software, PointKind::Hardware].contains(&point.kind);
        let was_on_gpu = is_watch
            && self.debugger.sides.get_mut(&pid).is_some_and(|side| side.gpu.remove_watchpoint(address, point.length));
        match self.debugger.sides.get_mut(&pid) {
            _ if point.kind == PointKind::Read => return unsupported(),
            _ if was_on_gpu => drop(self.debugger.tracer.remove(pid, point)),
            Some(side) if address == jit::ANCHOR => side.jit.is_watched = false,
            Some(side) if side.points.contains_key(&address) => {
                side.points.remove(&address);
                side.gpu.remove_breakpoint(address);
            }
            Some(side) if side.muted.contains(&address) => drop(side.muted.remove(&address)),
            _ => self.debugger.tracer.remove(pid, point)?,
        }
        ok()
    }

    /// The helper holds gdb's own breakpoints in the dynamic linker while the user has none that a library could need.
    pub(super) fn hold(&mut self, addresses: Vec<u64>) -> Result<Reply> {
        let current = self.pid().ok();
        for pid in self.debugger.tracer.pids() {
            let held = addresses.iter().copied().filter(|_| Some(pid) == current);
            self.debugger.tracer.process(pid)?.memory.hold(held.collect());
        }
        ok()
    }

    fn is_managed(&self, pid: i32, address: u64) -> bool {
        let is_its = |mapping: &procfs::Mapping| mapping.range.contains(&address) && mapping.name == "/dev/nvidia-uvm";
        self.debugger.has_gpu
            && procfs::mappings(self.debugger.tracer.live_tid(pid)).is_ok_and(|all| all.iter().any(is_its))
    }

    /// Whether a breakpoint is in a launch stub, and so meant for the kernel.
    fn mutes(&mut self, pid: i32, address: u64) -> bool {
        let tracer = &mut self.debugger.tracer;
        let Some(side) = self.debugger.sides.get_mut(&pid) else { return false };
        let Some(stub) = side.launch_stubs.find(tracer.live_tid(pid), address) else { return false };
        side.gpu.expect_kernel(&stub.kernel);
        // A host `step` into a launch, or a `finish` back into one, has the client plant its own breakpoint there.
        let Some(thread) = self.selected.filter(|thread| warp_of(thread.tid).is_none()) else { return true };
        let (Ok(registers), Ok(process)) = (tracer.registers(thread.tid), tracer.process(pid)) else { return true };
        let callers = [registers.stack_pointer(), registers.frame_pointer().wrapping_add(8)]
            .map(|at| process.memory.read_u64(at).ok());
        !(stub.range.contains(&registers.pc()) || callers.contains(&Some(address)))
    }
}
