//! Running a process for the stub's own purposes, and calling functions in it.

use std::collections::{HashMap, HashSet, VecDeque};
use std::future::poll_fn;
use std::rc::Rc;
use std::task::Poll;
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use nix::libc::AT_ENTRY;
use protocol_ext::request::Motion;
use protocol_ext::thread_id::ThreadId;

use super::{Interests, Tracer};
use crate::host::{InternalEvent, arch};
use crate::os::runtime::Watched;
use crate::os::{procfs, ptrace};

/// Which of a process's threads may run. Those that start meanwhile always do.
#[derive(Debug, Clone)]
pub struct RunnableThreads {
    pid: i32,
    /// These stay where they are.
    stopped: HashSet<i32>,
    /// The client has these running. They wait for a while, and run if the work does not end without them.
    resumed: HashSet<i32>,
    /// From then on the resumed threads run too.
    resumed_run_from: Instant,
    /// Input here may mean that the work is done.
    notifications: Option<Rc<Watched>>,
}

impl RunnableThreads {
    /// Pauses the process, and lets every thread run. This suits an attach or a detach, when no client has
    /// seen where the threads are, or cares any more.
    pub fn all(tracer: &mut Tracer, pid: i32) -> Self {
        Self::only(tracer, pid, |_| true)
    }

    /// Pauses the process. Only the threads that `are_needed` will run at first.
    pub fn only(tracer: &mut Tracer, pid: i32, are_needed: impl Fn(ThreadId) -> bool) -> Self {
        const RESUMED_WAIT: Duration = Duration::from_secs(3);
        tracer.pause(Some(pid));
        let others = tracer.tids_of(pid).into_iter().filter(|&tid| !are_needed(ThreadId { pid, tid }));
        let (resumed, stopped) = others.partition(|&tid| tracer.motion(tid) == Some(Motion::Continue));
        Self { pid, stopped, resumed, resumed_run_from: Instant::now() + RESUMED_WAIT, notifications: None }
    }

    /// Lets the client's running threads run from now on. Returns false if all the user's threads are stopped.
    pub fn include_resumed(&mut self) -> bool {
        self.resumed_run_from = Instant::now();
        self.stopped.is_empty() || !self.resumed.is_empty()
    }

    /// Has the run check whether it is done each time that input arrives on `notifications`.
    pub fn woken_by(&self, notifications: Rc<Watched>) -> Self {
        Self { notifications: Some(notifications), ..self.clone() }
    }
}

impl Tracer {
    /// Runs threads, with no client to report to, until `is_done`. Returns false at the deadline.
    /// Either way they are paused again, and have the motions that they had.
    pub fn run_unattended(
        &mut self,
        run: &RunnableThreads,
        limit: Duration,
        mut is_done: impl FnMut(&mut Self) -> anyhow::Result<bool>,
    ) -> anyhow::Result<bool> {
        let (pid, passed_signals) = (run.pid, (1..=64).collect());
        // Only the threads that the client has resumed can hit its breakpoints.
        let mut unattended =
            Interests { passed_signals, unattended: Some((pid, run.resumed.clone())), ..Interests::default() };
        // Other processes fork meanwhile, and with no client their children must still be followed.
        unattended.forks = self.is_following();
        let interests = std::mem::replace(&mut self.interests, unattended);
        let motions: HashMap<i32, Option<Motion>> =
            self.threads.iter().map(|(&tid, thread)| (tid, thread.motion)).collect();
        let was_running = self.tids_of(pid).iter().any(|tid| motions[tid].is_some());
        for (tid, thread) in &mut self.threads {
            let is_free = thread.pid == pid && !run.stopped.contains(tid) && !run.resumed.contains(tid);
            thread.motion = is_free.then_some(Motion::Continue);
        }
        let (deadline, mut put_aside) = (Instant::now() + limit, Vec::new());
        let result = loop {
            match is_done(self) {
                Ok(false) if !self.processes.contains_key(&pid) => break Err(anyhow::anyhow!("the process has ended")),
                Ok(false) if Instant::now() < deadline => {}
                result => break result,
            }
            if Instant::now() >= run.resumed_run_from {
                run.resumed.iter().for_each(|&tid| self.set_motion(tid, Some(Motion::Continue), None));
            }
            put_aside.append(&mut self.internal_events);
            self.proceed();
            if self.internal_events.is_empty() {
                self.wait_during(run, deadline);
            }
            self.collect();
        };
        self.pause(Some(pid));
        self.internal_events.splice(..0, put_aside);
        for (tid, thread) in &mut self.threads {
            let of_new_thread = if thread.pid == pid { was_running.then_some(Motion::Continue) } else { thread.motion };
            thread.motion = motions.get(tid).copied().unwrap_or(of_new_thread);
        }
        self.interests = interests;
        result
    }

