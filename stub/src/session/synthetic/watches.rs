//! Repeating the stop for a watchpoint on GPU memory.
//!
//! gdb ignores a change to an expression that has locals in it, unless it hears of it in the thread that they belong
//! to. If it goes on in silence, it is told again there.

use std::collections::HashMap;

use protocol_ext::reply::Reason;
use protocol_ext::request::PointKind;
use protocol_ext::thread_id::ThreadId;

pub fn watch_reason(address: u64) -> Reason {
    Reason::Watchpoint { kind: PointKind::Write, address }
}

#[derive(Debug, Default)]
pub struct WatchRepeats {
    /// The thread that was selected when each address of each process was first watched.
    owners: HashMap<(i32, u64), Option<ThreadId>>,
    repeat: Option<(ThreadId, u64)>,
}

impl WatchRepeats {
    /// Returns whether the address is watched for the first time. Clients insert a watchpoint again at each resume.
    pub fn note_watch(&mut self, pid: i32, address: u64, selected: Option<ThreadId>) -> bool {
        let is_new = !self.owners.contains_key(&(pid, address));
        self.owners.entry((pid, address)).or_insert(selected);
        is_new
    }

    pub fn note_stop(&mut self, thread: ThreadId, address: u64) {
        let owner = self.owners.get(&(thread.pid, address)).copied().flatten();
        self.repeat = owner.filter(|&owner| owner != thread).zip(Some(address));
    }

    /// The user has seen the stop, so it needs no repeating.
    pub fn end_command(&mut self) {
        self.repeat = None;
    }

    /// The thread and the address to report in place of a resume, if a stop is to be repeated.
    pub fn take_repeat(&mut self, is_resumed: impl Fn(ThreadId) -> bool) -> Option<(ThreadId, u64)> {
        self.repeat.take_if(|(owner, _)| is_resumed(*owner))
    }
}
