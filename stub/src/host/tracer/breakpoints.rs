//! Breakpoints and watchpoints, and what a thread's trap means.

use std::io;

use nix::libc::{SIGTRAP, TRAP_HWBKPT, TRAP_TRACE};
use protocol_ext::agent::Machine;
use protocol_ext::request::{Motion, Point, PointKind};
use protocol_ext::thread_id::ThreadId;

use super::{Tracer, gone};
use crate::host::{EventKind, InternalEvent, Memory, arch};
use crate::os::ptrace;

impl Tracer {
    /// Inserts a breakpoint or a watchpoint. Inserting one again replaces its conditions.
    pub fn insert(&mut self, pid: i32, point: Point) -> io::Result<()> {
        let process = self.process(pid)?;
        process.demote();
        if point.kind == PointKind::Software {
            return process.memory.update_site(point.address, |site| site.client = Some(point));
        }
        process.debug_registers.insert(point)?;
        // A running thread takes new debug registers only at a stop.
        self.pause(Some(pid));
        Ok(())
    }

    pub fn remove(&mut self, pid: i32, point: &Point) -> io::Result<()> {
        let process = self.process(pid)?;
        process.demote();
        if point.kind == PointKind::Software {
            process.memory.update_site(point.address, |site| site.client = None)?;
            // The client is told when the code has been unmapped.
            return process.memory.raw_instruction(point.address).map(drop);
        }
        process.debug_registers.remove(point);
        Ok(())
    }

    /// Sets or clears a hook, which is a breakpoint of the stub's own. A hit is an [`InternalEvent`], and the client never hears of it.
    pub fn set_hook(&mut self, pid: i32, address: u64, is_set: bool) -> io::Result<()> {
        let process = self.process(pid)?;
        process.demote();
        process.memory.update_site(address, |site| (site.is_hook, site.is_blocking) = (is_set, false))
    }

    /// Sets a hook at which a thread waits for [`Tracer::release`], whatever else the stub does first.
    pub fn set_blocking_hook(&mut self, pid: i32, address: u64) -> io::Result<()> {
        let process = self.process(pid)?;
        process.demote();
        process.memory.update_site(address, |site| (site.is_hook, site.is_blocking) = (true, true))
    }

    /// Sets a blocking hook on a function that does nothing. Threads pass it by going to the return instruction at `bypass`.
    pub fn set_bypassed_hook(&mut self, pid: i32, address: u64, bypass: u64) -> io::Result<()> {
        self.process(pid)?
            .memory
            .update_site(address, |site| (site.is_hook, site.is_blocking, site.bypass) = (true, true, Some(bypass)))
    }

    /// Says that a thread's hit of a hook has been handled.
    pub fn release(&mut self, tid: i32) {
        self.threads.entry(tid).and_modify(|thread| thread.awaits_handler = false);
    }

    pub fn remove_client_points(&mut self, pid: i32) {
        if let Some(process) = self.processes.get_mut(&pid) {
            process.demote();
            process.memory.update_all_sites(|site| site.client = None);
            process.memory.hold(Default::default());
            (process.debug_registers, process.caught_syscalls) = Default::default();
        }
    }

    /// A hit that waited in the queue is void once its breakpoint is gone or its thread has been moved.
    pub(super) fn is_current(&mut self, id: ThreadId, kind: &EventKind) -> bool {
        let pc = self.registers(id.tid).map(|registers| registers.pc()).ok();
        let Some(process) = self.processes.get(&id.pid) else { return true };
        match *kind {
            EventKind::Breakpoint(address) => pc == Some(address) && is_for_client(&process.memory, address),
            EventKind::HardwareBreakpoint(address) => {
                pc == Some(address) && process.debug_registers.breakpoint(address).is_some()
            }
            _ => true,
        }
    }

