//! Whose step it is, in a recording.
//!
//! A reverse step names no thread. And before it resumes, gdb takes every thread off its breakpoint by a step of its
//! own, which in a recording would move them all. So the stub notes which thread the user is looking at.

use protocol_ext::request::{Action, Motion};
use protocol_ext::thread_id::{ThreadId, Threads};

#[derive(Debug, Default)]
pub struct ReplaySteps {
    /// The thread that was selected when memory was last read. To step one aside gdb reads only its registers.
    last_read: Option<ThreadId>,
    /// The thread that the command in progress is for.
    commanded: Option<ThreadId>,
}

impl ReplaySteps {
    pub fn note_read(&mut self, selected: Option<ThreadId>) {
        self.last_read = selected;
    }

    pub fn end_command(&mut self) {
        self.commanded = None;
    }

    /// The thread that the user's command is for. The first call in a command settles it.
    pub fn commanded_thread(&mut self) -> Option<ThreadId> {
        self.commanded = self.commanded.or(self.last_read);
        self.commanded
    }

    /// The thread that a resume names, if the resume is a step of that one thread and nothing else.
    pub fn lone_step(actions: &[Action]) -> Option<Threads> {
        let first = actions.first().filter(|first| first.motion == Motion::Step && first.threads.tid.is_some())?;
        actions.iter().all(|action| action.threads == first.threads).then_some(first.threads)
    }
}
