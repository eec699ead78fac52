//! Turning wait statuses into events.

use std::io;

use nix::libc::*;
use protocol_ext::request::Motion;
use protocol_ext::thread_id::ThreadId;

use super::{Process, Tracer, gone};
use crate::host::{ChildState, Event, EventKind, InternalEvent, Memory};
use crate::os::proxy::Termination;
use crate::os::ptrace::{self, Command, Status};

impl Tracer {
    /// The next event of a thread that the client has resumed. That thread then counts as stopped.
    pub fn next_event(&mut self) -> Option<Event> {
        loop {
            let motion = |event: &Event| self.threads.get(&event.thread.tid).map(|thread| thread.motion);
            let is_stepping = |event: &Event| matches!(motion(event), Some(Some(Motion::Step | Motion::Range { .. })));
            // A step comes first, since the client is waiting for that very thread. Exits have no thread to resume.
            let found = self.events.iter().position(is_stepping);
            let event = self
                .events
                .remove(found.or_else(|| self.events.iter().position(|event| motion(event) != Some(None)))?)?;
            if !self.is_current(event.thread, &event.kind) {
                continue;
            }
            if let EventKind::Fork(child) | EventKind::Vfork(child) = event.kind {
                self.processes.entry(child).and_modify(|child| child.is_hidden = false);
            }
            self.threads.entry(event.thread.tid).and_modify(|thread| thread.motion = None);
            return Some(event);
        }
    }

    pub fn has_event(&self, tid: i32) -> bool {
        self.events.iter().any(|event| event.thread.tid == tid)
    }

    /// Queues an event of the stub's making for a stopped thread, unless it has a real one.
    pub fn raise(&mut self, thread: ThreadId, kind: EventKind) {
        if !self.has_event(thread.tid) {
            self.raise_after_others(thread, kind);
        }
    }

    pub fn raise_after_others(&mut self, thread: ThreadId, kind: EventKind) {
        self.events.push_back(Event { thread, kind });
    }

    pub(super) fn handle_status(&mut self, tid: i32, status: Status) {
        tracing::debug!(tid, ?status, "wait");
        if let Some((id, address)) = self
            .stepping_over
            .take_if(|(id, _)| id.tid == tid || status == Status::Event(PTRACE_EVENT_EXEC, SIGTRAP) && id.pid == tid)
        {
            self.processes.get(&id.pid).inspect(|process| process.memory.replant(address));
        }
        let result = match status {
            Status::Exited(code) => self.end(tid, Termination::Exited(code)),
            Status::Killed(signal) => self.end(tid, Termination::Killed(signal)),
            Status::Event(PTRACE_EVENT_EXIT, _) => self.note_exiting(tid),
            Status::Event(PTRACE_EVENT_EXEC, _) => self.replace_program(tid),
            _ if !self.threads.contains_key(&tid) => {
                self.unclaimed.insert(tid, status);
                Ok(())
            }
            _ => self.note_stop(tid, status),
        };
        // A thread can be killed at any moment. Its exit then follows.
        if let Err(error) = result {
            tracing::debug!(tid, %error, "a stop could not be examined");
        }
    }

    fn note_stop(&mut self, tid: i32, status: Status) -> io::Result<()> {
        let thread = self.threads.get_mut(&tid).ok_or_else(gone)?;
        if matches!(status, Status::Event(PTRACE_EVENT_STOP, _)) && ptrace::has_pending_trap(tid) {
            // The pause overtook a breakpoint or a step. Left pending, that would kill the program after a detach.
            return ptrace::command(Command::Continue, tid, 0);
        }
        let (id, was_stepping) = (ThreadId { pid: thread.pid, tid }, thread.is_stepping);
        let was_pausing = std::mem::take(&mut thread.is_pausing);
        self.stopped.insert(tid);
        thread.stop_signal = if let Status::Signal(signal) = status { Some(signal) } else { None };
        thread.is_job_stopped = matches!(status, Status::Event(PTRACE_EVENT_STOP, signal) if signal != SIGTRAP);
        if self.is_transparent {
            self.hide_stop(id, status)?;
        }
        let kind = match status {
            Status::Signal(SIGTRAP) if !self.threads[&tid].signals_in_flight.contains(&SIGTRAP) => {
                self.explain_trap(id, was_stepping)?
            }
            // gdb's calls into the program return to a breakpoint on the stack, which faults before it can trap.
            Status::Signal(signal @ (SIGSEGV | SIGILL)) => {
                match self.is_at_client_breakpoint(id) && self.threads[&tid].signals_in_flight.is_empty() {
                    true => Some(EventKind::Signal(signal)),
                    false => self.explain_signal(tid, signal),
                }
            }
            Status::Signal(signal) => self.explain_signal(tid, signal),
            Status::Syscall => self.explain_syscall(id)?,
            Status::Event(PTRACE_EVENT_CLONE, _) => return self.adopt_thread(id),
            Status::Event(event @ (PTRACE_EVENT_FORK | PTRACE_EVENT_VFORK), _) => {
                self.adopt_process(id, event == PTRACE_EVENT_VFORK)?
            }
            Status::Event(PTRACE_EVENT_VFORK_DONE, _) => {
                self.threads.entry(tid).and_modify(|thread| thread.vfork_child = None);
                // Whatever was lifted for the child's sake is put back.
                if !self.is_transparent {
                    self.process(id.pid)?.memory.update_all_sites(|_| {});
                }
                self.interests.vforks.then_some(EventKind::VforkDone)
            }
            // Job control has stopped the process.
            Status::Event(PTRACE_EVENT_STOP, signal) if signal != SIGTRAP && !was_pausing => {
                (!self.interests.passed_signals.contains(&signal)).then_some(EventKind::Signal(signal))
            }
            _ => None,
        };
        self.events.extend(kind.map(|kind| Event { thread: id, kind }));
        Ok(())
    }