    /// What a SIGTRAP means to the client, if anything.
    pub(super) fn explain_trap(&mut self, id: ThreadId, was_stepping: bool) -> io::Result<Option<EventKind>> {
        let code = ptrace::signal_code(id.tid)?;
        if arch::is_breakpoint_trap(code) {
            return self.explain_breakpoint_instruction(id);
        }
        // A step into a signal handler ends with SIGTRAP as its code.
        if ![TRAP_TRACE, arch::SYSCALL_STEP_CODE, TRAP_HWBKPT, SIGTRAP].contains(&code) {
            return Ok(Some(EventKind::Signal(SIGTRAP)));
        }
        let registers = self.registers(id.tid)?;
        let (pc, thread) = (registers.pc(), self.threads.get(&id.tid).ok_or_else(gone)?);
        let process = self.processes.get(&id.pid).ok_or_else(gone)?;
        match process.debug_registers.triggered(id.tid, &thread.debug_values)? {
            Some((point, _)) if point.kind == PointKind::Hardware => {
                let stops = point.stops(&mut Stopped { tid: id.tid, registers, memory: &process.memory });
                // Once it is an instruction again, the thread hits it in the usual way.
                if stops && process.promoted.is_some() {
                    self.process(id.pid)?.demote();
                    return Ok(None);
                }
                // Where the thread would only trap again, the client tests the condition too, and steps past.
                return Ok((stops || !arch::PASSES_HARDWARE_BREAKPOINTS).then_some(EventKind::HardwareBreakpoint(pc)));
            }
            Some((point, address)) => return Ok(Some(EventKind::Watchpoint(point.kind, address))),
            None => {}
        }
        let at_breakpoint = process.memory.site(pc).is_some_and(|site| site.client.is_some());
        Ok(match thread.motion {
            _ if !was_stepping => (code != TRAP_HWBKPT).then_some(EventKind::Signal(SIGTRAP)),
            Some(Motion::Range { start, end }) if (start..end).contains(&pc) && !at_breakpoint => None,
            Some(Motion::Step | Motion::Range { .. }) => Some(EventKind::Stepped),
            _ => None,
        })
    }

    pub(super) fn is_at_client_breakpoint(&mut self, id: ThreadId) -> bool {
        let pc = self.registers(id.tid).map(|registers| registers.pc());
        pc.is_ok_and(|pc| {
            self.process(id.pid).is_ok_and(|process| process.memory.site(pc).is_some_and(|site| site.client.is_some()))
        })
    }

    fn explain_breakpoint_instruction(&mut self, id: ThreadId) -> io::Result<Option<EventKind>> {
        let mut registers = self.registers(id.tid)?;
        let address = registers.pc().wrapping_sub(arch::PC_PAST_BREAKPOINT);
        let memory = &self.processes.get(&id.pid).ok_or_else(gone)?.memory;
        let site = memory.site(address).cloned();
        let is_embedded = site.is_none() && memory.raw_instruction(address)? == arch::BREAKPOINT;
        let other_address = registers.pc().wrapping_sub(arch::PC_PAST_OTHER_BREAKPOINT);
        let is_other_form = site.is_none() && memory.read_array(other_address).is_ok_and(arch::is_other_breakpoint);
        if is_other_form || (is_embedded && !self.interests.embedded_breakpoints) {
            return Ok(Some(EventKind::Signal(SIGTRAP)));
        }
        let bypass = site.as_ref().filter(|site| site.client.is_none()).and_then(|site| site.bypass);
        registers.set_pc(bypass.unwrap_or(address));
        self.set_registers(id.tid, &registers)?;
        // With no site and no instruction, the breakpoint was removed between the hit and now.
        let Some(site) = site else { return Ok(is_embedded.then_some(EventKind::Breakpoint(address))) };

        if site.is_hook {
            self.internal_events.push(InternalEvent::Hook { thread: id, address });
            self.threads.get_mut(&id.tid).ok_or_else(gone)?.awaits_handler = site.is_blocking;
        }
        let is_attended = !self.interests.is_unattended(id);
        let memory = &self.process(id.pid)?.memory;
        let client = site.client.filter(|_| is_attended && !memory.is_held(address));
        // Stepping over the program's own breakpoint instruction would only hit it again.
        if site.original == arch::BREAKPOINT
            || client.is_some_and(|point| point.stops(&mut Stopped { tid: id.tid, registers, memory }))
        {
            return Ok(Some(EventKind::Breakpoint(address)));
        }
        self.threads.get_mut(&id.tid).ok_or_else(gone)?.stuck_at = bypass.is_none().then_some(address);
        Ok(None)
    }
}

/// Whether the breakpoint there is the client's, or an instruction of the program's own.
fn is_for_client(memory: &Memory, address: u64) -> bool {
    memory.site(address).is_some_and(|site| site.client.is_some())
        || memory.read_array(address).ok() == Some(arch::BREAKPOINT)
}

struct Stopped<'a> {
    tid: i32,
    registers: arch::General,
    memory: &'a Memory,
}

impl Machine for Stopped<'_> {
    fn register(&mut self, number: usize) -> Option<Vec<u8>> {
        arch::layout_for_gdb().read(self.tid, &self.registers, number).ok()
    }

    fn read(&mut self, address: u64, length: usize) -> Option<Vec<u8>> {
        self.memory.read(address, length).ok()
    }

    fn print(&mut self, text: &[u8]) {
        crate::log::program_output(text);
    }
}
