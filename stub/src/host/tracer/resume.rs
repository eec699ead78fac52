//! Making threads run and stop.

use std::collections::HashSet;
use std::io;

use protocol_ext::request::Motion;
use protocol_ext::thread_id::ThreadId;

use super::{Tracer, gone};
use crate::host::{Event, EventKind};
use crate::os::ptrace::{self, Command};

impl Tracer {
    /// What the client wants of the thread. With `None` it stays stopped.
    pub fn motion(&self, tid: i32) -> Option<Motion> {
        self.threads.get(&tid)?.motion
    }

    /// The new motion takes effect at [`Tracer::proceed`].
    pub fn set_motion(&mut self, tid: i32, motion: Option<Motion>, signal: Option<i32>) {
        if let Some(thread) = self.threads.get_mut(&tid) {
            thread.motion = motion;
            thread.signals_to_deliver.extend(signal);
        }
    }

    /// Whether an event can still come without the client resuming anything more.
    pub fn expects_events(&self) -> bool {
        self.threads.values().any(|thread| thread.motion.is_some())
            || self.processes.values().any(|process| process.is_dying)
    }

    /// Stops every thread, and drops the motions.
    pub fn stop_all(&mut self) {
        self.pause(None);
        self.threads.values_mut().for_each(|thread| thread.motion = None);
        // The end of a step that another event overtook is no news to a client that has seen the thread's registers.
        self.events.retain(|event| event.kind != EventKind::Stepped);
    }

    /// Stops the threads of one process, or of all, until the next [`Tracer::proceed`].
    pub fn pause(&mut self, pid: Option<i32>) {
        let tids = pid.map_or_else(|| self.threads.keys().copied().collect(), |pid| self.tids_of(pid));
        self.pause_threads(&tids);
    }

    pub fn pause_threads(&mut self, tids: &[i32]) {
        for tid in tids {
            if let Some(thread) =
                self.threads.get_mut(tid).filter(|thread| !self.stopped.contains(tid) && !thread.is_pausing)
            {
                thread.is_pausing = true;
                // One that cannot be interrupted is exiting, and says so.
                let _ = ptrace::command(Command::Interrupt, *tid, 0);
            }
        }
        for tid in tids {
            while self.is_running(*tid) {
                // Asking for one thread is quick. But it may be waiting for another, as an exec does for exits.
                match ptrace::wait(*tid, false) {
                    Some((tid, status)) => self.handle_status(tid, status),
                    None if self.is_held_by_vfork(*tid) => break,
                    None => self.collect_next(),
                }
            }
        }
    }

    /// The parent of a vfork cannot stop, nor run, until its child lets go of their memory.
    fn is_held_by_vfork(&self, tid: i32) -> bool {
        self.threads
            .get(&tid)
            .and_then(|thread| thread.vfork_child)
            .is_some_and(|child| self.processes.contains_key(&child))
    }

    /// Sets going every stopped thread that has a motion and nothing to report.
    pub fn proceed(&mut self) {
        if self.stepping_over.is_none() {
            self.start_step_over();
        }
        if self.stepping_over.is_none() && self.internal_events.is_empty() {
            self.ready().into_iter().for_each(|id| self.run(id, false));
        }
    }

    /// Whether there are events to take. [`Tracer::proceed`] can gather some, and no signal announces those.
    pub fn has_pending_events(&self) -> bool {
        let is_resumed =
            |event: &Event| self.threads.get(&event.thread.tid).is_none_or(|thread| thread.motion.is_some());
        !self.internal_events.is_empty() || self.events.iter().any(is_resumed)
    }

    fn ready(&self) -> Vec<ThreadId> {
        let reporting: HashSet<i32> = self.events.iter().map(|event| event.thread.tid).collect();
        let stopped = self.stopped.iter().filter_map(|tid| self.threads.get_key_value(tid));
        let ready = stopped
            .filter(|(tid, thread)| thread.motion.is_some() && !thread.awaits_handler && !reporting.contains(tid));
        ready.map(|(&tid, thread)| ThreadId { pid: thread.pid, tid }).collect()
    }

    /// Takes one thread past a breakpoint that it hit with nothing to report. The others wait, or they could slip through.
    fn start_step_over(&mut self) {
        for id in self.ready() {
            let Some(address) = self.threads.get_mut(&id.tid).and_then(|thread| thread.stuck_at.take()) else {
                continue;
            };
            let is_there = self.registers(id.tid).is_ok_and(|registers| registers.pc() == address);
            if !is_there || self.processes.get(&id.pid).is_none_or(|process| !process.memory.is_planted(address)) {
                continue;
            }
            self.pause(Some(id.pid));
            if self.promote(id.pid, address) {
                continue;
            }
            if let Some(process) = self.processes.get(&id.pid).filter(|_| self.threads.contains_key(&id.tid)) {
                process.memory.lift(address);
                self.stepping_over = Some((id, address));
                return self.run(id, true);
            }
        }
    }

    pub(super) fn run(&mut self, id: ThreadId, force_step: bool) {
        if let Err(error) = self.try_run(id, force_step) {
            tracing::debug!(id.tid, %error, "a thread could not be resumed, so it is exiting");
        }
    }

    fn try_run(&mut self, id: ThreadId, force_step: bool) -> io::Result<()> {
        let process = self.processes.get_mut(&id.pid).ok_or_else(gone)?;
        let thread = self.threads.get_mut(&id.tid).ok_or_else(gone)?;
        process.memory.set_hooks_lifted(false);
        self.stopped.remove(&id.tid);
        self.collection.note_resumed(id.tid);
        thread.is_stepping = force_step || matches!(thread.motion, Some(Motion::Step | Motion::Range { .. }));
        thread.registers = None;
        if let Err(error) = process.debug_registers.apply(id.tid, &mut thread.debug_values) {
            tracing::warn!("watchpoints could not be set in thread {}: {error}", id.tid);
        }
        let signal = thread.stop_signal.take().and_then(|_| thread.signals_to_deliver.pop_front());
        for extra in std::mem::take(&mut thread.signals_to_deliver) {
            ptrace::signal_thread(id.pid, id.tid, extra)?;
            thread.signals_in_flight.push(extra);
        }
        let is_for_stub = thread.is_stepping || self.interests.is_unattended(id);
        let command = if self.is_transparent && thread.is_job_stopped && !is_for_stub {
            Command::Listen
        } else if thread.is_stepping {
            Command::Step
        } else if process.caught_syscalls.is_some() || thread.waits_since.is_some() {
            Command::UntilSyscall
        } else {
            Command::Continue
        };
        ptrace::command(command, id.tid, signal.unwrap_or(0))
    }
}
