//! Running a process for the stub's own purposes, and calling functions in it.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use nix::libc::AT_ENTRY;
use protocol_ext::request::Motion;
use protocol_ext::thread_id::ThreadId;

use super::{Interests, Milestone, Tracer, arch, procfs};

const TICK: Duration = Duration::from_millis(1);

/// Which of a process's threads may run. Those that start meanwhile always do.
#[derive(Debug, Clone)]
pub struct Unattended {
    pid: i32,
    /// These stay where they are.
    stopped: HashSet<i32>,
    /// The client has these running. They wait for a while, and run if the work does not end without them.
    resumed: HashSet<i32>,
    thaws_at: Instant,
}

impl Unattended {
    /// For an attach or a detach, when no client has seen where the threads are, or cares any more.
    pub fn everything(tracer: &mut Tracer, pid: i32) -> Self {
        Self::sparing(tracer, pid, |_| true)
    }

    /// Pauses the process. Only the threads that `are_needed` will run at first.
    pub fn sparing(tracer: &mut Tracer, pid: i32, are_needed: impl Fn(ThreadId) -> bool) -> Self {
        const FROZEN_FOR: Duration = Duration::from_secs(3);
        tracer.pause(Some(pid));
        let others = tracer.tids_of(pid).into_iter().filter(|&tid| !are_needed(ThreadId { pid, tid }));
        let (resumed, stopped) = others.partition(|&tid| tracer.motion(tid) == Some(Motion::Continue));
        Self { pid, stopped, resumed, thaws_at: Instant::now() + FROZEN_FOR }
    }

    /// Lets the client's running threads run from now on. Returns false if all the user's threads are stopped.
    pub fn thaw(&mut self) -> bool {
        self.thaws_at = Instant::now();
        self.stopped.is_empty() || !self.resumed.is_empty()
    }
}

impl Tracer {
    /// Runs threads, with no client to report to, until `is_done`. Returns false at the deadline.
    /// Either way they are paused again, and have the motions that they had.
    pub fn run_unattended(
        &mut self,
        run: &Unattended,
        limit: Duration,
        mut is_done: impl FnMut(&mut Self) -> anyhow::Result<bool>,
    ) -> anyhow::Result<bool> {
        let (pid, passed_signals) = (run.pid, (1..=64).collect());
        // Only the threads that the client has resumed can hit its breakpoints.
        let unattended = Interests { passed_signals, attended: Some(run.resumed.clone()), ..Interests::default() };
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
            if Instant::now() >= run.thaws_at {
                run.resumed.iter().for_each(|&tid| self.set_motion(tid, Some(Motion::Continue), None));
            }
            put_aside.append(&mut self.milestones);
            self.proceed();
            self.collect_within(TICK);
        };
        self.pause(Some(pid));
        self.milestones.splice(..0, put_aside);
        for (tid, thread) in &mut self.threads {
            thread.motion = motions.get(tid).copied().unwrap_or(was_running.then_some(Motion::Continue));
        }
        self.interests = interests;
        result
    }

    /// Borrows a stopped thread to call a function with no arguments. `meanwhile` is called now and then.
    pub fn call(
        &mut self,
        thread: ThreadId,
        function: u64,
        run: &Unattended,
        mut meanwhile: impl FnMut() -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        const LIMIT: Duration = Duration::from_secs(15);
        let ThreadId { pid, tid } = thread;
        // The entry point never runs again, so it makes a safe place to return to.
        let landing = procfs::auxiliary_value(tid, AT_ENTRY).context("the process has ended")?;
        let (general, extended) = (self.registers(tid)?, arch::Extended::read(tid)?);
        let calling = general.prepare_call(function, landing, &mut self.process(pid)?.memory)?;
        self.set_hook(pid, landing, true)?;
        self.set_registers(tid, &calling)?;
        // What the thread has to report or to deliver belongs to the place where it was borrowed.
        let (own_events, others) =
            std::mem::take(&mut self.events).into_iter().partition(|event| event.thread == thread);
        let (own_events, signal_info): (std::collections::VecDeque<_>, _) = (own_events, super::read_signal_info(tid));
        self.events = others;
        let borrowed = self.threads.get_mut(&tid).context("the process has ended")?;
        let (stop_signal, stuck_at, signals) =
            (borrowed.stop_signal, borrowed.stuck_at.take(), std::mem::take(&mut borrowed.signals_to_deliver));

        let mut run = run.clone();
        [&mut run.stopped, &mut run.resumed].into_iter().for_each(|threads| threads.retain(|&other| other != tid));
        let has_landed = |milestone: &Milestone| *milestone == Milestone::Hook { thread, address: landing };
        let returned =
            self.run_unattended(&run, LIMIT, |tracer| meanwhile().map(|()| tracer.milestones.iter().any(has_landed)));
        self.milestones.retain(|milestone| !has_landed(milestone));
        self.set_hook(pid, landing, false)?;
        self.set_registers(tid, &general)?;
        extended.write(tid)?;
        let _ = signal_info.and_then(|info| super::write_signal_info(tid, info));
        self.events.extend(own_events);
        self.threads.entry(tid).and_modify(|thread| {
            (thread.stop_signal, thread.stuck_at) = (stop_signal.or(thread.stop_signal), stuck_at);
            thread.signals_to_deliver.extend(signals);
        });
        if !returned? {
            bail!("a call into the program did not return in {} s", LIMIT.as_secs());
        }
        Ok(())
    }
}
