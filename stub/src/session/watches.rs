//! The client's watchpoints on GPU memory.

use std::collections::HashMap;

use anyhow::{Context, Result, ensure};
use protocol_ext::reply::Reason;
use protocol_ext::request::{Point, PointKind};
use protocol_ext::thread_id::ThreadId;

use super::{Report, Session};

#[derive(Debug, Default)]
pub(super) struct Watches {
    /// The thread that was selected when each address was first watched.
    owners: HashMap<(i32, u64), Option<ThreadId>>,
    /// gdb ignores a change to an expression that has locals in it, unless it hears of it in the thread that they
    /// belong to. If it goes on in silence, it is told again there.
    repeat: Option<(ThreadId, u64)>,
    has_warned: bool,
}

impl Watches {
    /// gdb lists the threads at every stop that the user sees.
    pub fn note_thread_listing(&mut self) {
        self.repeat = None;
    }
}

pub(super) fn reason(address: u64) -> Reason {
    Reason::Watchpoint { kind: PointKind::Write, address }
}

impl Session<'_> {
    pub(super) fn watch_gpu(&mut self, pid: i32, point: &Point) -> Result<()> {
        ensure!(point.kind == PointKind::Write, "only changes to GPU memory can be watched, and not reads");
        let is_dump = self.debugger.is_dump();
        let gpu = &mut self.debugger.sides.get_mut(&pid).context("the process has no GPU")?.gpu;
        ensure!(!is_dump || gpu.is_replaying(), "nothing changes in a core dump");
        let cost = gpu.insert_watchpoint(point.address, point.length)?;
        self.watches.owners.entry((pid, point.address)).or_insert_with(|| {
            self.console
                .extend((!cost.is_empty() && !self.console.contains(cost)).then(|| format!("warpstub: {cost}.\n")));
            self.selected
        });
        Ok(())
    }

    pub(super) fn note_watch_stop(&mut self, thread: ThreadId, address: u64) {
        let owner = self.watches.owners.get(&(thread.pid, address)).copied().flatten();
        self.watches.repeat =
            owner.filter(|&owner| owner != thread && !self.dialect.lldb && !self.is_non_stop).zip(Some(address));
    }

    /// At a resume: the stop to report in its place, if one is to be repeated.
    pub(super) fn repeat_watch_stop(&mut self, is_resumed: impl Fn(ThreadId) -> bool) -> Option<Report> {
        let is_in_vain = self.debugger.sides.values().any(|side| side.gpu.watches_in_vain());
        if is_in_vain && !std::mem::replace(&mut self.watches.has_warned, true) {
            self.console += "warpstub: a kernel's parameters never change, so that watchpoint cannot fire.\n";
        }
        let (owner, address) = self.watches.repeat.take_if(|(owner, _)| is_resumed(*owner))?;
        self.debugger.threads().contains(&owner).then(|| Report::trap(owner, reason(address)))
    }
}