    fn wait_during(&self, run: &RunnableThreads, deadline: Instant) {
        // The driver can fail to announce an event while several debugged processes share a GPU.
        const LONGEST_WAIT: Duration = Duration::from_millis(50);
        let woken = poll_fn(|context| {
            let is_notified = run.notifications.as_ref().is_some_and(|source| source.poll_arrival(context).is_ready());
            if is_notified { Poll::Ready(()) } else { self.poll_statuses(context) }
        });
        let due = self.next_collection().unwrap_or(Instant::now() + LONGEST_WAIT);
        self.runtime.block_until(Some(deadline.min(due)), woken);
    }

    /// Borrows a stopped thread to call a function, and returns its result. `meanwhile` is called each time the run
    /// wakes.
    pub fn call(
        &mut self,
        thread: ThreadId,
        function: u64,
        arguments: &[u64],
        run: &RunnableThreads,
        mut meanwhile: impl FnMut() -> anyhow::Result<()>,
    ) -> anyhow::Result<u64> {
        const LIMIT: Duration = Duration::from_secs(15);
        let ThreadId { pid, tid } = thread;
        // The entry point never runs again, so it makes a safe place to return to.
        let return_address = procfs::auxiliary_value(tid, AT_ENTRY).context("the process has ended")?;
        let (mut general, extended) = (self.registers(tid)?, arch::Extended::read(tid)?);
        // Borrowing the thread cancels its system call, so it has to make that again.
        general.leave_syscall(ptrace::is_entering_syscall(tid) == Some(true))?;
        let calling = general.prepare_call(function, arguments, return_address, &mut self.process(pid)?.memory)?;
        self.set_hook(pid, return_address, true)?;
        self.set_registers(tid, &calling)?;
        // What the thread has to report or to deliver belongs to the place where it was borrowed.
        let (own_events, others) =
            std::mem::take(&mut self.events).into_iter().partition(|event| event.thread == thread);
        let (own_events, signal_info): (VecDeque<_>, _) = (own_events, ptrace::read_signal_info(tid));
        self.events = others;
        let borrowed = self.threads.get_mut(&tid).context("the process has ended")?;
        let (stop_signal, stuck_at, signals) =
            (borrowed.stop_signal, borrowed.stuck_at.take(), std::mem::take(&mut borrowed.signals_to_deliver));
        let awaits_handler = std::mem::take(&mut borrowed.awaits_handler);
        let starts_assistants = std::mem::replace(&mut borrowed.starts_assistants, true);

        let mut run = run.clone();
        [&mut run.stopped, &mut run.resumed].into_iter().for_each(|threads| threads.retain(|&other| other != tid));
        let is_return = |event: &InternalEvent| *event == InternalEvent::Hook { thread, address: return_address };
        let returned = self
            .run_unattended(&run, LIMIT, |tracer| meanwhile().map(|()| tracer.internal_events.iter().any(is_return)));
        self.internal_events.retain(|event| !is_return(event));
        self.set_hook(pid, return_address, false)?;
        let result = self.registers(tid)?.result() as u64;
        self.set_registers(tid, &general)?;
        extended.write(tid)?;
        let _ = signal_info.and_then(|info| ptrace::write_signal_info(tid, info));
        self.events.extend(own_events);
        self.threads.entry(tid).and_modify(|thread| {
            (thread.stop_signal, thread.stuck_at) = (stop_signal.or(thread.stop_signal), stuck_at);
            thread.signals_to_deliver.extend(signals);
            (thread.awaits_handler, thread.starts_assistants) = (awaits_handler, starts_assistants);
        });
        if !returned? {
            bail!("a call into the program did not return in {} s", LIMIT.as_secs());
        }
        Ok(result)
    }

    /// Runs a thread until it reaches a hook, and leaves it there. Its event is not queued. Returns false at the deadline.
    pub fn run_to_hook(
        &mut self,
        thread: ThreadId,
        address: u64,
        run: &RunnableThreads,
        limit: Duration,
    ) -> anyhow::Result<bool> {
        let is_hit = |event: &InternalEvent| *event == InternalEvent::Hook { thread, address };
        let is_there = self.run_unattended(run, limit, |tracer| Ok(tracer.internal_events.iter().any(is_hit)));
        self.internal_events.retain(|event| !is_hit(event));
        is_there
    }
}
