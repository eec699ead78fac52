//! Running a command and all its descendants with no client, until something happens on a GPU.

use std::ffi::OsString;
use std::time::Instant;

use anyhow::Result;
use gpu_target::{Client, Gpu, Stop, Verdict, Viewpoint};
use protocol_ext::request::Motion;

use crate::cli::GpuOptions;
use crate::debugger::{Debugger, check_driver};
use crate::host::{Event, EventKind, Launch, find_program};
use crate::log;
use crate::preferences::Preferences;
use crate::server::wait_for;

pub enum Outcome {
    /// The command's status, as a shell would give it.
    Ended(u8),
    Stopped {
        pid: i32,
        stop: Stop,
    },
    TimedOut,
}

pub struct Supervisor {
    pub debugger: Debugger,
    root: i32,
}

/// There are no breakpoints but the stub's own.
struct Nobody;

impl Client for Nobody {
    fn test(&mut self, _: &mut Gpu, _: Viewpoint, _: u64) -> Verdict {
        Verdict::NotThisWarp
    }

    fn interrupted(&mut self) -> bool {
        false
    }
}

/// A command that is to run as it would alone.
pub fn plain_launch(command: &[OsString]) -> Launch {
    Launch { command: command.into(), randomizes_addresses: true, ..Launch::default() }
}

impl Supervisor {
    pub fn start(launch: Launch, options: GpuOptions, prefer: impl FnOnce(&mut Preferences)) -> Result<Self> {
        check_driver(options.gpu, Some(&find_program(&launch.command[0])?))?;
        let mut debugger = Debugger::new(launch, options)?;
        debugger.prefer(|preferences| {
            preferences.arming.by_user = Some(false);
            prefer(preferences);
        });
        let interests = &mut debugger.tracer.interests;
        (interests.forks, interests.vforks, interests.passed_signals) = (true, true, (1..=64).collect());
        let (root, _) = debugger.start_program()?;
        debugger.tracer.set_motion(root, Some(Motion::Continue), None);
        Ok(Self { debugger, root })
    }

    /// When it returns, the processes that are left may still be running.
    pub fn run(&mut self, deadline: Option<Instant>) -> Outcome {
        loop {
            self.debugger.follow_milestones();
            while let Some(event) = self.debugger.tracer.next_event() {
                if let Some(status) = self.pass_on(event) {
                    self.debugger.pids().into_iter().for_each(|pid| drop(self.debugger.detach(pid)));
                    return Outcome::Ended(status);
                }
            }
            if let Some((pid, stop)) =
                self.debugger.pids().into_iter().find_map(|pid| Some((pid, self.serve_gpu(pid)?)))
            {
                return Outcome::Stopped { pid, stop };
            }
            self.debugger.tracer.proceed();
            if deadline.is_some_and(|deadline| Instant::now() >= deadline) {
                return Outcome::TimedOut;
            }
            if !self.debugger.tracer.has_news() {
                let gpus = self.debugger.sides.values().filter_map(|side| side.doorbell());
                let doorbells: Vec<_> =
                    gpus.chain([self.debugger.stop_doorbell(), self.debugger.tracer.doorbell()]).collect();
                let due = self.debugger.sides.values().filter_map(|side| side.next_look).chain(deadline).min();
                wait_for(&doorbells, due.map(|due| due.saturating_duration_since(Instant::now())));
                self.debugger.forward_signals(self.root);
                self.debugger.tracer.collect();
            }
        }
    }

    /// Returns the command's status, if this is its end.
    fn pass_on(&mut self, Event { thread, kind }: Event) -> Option<u8> {
        let tracer = &mut self.debugger.tracer;
        if let EventKind::Fork(child) | EventKind::Vfork(child) = kind {
            tracer.set_motion(child, Some(Motion::Continue), None);
        }
        tracer.set_motion(
            thread.tid,
            Some(Motion::Continue),
            if let EventKind::Signal(signal) = kind { Some(signal) } else { None },
        );
        kind.exit_status().filter(|_| thread.pid == self.root)
    }

    fn serve_gpu(&mut self, pid: i32) -> Option<Stop> {
        let (side, tracer) = (self.debugger.sides.get_mut(&pid)?, &mut self.debugger.tracer);
        if side.wants_driver() {
            // Refused now, it is tried again after the threads have run on.
            let _ = side.wake(tracer, pid);
        }
        side.look_for_lost_stop(true, tracer, pid);
        let mut serve = || {
            side.gpu.take_events()?;
            side.gpu.acknowledge()?;
            anyhow::Ok(side.gpu.check(&mut Nobody)?)
        };
        let served = serve();
        let stop = side.give_up_on_error(served, tracer, pid);
        log::program_output(side.take_messages().as_bytes());
        stop?
    }
}