    fn explain_signal(&mut self, tid: i32, signal: i32) -> Option<EventKind> {
        let thread = self.threads.get_mut(&tid)?;
        let is_ours = thread
            .signals_in_flight
            .iter()
            .position(|&sent| sent == signal)
            .map(|at| thread.signals_in_flight.remove(at));
        // A client that is stepping has to know, or it would find itself in the handler.
        let is_stepping = matches!(thread.motion, Some(Motion::Step | Motion::Range { .. }));
        if is_ours.is_none() && (is_stepping || !self.interests.passed_signals.contains(&signal)) {
            return Some(EventKind::Signal(signal));
        }
        thread.signals_to_deliver.push_front(signal);
        None
    }

    fn explain_syscall(&mut self, id: ThreadId) -> io::Result<Option<EventKind>> {
        let registers = self.registers(id.tid)?;
        let is_entry = ptrace::is_entering_syscall(id.tid).unwrap_or(registers.result() == -i64::from(ENOSYS));
        if !is_entry {
            self.note_syscall_return(id.tid)?;
        }
        if self.interests.is_unattended(id) {
            return Ok(None);
        }
        let (number, caught) = (registers.syscall(), self.process(id.pid)?.caught_syscalls.as_ref());
        let kind = if is_entry { EventKind::SyscallEntry(number) } else { EventKind::SyscallReturn(number) };
        Ok(caught.is_some_and(|caught| caught.is_empty() || caught.contains(&number)).then_some(kind))
    }

    /// Takes over the thread or process that `parent` has just made, once it has stopped.
    fn claim_child(&mut self, parent: ThreadId) -> io::Result<(i32, Status)> {
        let child = ptrace::event_message(parent.tid)? as i32;
        let status = self.unclaimed.remove(&child).or_else(|| Some(ptrace::wait(child, true)?.1));
        Ok((child, status.ok_or_else(gone)?))
    }

    fn add_child(&mut self, pid: i32, tid: i32, first_status: Status) {
        self.add_thread(pid, tid).is_pausing = true;
        self.trim_options(ThreadId { pid, tid });
        self.handle_status(tid, first_status);
    }

    fn adopt_thread(&mut self, parent: ThreadId) -> io::Result<()> {
        let (tid, status) = self.claim_child(parent)?;
        self.add_child(parent.pid, tid, status);
        self.trim_options(parent);
        let is_assistant = self.threads.get(&parent.tid).is_some_and(|own| own.starts_assistants || own.is_assistant);
        let thread = self.threads.get_mut(&tid).ok_or_else(gone)?;
        (thread.motion, thread.is_assistant) = (Some(Motion::Continue), is_assistant);
        if self.interests.threads {
            self.raise(ThreadId { tid, ..parent }, EventKind::Created);
        }
        Ok(())
    }

    fn adopt_process(&mut self, parent: ThreadId, is_vfork: bool) -> io::Result<Option<EventKind>> {
        let (pid, status) = self.claim_child(parent)?;
        let original = self.processes.get(&parent.pid).ok_or_else(gone)?;
        let promoted = original.promoted.clone();
        let (memory, debug_registers) = (original.memory.of_child(pid), original.debug_registers.clone());
        // A client says for itself which system calls it wants in a child.
        let caught_syscalls = original.caught_syscalls.clone().filter(|_| self.is_transparent);
        let was_attached = original.was_attached;
        if !self.is_transparent {
            // If this fails, so does each request that needs the memory.
            let _ = memory.open();
        }
        let child = self.add_process(pid, memory, was_attached);
        (child.debug_registers, child.promoted, child.is_hidden) = (debug_registers, promoted, true);
        child.caught_syscalls = caught_syscalls;
        if is_vfork {
            child.vfork_parent = Some(parent.tid);
            child.memory.forget_hooks();
            self.threads.entry(parent.tid).and_modify(|thread| thread.vfork_child = Some(pid));
        }
        self.add_child(pid, pid, status);
        if self.is_following() {
            // A helper that the driver starts for the stub must not wait until the stub is done with the driver.
            if self.interests.is_unattended(parent) {
                return self.detach(pid).map(|()| None);
            }
            self.process(pid)?.is_hidden = false;
            self.set_motion(pid, Some(Motion::Continue), None);
            self.internal_events.push(InternalEvent::Forked { parent: parent.pid, child: pid });
            return Ok(None);
        }
        if !(if is_vfork { self.interests.vforks } else { self.interests.forks }) {
            return self.detach(pid).map(|()| None);
        }
        self.internal_events.push(InternalEvent::Forked { parent: parent.pid, child: pid });
        Ok(Some(if is_vfork { EventKind::Vfork(pid) } else { EventKind::Fork(pid) }))
    }

