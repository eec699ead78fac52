//! Whose step it is, in a recording.
//!
//! A reverse step names no thread. And before it resumes, gdb takes every thread off its breakpoint by a step of its
//! own, which in a recording would move them all. So the stub notes which thread the user is looking at.

use anyhow::Result;
use protocol_ext::request::{Action, Motion};
use protocol_ext::thread_id::ThreadId;

use super::{Reply, Report, Session};
use crate::gpu::warp_of;

#[derive(Debug, Default)]
pub(super) struct Attention {
    /// The thread that was selected when memory was last read. To step one aside gdb reads only its registers.
    pub last_read: Option<ThreadId>,
    /// What that was when the command in progress began.
    commanded: Option<ThreadId>,
}

impl Attention {
    /// gdb lists the threads at every stop that the user sees.
    pub fn note_thread_listing(&mut self) {
        self.commanded = None;
    }
}

impl Session<'_> {
    fn commanded_thread(&mut self) -> Option<ThreadId> {
        self.attention.commanded = self.attention.commanded.or(self.attention.last_read).filter(|_| !self.dialect.lldb);
        self.attention.commanded
    }

    pub(super) fn resume_backwards(&mut self, motion: Motion) -> Result<Reply> {
        self.is_backward = true;
        self.selected = self.commanded_thread().or(self.selected);
        self.resume_selected(motion, None)
    }

    /// The end of a step that only takes another thread off its breakpoint. No time passes.
    pub(super) fn pretend_step(&mut self, actions: &[Action]) -> Option<Report> {
        let commanded = self.debugger.is_replay().then(|| self.commanded_thread()).flatten()?;
        let first = actions.first().filter(|first| {
            first.motion == Motion::Step && actions.iter().all(|action| action.threads == first.threads)
        })?;
        let thread = self
            .find_thread(first.threads)
            .ok()
            .filter(|&thread| first.threads.tid.is_some() && thread != commanded)?;
        let pc = self.key_registers(thread).ok()?[2];
        let stop = self.debugger.sides.get_mut(&thread.pid)?.gpu.leave_ghost(warp_of(thread.tid)?, pc);
        self.describe_gpu_stop(thread.pid, stop)
    }
}
