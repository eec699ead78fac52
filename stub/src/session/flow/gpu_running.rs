//! The GPU's part in run control: moving it as the client wants, and turning its stops into the client's.

use gpu_target::{Client, Goal, Gpu, Handle, Progress, Stop};
use nix::libc::{SIGINT, SIGTRAP};
use protocol_ext::reply::Reason;
use protocol_ext::request::{Action, Motion};
use protocol_ext::thread_id::ThreadId;

use super::Session;
use crate::cuda::warp_thread;
use crate::session::conditions::Conditions;
use crate::session::gpu_motion::{GpuMotion, Move, Next};
use crate::session::run_control::Direction;
use crate::session::stop::{StopReport, signal_for};
use crate::session::synthetic::watch_reason;
use crate::target::Target;

impl Session<'_> {
    pub(super) fn resume_gpu(&mut self, pid: i32, actions: &[Action]) {
        let Some(cuda) = self.debugger.cuda(pid) else { return };
        let listed: Vec<Handle> = cuda.gpu().last_listed().collect();
        let (motion, mut paused) = (self.gpu_motions.entry(pid).or_default(), Vec::new());
        for &warp in &listed {
            let thread = warp_thread(pid, warp);
            match actions.iter().find(|action| action.threads.contains(thread)).map(|action| action.motion) {
                Some(Motion::Stop) => paused.extend(motion.pause_warp(warp).then_some(thread)),
                Some(new) if !self.run.is_unacknowledged(thread) => motion.resume_warp(warp, new),
                _ => {}
            }
        }
        // Only gdb in all-stop mode says "and all the others". lldb and non-stop mode name each thread.
        let is_for_process =
            |action: &&Action| action.threads.tid.is_none() && action.threads.contains(ThreadId { pid, tid: pid });
        let tracer = self.debugger.tracer();
        let runs_on = |thread: ThreadId| {
            tracer.motion(thread.tid).is_some()
                && !actions.iter().any(|action| action.motion == Motion::Stop && action.threads.contains(thread))
        };
        let are_others_resumed = match actions.iter().find(is_for_process) {
            Some(action) => action.motion != Motion::Stop,
            None if self.run.is_non_stop() => {
                motion.has_resumed_warp() || tracer.threads_of(pid).into_iter().any(runs_on)
            }
            None => self.profile.quirks().names_every_thread && tracer.threads_of(pid).into_iter().all(runs_on),
        };
        motion.resume_unlisted(are_others_resumed, &listed);
        paused.into_iter().for_each(|thread| self.report(StopReport::paused(thread)));
    }

    pub(super) fn next_gpu_report(&mut self, pid: i32) -> Option<StopReport> {
        loop {
            if let Some(thread) = self.synthetic.anchor.announce(self.debugger, pid, self.threads.selected()) {
                return Some(StopReport::trap(thread, Reason::SoftwareBreakpoint));
            }
            match self.gpu_motions.entry(pid).or_default().next() {
                Next::Report(stop) => return self.describe_gpu_stop(pid, stop),
                // The GPU stays as it is, but a host thread may be waiting at one of the driver's events.
                Next::Stay => return self.with_gpu(pid, |gpu, _| gpu.acknowledge()).and(None),
                Next::Move => {}
            }
            if let Some(report) = self.refuse_to_run(pid) {
                return Some(report);
            }
            let stop = self.move_gpu(pid)?;
            self.gpu_motions.entry(pid).or_default().hold(stop);
        }
    }

    /// A dump cannot run, and a GPU cannot after a fault. The program then gets its error, or else is ended.
    fn refuse_to_run(&mut self, pid: i32) -> Option<StopReport> {
        match self.debugger.target() {
            Target::Replay => None,
            Target::Dump => {
                self.console.warn("a core dump cannot be run or stepped.");
                Some(StopReport::paused(warp_thread(pid, self.gpu_motions.remove(&pid)?.main_warp()?)))
            }
            Target::Live => {
                let signal = signal_for(self.debugger.cuda(pid)?.gpu().reported_fault()?);
                let Err(error) = self.debugger.pass_fault_on(pid) else {
                    self.gpu_motions.insert(pid, GpuMotion::default());
                    return None;
                };
                self.console.warn(error);
                self.debugger.kill(pid).unwrap_or_else(|error| self.console.warn(error));
                Some(StopReport::Killed { pid, signal })
            }
        }
    }

    fn move_gpu(&mut self, pid: i32) -> Option<Stop> {
        let Move { is_new, mover, all } = self.gpu_motions.get_mut(&pid)?.take_move();
        let lone_mover = mover.as_ref().filter(|_| is_new && !all);
        let lone_step = lone_mover.filter(|(_, goal)| *goal == Some(Goal::Instruction));
        let origin = lone_step.and_then(|&(warp, _)| Some((warp, self.key_registers(warp_thread(pid, warp))?.pc())));
        // Only a command that steps by lines begins with a range. Its end shows in all-stop mode alone.
        let is_line_step = !self.run.is_non_stop() && matches!(mover, Some((_, Some(Goal::Leave(_)))));
        if is_new {
            let (gpu, lone_warp) = (self.debugger.gpu(pid)?, lone_mover.map(|(warp, _)| *warp));
            if let Some(stop) = self.recording.record(gpu, pid, lone_warp, &mut self.connection) {
                return Some(stop);
            }
        }
        let is_backward = self.run.direction() == Direction::Backward;
        let progress = self.with_gpu(pid, |gpu, client| {
            if is_line_step {
                gpu.hint_passing(true);
            }
            gpu.acknowledge()?;
            match is_new {
                true if gpu.is_replaying() => {
                    gpu.travel_in_time(mover, all, is_backward, client).map(Progress::Stopped)
                }
                true => gpu.resume(mover, all, client),
                false if all => Ok(gpu.check(client)?.map_or(Progress::Running, Progress::Stopped)),
                false => Ok(Progress::Gone),
            }
        });
        // The client waits for this one warp, so its step must end even if the driver has failed.
        if let (None, Some((warp, pc))) = (&progress, origin) {
            return Some(self.debugger.gpu(pid)?.end_step_of_exited_warp(warp, pc));
        }
        let motion = self.gpu_motions.get_mut(&pid)?;
        match progress {
            Some(Progress::Stopped(stop)) => return Some(stop),
            Some(Progress::Running) => motion.run_freely(),
            Some(Progress::Gone) | None => motion.abandon_warps(),
        }
        None
    }

    /// Does something that can move warps. Returns `None` if that failed, which ends GPU debugging for the process.
    fn with_gpu<T>(
        &mut self,
        pid: i32,
        work: impl FnOnce(&mut Gpu, &mut dyn Client) -> gpu_target::Result<T>,
    ) -> Option<T> {
        let (cuda, tracer) = self.debugger.cuda_and_tracer(pid)?;
        let (gpu, breakpoints) = cuda.gpu_and_breakpoints();
        let result = work(gpu, &mut Conditions::new(breakpoints, self.profile.gpu_registers(), &mut self.connection));
        cuda.give_up_on_error(result.map_err(Into::into), tracer)
    }

    /// Also leaves the lines that go with the stop on the console. A stop that is in no warp is shown in a host thread.
    pub(super) fn describe_gpu_stop(&mut self, pid: i32, stop: Stop) -> Option<StopReport> {
        let first_host_thread = || self.debugger.tracer().threads_of(pid).first().copied();
        let thread = stop.warp().map(|warp| warp_thread(pid, warp)).or_else(first_host_thread)?;
        let (signal, reason) = self.signal_and_reason(pid, &stop)?;
        let gpu = self.debugger.gpu(pid)?;
        // gdb steps other warps off their breakpoints without the user's seeing it.
        if reason != Reason::Step || gpu.is_focus_in_announced_warp() {
            self.console.write(gpu.announce_focus(false).unwrap_or_default());
        }
        self.follow_up(thread, &stop);
        let tracer = self.debugger.tracer_mut();
        tracer.pause_threads(&[thread.tid]);
        let has_ended = stop.warp().is_none() && (tracer.thread(thread.tid).is_none() || !tracer.is_alive(pid));
        if has_ended {
            return None;
        }
        tracer.set_motion(thread.tid, None, None);
        Some(StopReport::Thread { thread, signal, reason })
    }

    fn signal_and_reason(&mut self, pid: i32, stop: &Stop) -> Option<(i32, Reason)> {
        let (quirks, is_file) = (self.profile.quirks(), self.debugger.target().is_file());
        let (gpu, breakpoints) = self.debugger.cuda_mut(pid)?.gpu_and_breakpoints();
        let mut is_lifted = |warp| {
            let registers = gpu.viewpoint(warp).and_then(|view| gpu.host_registers(view));
            registers.is_ok_and(|registers| breakpoints.in_gpu_code(registers.pc).is_none())
        };
        Some(match *stop {
            Stop::Breakpoint(warp) if quirks.repeats_steps_in_place && is_lifted(warp) => {
                (SIGTRAP, Reason::Exception("breakpoint, in another lane".into()))
            }
            Stop::Stepped(_) => (SIGTRAP, Reason::Step),
            Stop::Breakpoint(_) => (SIGTRAP, Reason::SoftwareBreakpoint),
            Stop::Watched { address, ref note, .. } => {
                gpu.note_watch_reported();
                self.console.write(note);
                address.map_or((quirks.plain_stop_signal, Reason::Signal), |address| (SIGTRAP, watch_reason(address)))
            }
            Stop::Recorded(_) => {
                self.connection.forget_interrupts();
                (quirks.plain_stop_signal, Reason::Signal)
            }
            Stop::EndOfHistory { is_start, .. } => (SIGTRAP, Reason::EndOfHistory { is_start }),
            Stop::Launched(warp) => {
                self.console
                    .write(gpu.launch(warp).map(|launch| format!("[Launch of {launch}]\n")).unwrap_or_default());
                match quirks.skips_unexplained_traps {
                    true => (0, Reason::Signal),
                    false => (SIGTRAP, Reason::Exception("CUDA launch".into())),
                }
            }
            // A file's first stop is not the user's doing.
            Stop::Interrupted(_) if !self.connection.wants_attention() && is_file => (0, Reason::Signal),
            // The client is stopping some thread for reasons of its own.
            Stop::Interrupted(_) if self.connection.is_only_pausing() => (0, Reason::Signal),
            Stop::Interrupted(_) => {
                self.connection.forget_interrupts();
                (SIGINT, Reason::Signal)
            }
            Stop::Fault { kind, ref name, .. } => {
                self.console.write(gpu.explain_fault().unwrap_or_default());
                (signal_for(kind), Reason::Exception(format!("CUDA Exception: {name}")))
            }
        })
    }

    /// Does what some kinds of stop call for besides being reported.
    fn follow_up(&mut self, thread: ThreadId, stop: &Stop) {
        let quirks = self.profile.quirks();
        match (stop, self.debugger.preferences().dump_on_fault) {
            (&Stop::Breakpoint(warp), _) if self.run.direction() == Direction::Forward => {
                let is_plain = self.debugger.gpu(thread.pid).is_some_and(|gpu| {
                    let registers = gpu.viewpoint(warp).and_then(|view| gpu.host_registers(view));
                    registers.is_ok_and(|registers| gpu.is_plain_breakpoint(registers.pc))
                });
                if is_plain {
                    self.console.note_plain_hit(quirks.hides_breakpoint_details);
                }
            }
            (&Stop::Watched { address: Some(address), .. }, _)
                if quirks.ties_watchpoints_to_threads && !self.run.is_non_stop() =>
            {
                self.synthetic.watches.note_stop(thread, address)
            }
            (Stop::Fault { .. }, Some(kind)) if !self.debugger.target().is_file() => {
                match self.write_dump(thread.pid, kind, None) {
                    Ok(line) => self.console.write(line),
                    Err(error) => self.console.warn(error),
                }
            }
            _ => {}
        }
    }

    /// Ctrl-C stops in a warp when a kernel is running. Returns whether one is.
    pub(super) fn interrupt_gpus(&mut self) -> bool {
        let running: Vec<i32> =
            self.gpu_motions.iter().filter(|(_, motion)| motion.is_running()).map(|(&pid, _)| pid).collect();
        let found = running.into_iter().find_map(|pid| {
            self.debugger.wake(pid).map_err(|busy| self.console.warn(busy)).ok()?;
            Some((pid, self.with_gpu(pid, |gpu, _| gpu.interrupt())??))
        });
        found.map(|(pid, stop)| self.gpu_motions.entry(pid).or_default().hold(stop)).is_some()
    }
}
