//! Thread ids, and the patterns by which a request names one thread or many.

use crate::text::{Parsed, number, split_optional};

/// One thread of one process.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ThreadId {
    /// The process.
    pub pid: i32,
    /// The thread.
    pub tid: i32,
}

impl ThreadId {
    /// The id on the wire. Only a client that agreed to `multiprocess` understands a pid.
    pub fn encode(self, multiprocess: bool) -> String {
        if multiprocess { format!("p{:x}.{:x}", self.pid, self.tid) } else { format!("{:x}", self.tid) }
    }
}

/// A set of threads. The protocol's "any" (0) and "all" (-1) both leave a part open.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
pub struct Threads {
    /// The process, if one is named.
    pub pid: Option<i32>,
    /// The thread, if one is named.
    pub tid: Option<i32>,
}

impl Threads {
    /// Whether `thread` is in the set.
    pub fn contains(self, thread: ThreadId) -> bool {
        self.pid.is_none_or(|pid| pid == thread.pid) && self.tid.is_none_or(|tid| tid == thread.tid)
    }

    pub(crate) fn parse(text: &[u8]) -> Parsed<Self> {
        let part = |digits: &[u8]| match digits {
            b"-1" => Ok(None),
            _ => number(digits).map(|id| Some(id).filter(|&id| id != 0)),
        };
        let Some(qualified) = text.strip_prefix(b"p") else {
            return Ok(Self { pid: None, tid: part(text)? });
        };
        let (pid, tid) = split_optional(qualified, b'.');
        Ok(Self { pid: part(pid)?, tid: tid.map_or(Ok(None), part)? })
    }
}

impl From<ThreadId> for Threads {
    fn from(thread: ThreadId) -> Self {
        Self { pid: Some(thread.pid), tid: Some(thread.tid) }
    }
}
