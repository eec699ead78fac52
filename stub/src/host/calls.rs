//! Running a stopped process for the stub's own purposes, and calling functions in it.

use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use nix::libc::AT_ENTRY;
use protocol_ext::request::Motion;
use protocol_ext::thread_id::ThreadId;

use super::{Interests, Milestone, Tracer, arch, procfs};

const TICK: Duration = Duration::from_millis(1);

impl Tracer {
    /// Lets the whole process run, with no client to report to, until `is_done`. Returns false at the deadline.
    /// Either way it is stopped again. The client's breakpoints must be out of it.
    pub fn run_unattended(
        &mut self,
        pid: i32,
        limit: Duration,
        mut is_done: impl FnMut(&mut Self) -> anyhow::Result<bool>,
    ) -> anyhow::Result<bool> {
        let passed_signals = (1..=64).collect();
        let interests = std::mem::replace(&mut self.interests, Interests { passed_signals, ..Interests::default() });
        let others: Vec<_> = self
            .threads
            .iter()
            .filter(|(_, thread)| thread.pid != pid)
            .map(|(&tid, thread)| (tid, thread.motion))
            .collect();
        others.iter().for_each(|&(tid, _)| self.set_motion(tid, None, None));
        self.tids_of(pid).into_iter().for_each(|tid| self.set_motion(tid, Some(Motion::Continue), None));
        let (deadline, mut put_aside) = (Instant::now() + limit, Vec::new());
        let result = loop {
            match is_done(self) {
                Ok(false) if !self.processes.contains_key(&pid) => break Err(anyhow::anyhow!("the process has ended")),
                Ok(false) if Instant::now() < deadline => {}
                result => break result,
            }
            put_aside.append(&mut self.milestones);
            self.proceed();
            self.collect_within(TICK);
        };
        self.pause(Some(pid));
        self.milestones.splice(..0, put_aside);
        self.tids_of(pid).into_iter().for_each(|tid| self.set_motion(tid, None, None));
        others.into_iter().for_each(|(tid, motion)| self.set_motion(tid, motion, None));
        self.interests = interests;
        result
    }

    /// Borrows a stopped thread to call a function with no arguments, while the other threads run: the function may
    /// need a lock that one of them holds. `meanwhile` is called now and then.
    pub fn call(
        &mut self,
        thread: ThreadId,
        function: u64,
        mut meanwhile: impl FnMut() -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        const LIMIT: Duration = Duration::from_secs(15);
        let ThreadId { pid, tid } = thread;
        // The entry point never runs again, so it makes a safe place to return to.
        let landing = procfs::auxiliary_value(tid, AT_ENTRY).context("the process has ended")?;
        let (general, extended) = (self.registers(tid)?, arch::Extended::read(tid)?);
        let stop_signal = self.threads.get(&tid).and_then(|thread| thread.stop_signal);
        let calling = general.prepare_call(function, landing, &mut self.process(pid)?.memory)?;
        self.set_hook(pid, landing, true)?;
        self.set_registers(tid, &calling)?;

        let has_landed = |milestone: &Milestone| *milestone == Milestone::Hook { thread, address: landing };
        let returned =
            self.run_unattended(pid, LIMIT, |tracer| meanwhile().map(|()| tracer.milestones.iter().any(has_landed)));
        self.milestones.retain(|milestone| !has_landed(milestone));
        self.set_hook(pid, landing, false)?;
        self.set_registers(tid, &general)?;
        extended.write(tid)?;
        self.threads.entry(tid).and_modify(|thread| thread.stop_signal = stop_signal.or(thread.stop_signal));
        if !returned? {
            bail!("a call into the program did not return in {} s", LIMIT.as_secs());
        }
        Ok(())
    }
}
