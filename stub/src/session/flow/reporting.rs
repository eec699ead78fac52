//! Telling the client of stops.

use anyhow::{Result, bail};
use protocol_ext::reply::{Reason, Stop, ThreadStop};
use protocol_ext::thread_id::ThreadId;

use super::{Session, Stage};
use crate::cuda::warp_of;
use crate::host::{Event, EventKind, arch};
use crate::log;
use crate::os::procfs;
use crate::session::gpu_motion::GpuMotion;
use crate::session::registers::KeyRegisters;
use crate::session::reply::{Reply, ok, text};
use crate::session::run_control::Delivery;
use crate::session::stop::StopReport;
use crate::session::threads;

impl Session<'_> {
    pub(super) fn describe_event(&mut self, Event { thread, kind }: Event) -> StopReport {
        let (pid, first_thread) = (thread.pid, |pid| ThreadId { pid, tid: pid });
        let reason = match kind {
            EventKind::Signal(signal) => return StopReport::Thread { thread, signal, reason: Reason::Signal },
            EventKind::ThreadExited(status) => return StopReport::ThreadExited { thread, status },
            EventKind::Exited(status) => {
                log::status(format_args!("\nChild exited with status {status}"));
                return StopReport::Exited { pid, status };
            }
            EventKind::Killed(signal) => {
                log::status(format_args!("\nChild terminated with signal = {signal:#x}"));
                return StopReport::Killed { pid, signal };
            }
            EventKind::Breakpoint(address) => {
                let tracer = self.debugger.tracer_mut();
                // Registers are out of reach only in a thread that has been killed, whose exit then follows.
                if let Some(mut registers) = tracer.registers(thread.tid).ok().filter(|_| self.profile.moves_pc_back())
                {
                    registers.set_pc(address + arch::PC_PAST_BREAKPOINT);
                    let _ = tracer.set_registers(thread.tid, &registers);
                }
                Reason::SoftwareBreakpoint
            }
            EventKind::Exec => {
                self.gpu_motions.remove(&pid);
                if let Some(cuda) = self.debugger.cuda_mut(pid).filter(|_| !self.profile.quirks().finds_vdso_after_exec)
                {
                    cuda.publisher_mut().offer_vdso_as_library();
                }
                let path = procfs::executable(pid).unwrap_or_default().into_os_string().into_encoded_bytes();
                if self.profile.understands_exec() { Reason::Exec(path) } else { Reason::Signal }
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
        StopReport::trap(thread, reason)
    }

    pub(super) fn report(&mut self, report: StopReport) {
        if let StopReport::Exited { pid, .. } | StopReport::Killed { pid, .. } = report {
            self.forget_process(pid);
        }
        self.flush_console();
        match self.run.stop(&report, self.debugger.tracer().expects_events()) {
            Delivery::Reply => {
                self.debugger.tracer_mut().stop_all();
                self.debugger.handle_internal_events();
                self.gpu_motions.values_mut().for_each(GpuMotion::stop);
                self.remember(&report);
                let payload = self.encode(&report);
                self.connection.send(&payload);
            }
            Delivery::Notification => {
                let payload = self.encode(&report);
                self.connection.notify_stop(&payload);
            }
            Delivery::Queued => {}
        }
    }

    /// In all-stop mode the thread of a stop becomes the current one.
    pub(super) fn remember(&mut self, report: &StopReport) {
        self.threads.set_selected(report.thread());
        self.run.set_last_stop(report.clone());
    }

    pub(super) fn key_registers(&mut self, thread: ThreadId) -> Option<KeyRegisters> {
        KeyRegisters::of(self.debugger, &self.synthetic.anchor, thread).ok()
    }

    pub(super) fn encode(&mut self, report: &StopReport) -> Vec<u8> {
        let stop = match *report {
            StopReport::Thread { thread, signal, ref reason } => Stop::Thread(self.thread_stop(thread, signal, reason)),
            StopReport::ThreadExited { thread, status } => Stop::ThreadExited { thread, status },
            StopReport::Exited { pid, status } => Stop::Exited { pid, status },
            StopReport::Killed { pid, signal } => Stop::Killed { pid, signal: self.profile.client_signal(signal) },
            StopReport::NothingResumed => Stop::NothingResumed,
        };
        stop.encode(self.profile.dialect())
    }

    fn thread_stop(&mut self, thread: ThreadId, signal: i32, reason: &Reason) -> ThreadStop {
        self.threads.note_known(thread);
        if let Some((warp, motion)) = warp_of(thread.tid).zip(self.gpu_motions.get_mut(&thread.pid)) {
            motion.set_presumed_running(warp, false);
        }
        let registers = self.key_registers(thread).map(KeyRegisters::numbered).unwrap_or_default();
        let siblings = if self.profile.dialect().threads_in_stops { self.debugger.threads() } else { Vec::new() };
        let siblings = siblings.into_iter().filter(|sibling| sibling.pid == thread.pid);
        ThreadStop {
            thread,
            signal: self.profile.client_signal(signal),
            reason: reason.clone(),
            registers,
            name: self.profile.quirks().learns_threads_at_stops.then(|| threads::name(self.debugger, thread)).flatten(),
            siblings: siblings.filter_map(|sibling| Some((sibling, self.key_registers(sibling)?.pc()))).collect(),
        }
    }

    /// Answers `?` with the last stop, or in non-stop mode with one for each stopped thread.
    pub(super) fn repeat_stops(&mut self) -> Result<Reply> {
        if let Stage::RestartFailed(reason) = &self.stage {
            bail!("{reason}");
        }
        let mut threads = self.debugger.threads();
        if self.run.is_non_stop() {
            self.release_attached_threads();
            threads.retain(|&thread| !self.is_resumed(thread));
            // The stop may lose its signal, so the fault is put into words too.
            self.debugger
                .for_each_cuda(|cuda, _| self.console.keep_as_news(cuda.gpu_mut().explain_fault().unwrap_or_default()));
            let first = self.run.restate(threads, self.profile.aborts_at_earlier_signals());
            return first.map_or_else(ok, |report| text(self.encode(&report)));
        }
        let last = self.run.last_stop().filter(|report| report.thread().is_some()).cloned();
        let Some(report) = last.or(threads.first().copied().map(StopReport::paused)) else { return text("W00") };
        self.remember(&report);
        text(self.encode(&report))
    }

    /// An attach in non-stop mode stops one thread alone: the first, or a faulted warp. gdb 13 can crash when it is
    /// told of more.
    fn release_attached_threads(&mut self) {
        let last = self.run.last_stop().and_then(StopReport::thread);
        for pid in self.debugger.attached_pids() {
            let faulted = last.filter(|thread| thread.pid == pid && warp_of(thread.tid).is_some());
            self.release_threads(pid, faulted.or(Some(ThreadId { pid, tid: pid })));
        }
    }

    pub(super) fn next_stop(&mut self) -> Result<Reply> {
        self.run.acknowledge().map_or_else(ok, |report| text(self.encode(&report)))
    }
}
