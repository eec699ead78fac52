//! The threads as the client sees them: which it has selected, which it has heard of, and what they are called.

use std::collections::HashMap;

use anyhow::{Context, Result};
use gpu_target::Viewpoint;
use protocol_ext::thread_id::{ThreadId, Threads};

use crate::cuda::warp_of;
use crate::host::libraries;
use crate::os::procfs;
use crate::target::Debugger;

/// How many ids go in one reply.
const PAGE: usize = 2048;

#[derive(Debug, Default)]
pub(super) struct ThreadView {
    selected: Option<ThreadId>,
    selected_for_resume: Threads,
    /// The process that was last started or attached to, which is where Ctrl-C stops.
    newest_pid: Option<i32>,
    /// What is left of a thread list that is being sent in parts.
    unsent: Vec<ThreadId>,
    /// For each process, the threads that the client has heard of, with the numbers that gdb gives them.
    known: HashMap<i32, HashMap<i32, usize>>,
}

impl ThreadView {
    pub fn selected(&self) -> Option<ThreadId> {
        self.selected
    }

    pub fn set_selected(&mut self, thread: Option<ThreadId>) {
        self.selected = thread;
    }

    pub fn select(&mut self, debugger: &mut Debugger, wanted: Threads) -> Result<()> {
        // A process's first thread may have exited, but gdb still names the process by it.
        let process = wanted.pid.filter(|pid| wanted.tid == Some(*pid) && debugger.pids().contains(pid));
        let first_thread = process.map(|pid| ThreadId { pid, tid: pid });
        self.selected = Some(self.find(debugger, wanted).or_else(|error| first_thread.ok_or(error))?);
        Ok(())
    }

    pub fn selected_for_resume(&self) -> Threads {
        self.selected_for_resume
    }

    pub fn select_for_resume(&mut self, threads: Threads) {
        self.selected_for_resume = threads;
    }

    /// The process that a request is about when it names none.
    pub fn pid(&self, debugger: &Debugger) -> Result<i32> {
        let pids = debugger.pids();
        let selected = self.selected.map(|thread| thread.pid).filter(|pid| pids.contains(pid));
        selected.or(pids.first().copied()).context("no program is being debugged")
    }

    /// The one thread that `wanted` names. An open set means the current thread if that is in it, or else the first.
    pub fn find(&self, debugger: &mut Debugger, wanted: Threads) -> Result<ThreadId> {
        let pid = wanted.pid.map_or_else(|| self.pid(debugger), Ok)?;
        let current = self.selected.filter(|thread| thread.pid == pid).map(|thread| thread.tid);
        let existing = |tid: i32| match warp_of(tid) {
            Some(warp) => {
                debugger.cuda(pid)?.gpu().last_listed().any(|listed| listed == warp).then_some(ThreadId { pid, tid })
            }
            None => debugger.tracer().thread(tid).filter(|&thread| wanted.contains(thread)),
        };
        let found = wanted.tid.or(current).and_then(existing);
        let first = || debugger.threads().into_iter().find(|thread| thread.pid == pid);
        (if wanted.tid.is_some() { found } else { found.or_else(first) }).context("there is no such thread")
    }

    pub fn current(&self, debugger: &mut Debugger) -> Result<ThreadId> {
        self.find(debugger, Threads::default())
    }

    pub fn is_newest(&self, pid: i32) -> bool {
        self.newest_pid == Some(pid)
    }

    pub fn add_process(&mut self, pid: i32) {
        self.forget_process(pid);
        self.newest_pid = Some(pid);
    }

    pub fn forget_process(&mut self, pid: i32) {
        self.known.remove(&pid);
    }

    pub fn is_known(&self, thread: ThreadId) -> bool {
        self.known.get(&thread.pid).is_some_and(|known| known.contains_key(&thread.tid))
    }

    pub fn note_known(&mut self, thread: ThreadId) {
        let known = self.known.entry(thread.pid).or_default();
        let next = known.len() + 1;
        known.entry(thread.tid).or_insert(next);
    }

    /// The number that gdb has for the thread, or will give it at its next `info threads`.
    pub fn gdb_number(&self, debugger: &mut Debugger, thread: ThreadId) -> usize {
        let known = self.known.get(&thread.pid);
        let new = debugger.threads().into_iter().filter(|&other| other.pid == thread.pid && !self.is_known(other));
        let future_number = || known.map_or(0, HashMap::len) + 1 + new.take_while(|&other| other != thread).count();
        known.and_then(|known| known.get(&thread.tid).copied()).unwrap_or_else(future_number)
    }

    pub fn start_list(&mut self, threads: Vec<ThreadId>) {
        self.unsent = threads;
    }

    /// The reply with the next part of the list.
    pub fn next_page(&mut self, is_multiprocess: bool) -> String {
        let page = self.unsent.drain(..self.unsent.len().min(PAGE));
        let ids: Vec<String> = page.map(|thread| thread.encode(is_multiprocess)).collect();
        if ids.is_empty() { "l".into() } else { format!("m{}", ids.join(",")) }
    }
}

/// The lane in view, if the thread is a warp.
pub(super) fn viewpoint(debugger: &mut Debugger, thread: ThreadId) -> Option<Viewpoint> {
    debugger.gpu(thread.pid)?.viewpoint(warp_of(thread.tid)?).ok()
}

pub(super) fn ensure_alive(debugger: &mut Debugger, thread: ThreadId) -> Result<()> {
    anyhow::ensure!(warp_of(thread.tid).is_none() || debugger.threads().contains(&thread), "that warp has exited");
    Ok(())
}

pub(super) fn name(debugger: &mut Debugger, thread: ThreadId) -> Option<String> {
    match warp_of(thread.tid) {
        Some(warp) => debugger.gpu(thread.pid)?.launch(warp).ok(),
        None => procfs::thread_name(thread.tid),
    }
}

/// A warp's coordinates, which `info threads` shows after its name.
pub(super) fn detail(debugger: &mut Debugger, thread: ThreadId) -> Option<String> {
    let view = viewpoint(debugger, thread)?;
    let gpu = debugger.gpu(thread.pid)?;
    let (at, fault) = (gpu.location(view).ok()?, gpu.fault_name(view.warp));
    Some(format!(
        "block {} thread {}{}",
        at.block,
        at.thread,
        fault.map(|name| format!(", {name}")).unwrap_or_default()
    ))
}

/// The start of a library's thread-local block in a host thread.
pub(super) fn thread_local_block(debugger: &mut Debugger, thread: ThreadId, link_map: u64) -> Result<u64> {
    let tracer = debugger.tracer_mut();
    let pointer = tracer.registers(thread.tid)?.thread_pointer();
    anyhow::ensure!(pointer != 0, "the thread has no storage yet");
    Ok(libraries::thread_local_block(thread.tid, tracer.memory(thread.pid)?, pointer, link_map)?)
}
