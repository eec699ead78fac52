//! Which threads there are, and what to call them.

use anyhow::{Context, Result};
use gpu_target::Viewpoint;
use protocol_ext::reply::{self, xml_text};
use protocol_ext::thread_id::{ThreadId, Threads};

use super::{Reply, Session, ok, text};
use crate::gpu::warp_of;
use crate::host::{libraries, procfs};

/// How many ids go in one reply.
const PAGE: usize = 2048;

impl Session<'_> {
    /// The one thread that `wanted` names. An open set means the current thread if that is in it, or else the first.
    pub(super) fn find_thread(&mut self, wanted: Threads) -> Result<ThreadId> {
        let pid = wanted.pid.map_or_else(|| self.pid(), Ok)?;
        let current = self.selected.filter(|thread| thread.pid == pid).map(|thread| thread.tid);
        let exists = |tid: i32| match warp_of(tid) {
            Some(warp) => self
                .debugger
                .sides
                .get(&pid)?
                .gpu
                .last_listed()
                .any(|listed| listed == warp)
                .then_some(ThreadId { pid, tid }),
            None => self.debugger.tracer.thread(tid).filter(|&thread| wanted.contains(thread)),
        };
        let found = wanted.tid.or(current).and_then(exists);
        let first = || self.debugger.threads().into_iter().find(|thread| thread.pid == pid);
        (if wanted.tid.is_some() { found } else { found.or_else(first) }).context("there is no such thread")
    }

    pub(super) fn select(&mut self, wanted: Threads) -> Result<Reply> {
        // Its first thread may have exited, but gdb still names a process by it.
        let process = wanted.pid.filter(|pid| wanted.tid == Some(*pid) && self.debugger.pids().contains(pid));
        self.selected =
            Some(self.find_thread(wanted).or_else(|error| process.map(|pid| ThreadId { pid, tid: pid }).ok_or(error))?);
        ok()
    }

    /// The lane in view, if the thread is a warp.
    pub(super) fn viewpoint(&mut self, thread: ThreadId) -> Option<Viewpoint> {
        self.debugger.sides.get_mut(&thread.pid)?.gpu.viewpoint(warp_of(thread.tid)?).ok()
    }

    pub(super) fn is_alive(&mut self, wanted: Threads) -> Result<Reply> {
        let thread = self.find_thread(wanted)?;
        anyhow::ensure!(
            warp_of(thread.tid).is_none() || self.debugger.threads().contains(&thread),
            "that warp has exited"
        );
        ok()
    }

    pub(super) fn current_thread(&mut self) -> Result<Reply> {
        text(format!("QC{}", self.find_thread(Threads::default())?.encode(self.dialect.multiprocess)))
    }

    pub(super) fn is_known(&self, thread: ThreadId) -> bool {
        self.known_threads.get(&thread.pid).is_some_and(|known| known.contains_key(&thread.tid))
    }

    pub(super) fn note_known(&mut self, thread: ThreadId) {
        let known = self.known_threads.entry(thread.pid).or_default();
        let next = known.len() + 1;
        known.entry(thread.tid).or_insert(next);
    }

    /// The number that gdb has for the thread, or will give it at its next `info threads`.
    pub(super) fn gdb_number(&mut self, thread: ThreadId) -> usize {
        let known = self.known_threads.get(&thread.pid).cloned().unwrap_or_default();
        let new = self
            .debugger
            .threads()
            .into_iter()
            .filter(|other| other.pid == thread.pid && !known.contains_key(&other.tid));
        known
            .get(&thread.tid)
            .copied()
            .unwrap_or_else(|| known.len() + 1 + new.take_while(|&other| other != thread).count())
    }

    fn threads_for_client(&mut self) -> Vec<ThreadId> {
        // gdb asks at the end of each command.
        self.lane_warning.note_thread_listing();
        self.watches.note_thread_listing();
        self.attention.note_thread_listing();
        self.debugger.sides.values_mut().for_each(|side| side.gpu.hint_passing(false));
        let threads = self.debugger.threads();
        for &thread in &threads {
            if let Some(warp) = warp_of(thread.tid).filter(|_| self.is_non_stop && !self.is_known(thread)) {
                self.gpu_motions.entry(thread.pid).or_default().presumed_running.insert(warp);
            }
            self.note_known(thread);
        }
        threads
    }

    pub(super) fn list_threads(&mut self, restart: bool) -> Result<Reply> {
        if restart {
            self.unlisted_threads = self.threads_for_client();
        }
        let page = self.unlisted_threads.drain(..self.unlisted_threads.len().min(PAGE));
        let ids: Vec<String> = page.map(|thread| thread.encode(self.dialect.multiprocess)).collect();
        text(if ids.is_empty() { "l".into() } else { format!("m{}", ids.join(",")) })
    }

    pub(super) fn thread_name(&mut self, thread: ThreadId) -> Option<String> {
        match warp_of(thread.tid) {
            Some(warp) => self.debugger.sides.get_mut(&thread.pid)?.gpu.launch(warp).ok(),
            None => procfs::thread_name(thread.tid),
        }
    }

    /// A warp's coordinates, which `info threads` shows after its name.
    fn thread_detail(&mut self, thread: ThreadId) -> Option<String> {
        let view = self.viewpoint(thread)?;
        let gpu = &mut self.debugger.sides.get_mut(&thread.pid)?.gpu;
        let (at, fault) = (gpu.location(view).ok()?, gpu.fault_name(view.warp));
        Some(format!(
            "block {} thread {}{}",
            at.block,
            at.thread,
            fault.map(|name| format!(", {name}")).unwrap_or_default()
        ))
    }

    pub(super) fn describe_thread(&mut self, wanted: Threads) -> Result<Reply> {
        let thread = self.find_thread(wanted)?;
        text(reply::hex(self.thread_detail(thread).unwrap_or_default()))
    }

    pub(super) fn threads_document(&mut self) -> String {
        let mut xml = String::from("<threads>");
        for thread in self.threads_for_client() {
            xml += &format!("<thread id=\"{}\"", thread.encode(self.dialect.multiprocess));
            xml.extend(self.thread_name(thread).map(|name| format!(" name=\"{}\"", xml_text(&name))));
            xml.extend(procfs::stat(thread.tid, procfs::Stat::Processor).map(|core| format!(" core=\"{core}\"")));
            let handle = self
                .debugger
                .tracer
                .registers(thread.tid)
                .ok()
                .map(|registers| registers.thread_pointer())
                .filter(|&pointer| pointer != 0);
            xml.extend(handle.map(|pointer| format!(" handle=\"{}\"", const_hex::encode(pointer.to_ne_bytes()))));
            xml += &format!(">{}</thread>", xml_text(&self.thread_detail(thread).unwrap_or_default()));
        }
        xml + "</threads>"
    }

    pub(super) fn thread_local_address(&mut self, wanted: Threads, offset: u64, link_map: u64) -> Result<Reply> {
        let (thread, tracer) = (self.find_thread(wanted)?, &mut self.debugger.tracer);
        let pointer = tracer.registers(thread.tid)?.thread_pointer();
        anyhow::ensure!(pointer != 0, "the thread has no storage yet");
        let block = libraries::thread_local_block(thread.tid, &tracer.process(thread.pid)?.memory, pointer, link_map)?;
        text(format!("{:x}", block.wrapping_add(offset)))
    }
}
