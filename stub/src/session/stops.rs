//! Telling the client of stops.

use anyhow::Result;
use nix::libc::SIGTRAP;
use protocol_ext::reply::{Reason, Stop, ThreadStop};
use protocol_ext::thread_id::{ThreadId, Threads};

use super::{Reply, Session, ok, text};
use crate::gpu::warp_of;
use crate::host::arch::{FRAME_POINTER, PC, STACK_POINTER};
use crate::host::{Event, EventKind, procfs};
use crate::log;

/// A stop, with Linux's signal numbers. Registers are added when it is sent.
#[derive(Debug, Clone)]
pub enum Report {
    Thread { thread: ThreadId, signal: i32, reason: Reason },
    ThreadExited { thread: ThreadId, status: u8 },
    Exited { pid: i32, status: u8 },
    Killed { pid: i32, signal: i32 },
    NothingResumed,
}

impl Report {
    pub fn trap(thread: ThreadId, reason: Reason) -> Self {
        Self::Thread { thread, signal: SIGTRAP, reason }
    }

    /// A thread that stopped only because it was asked to.
    pub fn paused(thread: ThreadId) -> Self {
        Self::Thread { thread, signal: 0, reason: Reason::Signal }
    }

    pub fn thread(&self) -> Option<ThreadId> {
        if let Self::Thread { thread, .. } = self { Some(*thread) } else { None }
    }
}

