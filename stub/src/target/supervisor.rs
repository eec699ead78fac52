//! Running a command and all its descendants with no client, until something happens on a GPU.

use std::future::pending;
use std::path::Path;
use std::process::ExitCode;
use std::time::Instant;

use anyhow::Result;
use gpu_target::{Client, FaultKind, Gpu, Stop, Verdict, Viewpoint};
use nix::libc::SIGKILL;
use protocol_ext::request::Motion;

use super::debugger::{Debugger, check_driver};
use super::event_loop;
use super::follower::{Follower, Unwatched};
use super::seen_kernels::SeenKernels;
use super::wrapped_command::WrappedCommand;
use crate::config::options::GpuOptions;
use crate::config::preferences::Preferences;
use crate::cuda::CudaProcess;
use crate::host::{Event, EventKind, Launch};
use crate::log;
use crate::os::proxy::Termination;
use crate::os::{procfs, signals};

pub enum Outcome {
    Ended(Termination),
    Stopped { pid: i32, stop: Stop },
    TimedOut,
}

pub struct Supervisor {
    debugger: Debugger,
    command: WrappedCommand,
    root: i32,
    kernels: SeenKernels,
    awaited_launches: usize,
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
    /// `outputs` are the files that the stub may write later.
    pub fn start(
        launch: Launch,
        options: GpuOptions,
        outputs: &[&Path],
        prefer: impl FnOnce(&mut Preferences),
    ) -> Result<Self> {
        check_driver(options.gpu, Some(&launch.program_file()?))?;
        let (mut command, mut debugger) = WrappedCommand::prepare(launch, options)?;
        debugger.prefer(|preferences| {
            preferences.arming.by_user = Some(false);
            prefer(preferences);
        });
        let root = debugger.start_followed_program()?;
        command.adopt(&mut debugger, root, outputs)?;
        Ok(Self { debugger, command, root, kernels: SeenKernels::default(), awaited_launches: 0 })
    }

    pub fn debugger(&mut self) -> &mut Debugger {
        &mut self.debugger
    }

    /// The most launches of the awaited kernel that any one process has started.
    pub fn awaited_launches(&self) -> usize {
        self.awaited_launches
    }

    /// If the command has used no kernel of this name, tells the user which ones it has used.
    pub fn list_kernels_unless_seen(&mut self, wanted: &str) {
        self.kernels.add(self.debugger.check_results().launched);
        self.kernels.explain_miss(wanted).into_iter().for_each(log::problem);
    }

    /// When this returns, the processes that are left may still be running.
    pub fn run(&mut self, deadline: Option<Instant>) -> Outcome {
        loop {
            if let Some((pid, stop)) = self.handle_events() {
                return Outcome::Stopped { pid, stop };
            }
            if let Some(termination) = self.command.follow(&self.debugger) {
                // The command can end while the stub is busy with its driver.
                self.debugger.handle_internal_events();
                self.let_go_of_leftovers();
                return Outcome::Ended(termination);
            }
            if deadline.is_some_and(|deadline| Instant::now() >= deadline) {
                return Outcome::TimedOut;
            }
            self.wait(deadline);
        }
    }

    /// Lets every thread go on that can. Returns a stop on a GPU, with its process.
    fn handle_events(&mut self) -> Option<(i32, Stop)> {
        self.debugger.handle_internal_events();
        while let Some(event) = self.debugger.tracer_mut().next_event() {
            self.pass_on(event);
        }
        let pids: Vec<i32> = self.debugger.cuda_processes().map(CudaProcess::pid).collect();
        let stop = pids.into_iter().find_map(|pid| Some((pid, self.serve_gpu(pid)?)));
        if stop.is_none() {
            self.debugger.tracer_mut().proceed();
        }
        stop
    }

    fn wait(&mut self, deadline: Option<Instant>) {
        if !self.debugger.tracer().has_pending_events() {
            let due = self.debugger.cuda_processes().filter_map(CudaProcess::next_look).chain(deadline).min();
            // The command has the signal too, and decides what comes of it.
            if event_loop::wait(&mut self.debugger, pending::<()>(), due).must_stop {
                self.debugger.forget_stop_requests();
            }
        }
    }

    fn pass_on(&mut self, Event { thread, kind }: Event) {
        if let EventKind::SyscallEntry(_) = kind {
            for (pid, reason) in Follower::on_syscall(self.debugger.tracer_mut(), thread).unwrap_or_default() {
                // Nobody would come to its faults, and it would wait at the first for ever.
                if reason == Unwatched::LeakCheck || !self.holds_faults(pid) {
                    self.debugger.note_unwatched(pid, reason);
                    self.let_go(pid);
                }
            }
        }
        let signal = if let EventKind::Signal(signal) = kind { Some(signal) } else { None };
        self.debugger.tracer_mut().set_motion(thread.tid, Some(Motion::Continue), signal);
    }

    fn holds_faults(&self, pid: i32) -> bool {
        self.debugger.cuda(pid).is_some_and(CudaProcess::holds_faults)
    }

