//! The stop of a host thread at the JIT anchor, which makes the client read a new shadow. The thread never goes there.

use protocol_ext::request::Motion;
use protocol_ext::thread_id::ThreadId;

use crate::cuda::publisher::addresses::ANCHOR;
use crate::host::{EventKind, Tracer, arch};
use crate::target::Debugger;

#[derive(Debug, Default)]
pub struct Anchor {
    /// The thread that seems to be at the anchor, and the PC that it shows.
    shown: Option<(ThreadId, u64)>,
}

impl Anchor {
    /// If the process has a shadow that the client has not seen, publishes it and returns the thread to report.
    pub fn announce(&mut self, debugger: &mut Debugger, pid: i32, selected: Option<ThreadId>) -> Option<ThreadId> {
        let (cuda, tracer) = debugger.cuda_and_tracer(pid)?;
        if self.shown.is_some() || !cuda.has_unpublished() {
            return None;
        }
        // A thread that is being stepped will not do, and the one that the user is following is the last choice.
        let running =
            tracer.threads_of(pid).into_iter().filter(|thread| tracer.motion(thread.tid) == Some(Motion::Continue));
        let thread = running.min_by_key(|&thread| Some(thread) == selected)?;
        tracer.pause_threads(&[thread.tid]);
        if tracer.has_event(thread.tid) || tracer.thread(thread.tid).is_none() {
            return None;
        }
        tracer.set_motion(thread.tid, None, None);
        cuda.publish_next();
        self.shown = Some((thread, ANCHOR));
        Some(thread)
    }

    pub fn is_shown(&self) -> bool {
        self.shown.is_some()
    }

    /// The client has resumed a host thread. A step off the anchor is as unreal as the stop there, and ends at once.
    pub fn resume(&mut self, tracer: &mut Tracer, thread: ThreadId, motion: Motion) {
        let Some((_, pc)) = self.shown.take_if(|(shown, _)| *shown == thread) else { return };
        if motion != Motion::Continue {
            tracer.raise(thread, EventKind::Stepped);
            // A client that moved the PC is stepping a copy of the instruction, and will move it back.
            self.shown = (pc != ANCHOR).then_some((thread, pc + arch::NO_OPERATION.len() as u64));
        }
    }

    /// A host thread's registers as the client is to see them.
    pub fn registers(&self, tracer: &mut Tracer, thread: ThreadId) -> std::io::Result<arch::General> {
        let mut registers = tracer.registers(thread.tid)?;
        if let Some((_, pc)) = self.shown.filter(|(shown, _)| *shown == thread) {
            registers.set_pc(pc);
        }
        Ok(registers)
    }

    /// Sets a host thread's registers. At the anchor, a new PC changes only the one that is shown.
    pub fn set_registers(
        &mut self,
        tracer: &mut Tracer,
        thread: ThreadId,
        mut registers: arch::General,
    ) -> std::io::Result<()> {
        if let Some((_, pc)) = self.shown.as_mut().filter(|(shown, _)| *shown == thread) {
            *pc = registers.pc();
            registers.set_pc(tracer.registers(thread.tid)?.pc());
        }
        tracer.set_registers(thread.tid, &registers)
    }

    pub fn forget_process(&mut self, pid: i32) {
        self.shown.take_if(|(thread, _)| thread.pid == pid);
    }
}