    /// After an exec, the thread that made it is the only one, and has taken the process's id.
    fn replace_program(&mut self, pid: i32) -> io::Result<()> {
        let former = self.threads.get(&(ptrace::event_message(pid)? as i32));
        let motion = former.map_or(Some(Motion::Continue), |thread| thread.motion);
        self.forget_threads(pid);
        self.add_thread(pid, pid).motion = motion;
        self.stopped.insert(pid);
        let process = self.processes.get_mut(&pid).ok_or_else(gone)?;
        if let Some(parent) = process.vfork_parent.take().and_then(|parent| self.threads.get_mut(&parent)) {
            parent.vfork_child.take_if(|&mut child| child == pid);
        }
        let memory = Memory::new(pid).with_restorer(process.was_attached && !self.is_transparent);
        (process.memory, process.debug_registers, process.is_dying) = (memory, Default::default(), false);
        // A program that cannot be read has no memory to open.
        let _ = process.memory.open();
        process.promoted = None;
        self.internal_events.push(InternalEvent::Executed(pid));
        if self.is_following() {
            self.threads.entry(pid).and_modify(|thread| thread.awaits_handler = true);
        } else {
            self.events.push_back(Event { thread: ThreadId { pid, tid: pid }, kind: EventKind::Exec });
        }
        Ok(())
    }

    /// A thread is about to exit. A first thread that leaves others behind gives no other sign of that.
    fn note_exiting(&mut self, tid: i32) -> io::Result<()> {
        if let Some(id) = self.thread(tid) {
            self.threads.entry(tid).and_modify(|thread| thread.registers = None);
            let is_alone = self.registers(tid).is_ok_and(|registers| registers.syscall() == SYS_exit as u64);
            let code = ptrace::event_message(tid).map_or(0, |status| (status >> 8) as u8);
            self.forget_thread(tid);
            let is_last = self.process(id.pid)?.tids.is_empty();
            self.process(id.pid)?.is_dying |= !is_alone || is_last;
            if self.interests.threads && is_alone && !is_last {
                self.events.push_back(Event { thread: id, kind: EventKind::ThreadExited(code) });
            }
        }
        ptrace::command(Command::Continue, tid, 0)
    }

    fn end(&mut self, tid: i32, termination: Termination) -> io::Result<()> {
        self.unclaimed.remove(&tid);
        self.note_child_state(tid, ChildState::Ended(termination));
        if let Some(id) = self.thread(tid) {
            // Unless it is only followed, a thread that has not stopped on its way out was killed with its process.
            self.forget_thread(tid);
            let is_killed = !self.is_following();
            self.process(id.pid)?.is_dying |= is_killed;
        }
        if let Some(process) = self.forget_process(tid) {
            let kind = match termination {
                Termination::Exited(code) => EventKind::Exited(code),
                Termination::Killed(signal) => EventKind::Killed(signal),
            };
            self.internal_events.push(InternalEvent::Ended(tid));
            let is_news = !process.is_hidden && !self.is_following();
            self.events.extend(is_news.then_some(Event { thread: ThreadId { pid: tid, tid }, kind }));
        }
        Ok(())
    }

    fn forget_thread(&mut self, tid: i32) {
        self.stopped.remove(&tid);
        if let Some(process) = self.threads.remove(&tid).and_then(|thread| self.processes.get_mut(&thread.pid)) {
            process.tids.remove(&tid);
            process.tids.first().copied().into_iter().for_each(|other| process.memory.reach_through(other));
        }
        for event in std::mem::take(&mut self.events) {
            match event.kind {
                _ if event.thread.tid != tid => self.events.push_back(event),
                // Nobody will ever resume a child whose fork goes unreported.
                EventKind::Fork(child) | EventKind::Vfork(child) => drop(self.detach(child)),
                _ => {}
            }
        }
    }

    pub(super) fn forget_process(&mut self, pid: i32) -> Option<Process> {
        self.is_tracing(pid).then(|| self.forget_threads(pid))?;
        self.processes.remove(&pid)
    }

    fn forget_threads(&mut self, pid: i32) {
        self.tids_of(pid).into_iter().for_each(|tid| self.forget_thread(tid));
        self.events.retain(|event| event.thread.pid != pid);
    }
}
