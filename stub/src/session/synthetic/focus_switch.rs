//! A change of focus that the client has yet to finish.
//!
//! lldb notices a new warp only at a stop, so its next resume is answered with one.
//!
//! A gdb that shows all-stop over a non-stop connection, as it does for the ranks of a job, takes each new thread for
//! running. It stops such threads only when it stops for something else, and a stop that it has not waited for can
//! crash it. So the helper resumes one host thread, which the stub reports as stopped without running it.

use gpu_target::Viewpoint;
use protocol_ext::request::{Action, Motion};
use protocol_ext::thread_id::ThreadId;

#[derive(Debug, Default)]
pub struct FocusSwitch {
    /// The helper has moved the focus, and has yet to select its thread.
    is_pending: bool,
    /// The helper's last probe said that it can finish a switch in a gdb that has no GPU registers.
    needs_no_registers: bool,
    /// Where the next resume is to stop at once.
    next_stop: Option<(ThreadId, Viewpoint)>,
    /// The thread that the helper is about to resume, only so that gdb stops the new warps.
    fake_resume_thread: Option<ThreadId>,
}

impl FocusSwitch {
    /// A helper says so by reading one byte of its probe. Earlier ones, which users have saved, read more.
    pub fn note_probe(&mut self, length: usize) {
        self.needs_no_registers = length == 1;
    }

    pub fn needs_no_registers(&self) -> bool {
        self.needs_no_registers
    }

    pub fn begin(&mut self) {
        self.is_pending = true;
    }

    /// Returns whether a switch was waiting for the helper.
    pub fn end(&mut self) -> bool {
        std::mem::take(&mut self.is_pending)
    }

    pub fn stop_next_in(&mut self, thread: ThreadId, view: Viewpoint) {
        self.next_stop = Some((thread, view));
    }

    pub fn take_next_stop(&mut self) -> Option<(ThreadId, Viewpoint)> {
        self.next_stop.take()
    }

    pub fn expect_fake_resume(&mut self, thread: ThreadId) {
        self.fake_resume_thread = Some(thread);
    }

    /// The thread to report as stopped, if this resume is the fake one.
    pub fn take_fake_resume(&mut self, actions: &[Action]) -> Option<ThreadId> {
        let thread = self.fake_resume_thread.take()?;
        (actions == [Action { threads: thread.into(), motion: Motion::Continue, signal: None }]).then_some(thread)
    }
}