impl Session<'_> {
    pub(super) fn describe_event(&mut self, Event { thread, kind }: Event) -> Report {
        let (pid, first_thread) = (thread.pid, |pid| ThreadId { pid, tid: pid });
        let reason = match kind {
            EventKind::Signal(signal) => return Report::Thread { thread, signal, reason: Reason::Signal },
            EventKind::ThreadExited(status) => return Report::ThreadExited { thread, status },
            EventKind::Exited(status) => {
                log::status(format_args!("\nChild exited with status {status}"));
                return Report::Exited { pid, status };
            }
            EventKind::Killed(signal) => {
                log::status(format_args!("\nChild terminated with signal = {signal:#x}"));
                return Report::Killed { pid, signal };
            }
            EventKind::Breakpoint(address) => {
                // Told no reason, gdb takes the PC for the processor's own, and moves it back.
                if !self.dialect.software_break_reason && !self.dialect.lldb {
                    let _ = self.set_host_pc(thread, address + crate::host::arch::BREAKPOINT_SIZE);
                }
                Reason::SoftwareBreakpoint
            }
            EventKind::Exec => {
                self.gpu_motions.remove(&pid);
                if let Some(side) = self.debugger.sides.get_mut(&pid).filter(|_| !self.dialect.lldb) {
                    side.offer_vdso_as_library();
                }
                let path = procfs::executable(pid).unwrap_or_default().into_os_string().into_encoded_bytes();
                if self.dialect.exec_events || self.dialect.lldb { Reason::Exec(path) } else { Reason::Signal }
            }
            EventKind::Stepped => Reason::Step,
            EventKind::HardwareBreakpoint(_) => Reason::HardwareBreakpoint,
            EventKind::Watchpoint(kind, address) => Reason::Watchpoint { kind, address },
            EventKind::Fork(child) => Reason::Fork(first_thread(child)),
            EventKind::Vfork(child) => Reason::Vfork(first_thread(child)),
            EventKind::VforkDone => Reason::VforkDone,
            EventKind::SyscallEntry(number) => Reason::SyscallEntry(number),
            EventKind::SyscallReturn(number) => Reason::SyscallReturn(number),
            EventKind::Created => Reason::Created,
        };
        Report::trap(thread, reason)
    }

    pub(super) fn report(&mut self, report: Report) {
        if let Report::Exited { pid, .. } | Report::Killed { pid, .. } = report {
            self.forget_process(pid);
        }
        self.flush_console();
        self.is_backward = false;
        if !self.is_non_stop {
            self.debugger.tracer.stop_all();
            self.debugger.follow_milestones();
            self.gpu_motions.values_mut().for_each(|motion| motion.stop());
            self.is_running = false;
            self.remember(&report);
            let payload = self.encode(&report);
            return self.connection.send(&payload);
        }
        self.owes_stop = self.debugger.tracer.expects_events() || matches!(report, Report::ThreadExited { .. });
        if self.unacknowledged.is_empty() {
            let payload = self.encode(&report);
            self.connection.notify_stop(&payload);
        }
        self.unacknowledged.push_back(report);
    }

    /// In all-stop mode the thread of a stop becomes the current one.
    pub(super) fn remember(&mut self, report: &Report) {
        self.selected = report.thread();
        self.last_stop = Some(report.clone());
    }

    pub(super) fn encode(&mut self, report: &Report) -> Vec<u8> {
        let stop = match *report {
            Report::Thread { thread, signal, ref reason } => {
                self.note_known(thread);
                if let Some((warp, motion)) = warp_of(thread.tid).zip(self.gpu_motions.get_mut(&thread.pid)) {
                    motion.presumed_running.remove(&warp);
                }
                let registers = self
                    .key_registers(thread)
                    .map(|values| [FRAME_POINTER, STACK_POINTER, PC].into_iter().zip(values).collect());
                let siblings = if self.dialect.threads_in_stops { self.debugger.threads() } else { Vec::new() };
                let siblings = siblings.into_iter().filter(|sibling| sibling.pid == thread.pid);
                Stop::Thread(ThreadStop {
                    thread,
                    signal: self.client_signal(signal),
                    reason: reason.clone(),
                    registers: registers.unwrap_or_default(),
                    name: if self.dialect.lldb { self.thread_name(thread) } else { None },
                    siblings: siblings
                        .filter_map(|sibling| Some((sibling, self.key_registers(sibling).ok()?[2])))
                        .collect(),
                })
            }
            Report::ThreadExited { thread, status } => Stop::ThreadExited { thread, status },
            Report::Exited { pid, status } => Stop::Exited { pid, status },
            Report::Killed { pid, signal } => Stop::Killed { pid, signal: self.client_signal(signal) },
            Report::NothingResumed => Stop::NothingResumed,
        };
        stop.encode(self.dialect)
    }

    /// `?`: the last stop, or in non-stop mode one for each stopped thread.
    pub(super) fn repeat_stops(&mut self) -> Result<Reply> {
        let threads = self.debugger.threads();
        if self.is_non_stop {
            self.release_attached_threads();
            let stopped = threads.into_iter().filter(|&thread| !self.is_resumed(thread));
            self.unacknowledged = stopped.map(|thread| self.stop_of(thread)).collect();
            return self.first_unacknowledged_stop();
        }
        match self
            .last_stop
            .clone()
            .filter(|report| report.thread().is_some())
            .or(threads.first().copied().map(Report::paused))
        {
            Some(report) => {
                self.remember(&report);
                text(self.encode(&report))
            }
            None => text("W00"),
        }
    }

    /// An attach in non-stop mode stops one thread alone: the first, or a faulted warp. gdb 13 can crash when it is
    /// told of more.
    fn release_attached_threads(&mut self) {
        let last = self.last_stop.as_ref().and_then(Report::thread);
        for pid in self.debugger.attached_pids() {
            let faulted = last.filter(|thread| thread.pid == pid && warp_of(thread.tid).is_some());
            self.release_threads(pid, faulted.or(Some(ThreadId { pid, tid: pid })));
        }
    }

    pub(super) fn next_unacknowledged_stop(&mut self) -> Result<Reply> {
        self.unacknowledged.pop_front();
        self.first_unacknowledged_stop()
    }

    fn first_unacknowledged_stop(&mut self) -> Result<Reply> {
        self.unacknowledged.front().cloned().map_or_else(ok, |report| text(self.encode(&report)))
    }

    fn stop_of(&self, thread: ThreadId) -> Report {
        self.last_stop.clone().filter(|report| report.thread() == Some(thread)).unwrap_or(Report::paused(thread))
    }

    pub(super) fn thread_stop_reason(&mut self, thread: Threads) -> Result<Reply> {
        let report = self.find_thread(thread).map(|thread| self.stop_of(thread))?;
        text(self.encode(&report))
    }
}
