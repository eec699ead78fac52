//! Running a command and all its descendants with no client, until something happens on a GPU.

use std::future::pending;
use std::time::Instant;

use anyhow::Result;
use gpu_target::{Client, Gpu, Stop, Verdict, Viewpoint};
use protocol_ext::request::Motion;

use super::debugger::{Debugger, check_driver};
use super::event_loop;
use crate::config::options::GpuOptions;
use crate::config::preferences::Preferences;
use crate::cuda::CudaProcess;
use crate::host::{Event, EventKind, Launch};
use crate::log;
use crate::os::programs::look_up;

pub enum Outcome {
    /// The command has ended with this status, as a shell would give it.
    Ended(u8),
    Stopped {
        pid: i32,
        stop: Stop,
    },
    TimedOut,
}

pub struct Supervisor {
    debugger: Debugger,
    root: i32,
}

/// With no client there are no breakpoints but the stub's own, and nobody interrupts.
struct NoClient;

impl Client for NoClient {
    fn test(&mut self, _: &mut Gpu, _: Viewpoint, _: u64) -> Verdict {
        Verdict::NotThisWarp
    }

    fn interrupted(&mut self) -> bool {
        false
    }
}

impl Supervisor {
    pub fn start(launch: Launch, options: GpuOptions, prefer: impl FnOnce(&mut Preferences)) -> Result<Self> {
        check_driver(options.gpu, Some(&look_up(&launch.command[0], launch.lookup)?))?;
        let mut debugger = Debugger::new(launch, options)?;
        debugger.prefer(|preferences| {
            preferences.arming.by_user = Some(false);
            prefer(preferences);
        });
        let interests = debugger.tracer_mut().interests();
        (interests.forks, interests.vforks, interests.passed_signals) = (true, true, (1..=64).collect());
        let (root, _) = debugger.start_program()?;
        debugger.tracer_mut().set_motion(root, Some(Motion::Continue), None);
        Ok(Self { debugger, root })
    }

    pub fn debugger(&mut self) -> &mut Debugger {
        &mut self.debugger
    }

    /// When this returns, the processes that are left may still be running.
    pub fn run(&mut self, deadline: Option<Instant>) -> Outcome {
        loop {
            self.debugger.handle_internal_events();
            while let Some(event) = self.debugger.tracer_mut().next_event() {
                if let Some(status) = self.pass_on(event) {
                    self.debugger.for_each_process(Debugger::detach);
                    return Outcome::Ended(status);
                }
            }
            let pids = self.debugger.pids();
            if let Some((pid, stop)) = pids.into_iter().find_map(|pid| Some((pid, self.serve_gpu(pid)?))) {
                return Outcome::Stopped { pid, stop };
            }
            self.debugger.tracer_mut().proceed();
            if deadline.is_some_and(|deadline| Instant::now() >= deadline) {
                return Outcome::TimedOut;
            }
            if !self.debugger.tracer().has_pending_events() {
                let due = self.debugger.cuda_processes().filter_map(CudaProcess::next_look).chain(deadline).min();
                if event_loop::wait(&mut self.debugger, pending::<()>(), due).must_stop {
                    self.debugger.forward_signals(self.root);
                }
            }
        }
    }

    /// After a GPU fault, lets the program get its error and deal with it. Returns false if the command has not ended by
    /// the deadline.
    pub fn run_on_after_fault(&mut self, mut faulted: i32, deadline: Option<Instant>) -> bool {
        loop {
            if let Err(error) = self.debugger.pass_fault_on(faulted) {
                log::problem(error);
                self.debugger.kill(faulted).unwrap_or_else(log::problem);
                if faulted == self.root {
                    return true;
                }
            }
            faulted = match self.run(deadline) {
                Outcome::Ended(_) => return true,
                Outcome::TimedOut => return false,
                Outcome::Stopped { pid, .. } => pid,
            };
            let fault = self.debugger.gpu(faulted).and_then(Gpu::explain_fault).unwrap_or_default();
            log::problem(format_args!("process {faulted} has a GPU fault too. {}", fault.trim_end()));
        }
    }

    /// Lets a thread go on from an event. Returns the command's status, if the event is its end.
    fn pass_on(&mut self, Event { thread, kind }: Event) -> Option<u8> {
        let tracer = self.debugger.tracer_mut();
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
        let (cuda, tracer) = self.debugger.cuda_and_tracer(pid)?;
        cuda.wake_if_needed(tracer);
        cuda.look_for_lost_stop(true, tracer);
        let gpu = cuda.gpu_mut();
        let checked = gpu.acknowledge().and_then(|()| gpu.check(&mut NoClient));
        let stop = cuda.give_up_on_error(checked.map_err(Into::into), tracer);
        log::program_output(cuda.take_messages().as_bytes());
        stop?
    }
}