    /// Detaches from a process, unless it would keep a hook.
    fn let_go(&mut self, pid: i32) {
        if self.debugger.tracer().memory(pid).is_ok_and(|memory| memory.can_be_restored()) {
            // A detach from an armed driver would run every thread, also one that must not move while it is traced.
            if let Some((cuda, tracer)) = self.debugger.cuda_and_tracer(pid).filter(|(cuda, _)| cuda.is_armed()) {
                cuda.go_dormant(tracer);
            }
            self.debugger.detach(pid).unwrap_or_else(log::problem);
        }
    }

    /// The command has ended. Of the processes that it leaves behind, the stub keeps those that cannot do without it.
    fn let_go_of_leftovers(&mut self) {
        let mut seen = std::collections::HashSet::new();
        // A process can fork while another is being let go.
        while let fresh @ [_, ..] = &*Vec::from_iter(self.debugger.pids().into_iter().filter(|&pid| seen.insert(pid))) {
            for &pid in fresh {
                self.debugger.handle_internal_events();
                if self.holds_faults(pid) {
                    self.debugger.note_unwatched(pid, Unwatched::LeftRunning);
                } else {
                    self.let_go(pid);
                }
            }
        }
    }

    /// After a GPU fault, lets the program get its error and deal with it. Returns false if the command has not ended by
    /// the deadline.
    pub fn run_on_after_fault(&mut self, mut faulted: i32, deadline: Option<Instant>) -> bool {
        loop {
            self.give_fault_back(faulted);
            faulted = match self.run(deadline) {
                Outcome::Ended(_) => return true,
                Outcome::TimedOut => return false,
                Outcome::Stopped { pid, .. } => pid,
            };
            let fault = self.debugger.gpu(faulted).and_then(Gpu::explain_fault).unwrap_or_default();
            log::problem(format_args!("process {faulted} has a GPU fault too. {}", fault.trim_end()));
        }
    }

    fn give_fault_back(&mut self, pid: i32) {
        if let Err(error) = self.debugger.pass_fault_on(pid) {
            log::problem(error);
            self.debugger.kill(pid).unwrap_or_else(log::problem);
        }
    }

    fn serve_gpu(&mut self, pid: i32) -> Option<Stop> {
        let (cuda, tracer) = self.debugger.cuda_and_tracer(pid)?;
        let had_fault = cuda.has_fault_waiting();
        cuda.wake_if_needed(tracer);
        // Its driver would wait at the fault for ever. The messages are left, since they say why it is out of reach.
        if had_fault && !cuda.has_fault_waiting() && !cuda.is_armed() && tracer.is_alive(pid) {
            log::problem(format_args!("process {pid} has a GPU fault that cannot be read, and cannot go on from it"));
            return Some(Stop::Fault { warp: None, kind: FaultKind::Trap, name: "unknown".into() });
        }
        cuda.look_for_lost_stop(true, tracer);
        let gpu = cuda.gpu_mut();
        self.kernels.add(gpu.take_new_kernels());
        let checked = gpu.acknowledge().and_then(|()| gpu.check(&mut NoClient));
        self.awaited_launches = self.awaited_launches.max(gpu.awaited_launches());
        let stop = cuda.give_up_on_error(checked.map_err(Into::into), tracer);
        log::program_output(cuda.take_messages().as_bytes());
        stop?
    }

    /// The command's living processes that are not traced. The stub's own workers are none of them.
    fn untraced(&self) -> Vec<i32> {
        let own_file = std::env::current_exe().ok();
        let is_of_command = |pid| pid == self.root || procfs::executable(pid).ok() != own_file;
        let all = procfs::descendants(std::process::id() as i32, is_of_command);
        all.into_iter().filter(|&pid| !self.debugger.tracer().is_tracing(pid)).collect()
    }

    /// Makes the stub the parent of processes that lose theirs, so that [`Supervisor::attach_to_all`] finds them.
    pub fn keep_orphans_in_reach(&self) {
        // Without this, only orphans that are not traced are missed.
        let _ = nix::sys::prctl::set_child_subreaper(true);
    }

    /// Traces every process of the command, so that it can be looked at. Returns the failures.
    pub fn attach_to_all(&mut self) -> Vec<anyhow::Error> {
        self.untraced().into_iter().filter_map(|pid| self.debugger.attach(pid).err()).collect()
    }

    /// Ends as the command is to seem to have ended. A command that is still running is killed first.
    pub fn finish(mut self, termination: Termination) -> Result<ExitCode> {
        if self.command.follow(&self.debugger).is_none() {
            self.kill_all();
        } else if !self.debugger.pids().is_empty() {
            self.command.end_ahead_of_stub(termination)?;
            self.serve_leftovers();
        }
        Ok(self.command.end(termination))
    }

    fn kill_all(&mut self) {
        // The children of a process that is gone can no longer be found, so these are listed first.
        for pid in [self.untraced(), self.debugger.pids()].concat() {
            // This fails for a process that has ended, or that is another user's.
            let _ = signals::send(pid, SIGKILL);
        }
        self.debugger.for_each_process(Debugger::kill);
    }

    fn serve_leftovers(&mut self) {
        loop {
            match self.handle_events() {
                Some((pid, _)) => self.give_fault_back(pid),
                None if self.debugger.pids().is_empty() => return,
                None => self.wait(None),
            }
        }
    }
}
