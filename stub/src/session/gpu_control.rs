//! The GPU's part in run control. The GPU is always all-stop: it runs only when every listed warp is resumed.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Instant;

use gpu_target::{Client, FaultKind, Goal, Gpu, Handle, Progress, Stop, Verdict, Viewpoint};
use nix::libc::{SIGABRT, SIGBUS, SIGILL, SIGINT, SIGSEGV, SIGTRAP};
use protocol_ext::agent::Machine;
use protocol_ext::reply::Reason;
use protocol_ext::request::{Action, Motion, Point};
use protocol_ext::thread_id::ThreadId;

use super::Session;
use super::stops::Report;
use crate::gpu::registers::GpuRegisters;
use crate::gpu::{jit, warp_thread};
use crate::host::arch::FRAME_POINTER;
use crate::transport::Connection;

/// What the client wants of one process's GPU.
#[derive(Debug, Default)]
pub(super) struct GpuMotion {
    /// The listed warps that it has resumed.
    warps: BTreeMap<Handle, Motion>,
    /// Warps that stand still, and that a client in non-stop mode takes for running until it has stopped them: those
    /// that are new to it, and those that halted with another.
    pub presumed_running: BTreeSet<Handle>,
    /// It has resumed every warp, also those that it has not heard of.
    all: bool,
    /// [`Gpu::resume`] has yet to hear of this.
    is_new: bool,
    /// A stop that waits for the client to take in shadows, or to resume its warp.
    pub held: Option<Stop>,
    /// Since when it has run with no need of the driver.
    pub idle_since: Option<Instant>,
}

impl GpuMotion {
    pub fn is_resumed(&self, warp: Handle) -> bool {
        self.all || self.warps.contains_key(&warp)
    }

    pub fn is_active(&self) -> bool {
        !self.warps.is_empty()
    }

    pub fn is_free_running(&self) -> bool {
        self.all && self.held.is_none() && !self.is_step()
    }

    pub fn is_step(&self) -> bool {
        self.warps.values().any(|&motion| motion != Motion::Continue)
    }

    pub fn stop(&mut self) {
        *self = Self { held: self.held.take(), ..Self::default() };
    }

    /// The warp that is to move by itself, and its goal.
    fn mover(&self) -> Option<(Handle, Option<Goal>)> {
        let stepping = self.warps.iter().find_map(|(&warp, motion)| match *motion {
            Motion::Step => Some((warp, Some(Goal::Instruction))),
            Motion::Range { start, end } => Some((warp, Some(Goal::Leave(Vec::from_iter(Some(start..end)))))),
            Motion::Continue | Motion::Stop => None,
        });
        stepping.or(self.warps.keys().next().filter(|_| !self.all).map(|&warp| (warp, None)))
    }
}

fn signal_for(kind: FaultKind) -> i32 {
    match kind {
        FaultKind::BadAddress => SIGSEGV,
        FaultKind::Misaligned => SIGBUS,
        FaultKind::BadInstruction | FaultKind::Trap => SIGILL,
        FaultKind::Assertion => SIGABRT,
    }
}

impl Session<'_> {
    pub(super) fn take_gpu_events(&mut self, pid: i32) {
        if let Some(side) = self.debugger.sides.get_mut(&pid) {
            let taken = side.gpu.take_events().map_err(Into::into);
            side.give_up_on_error(taken, &mut self.debugger.tracer, pid);
        }
    }

    pub(super) fn resume_gpus(&mut self, actions: &[Action]) {
        self.debugger.pids().into_iter().for_each(|pid| self.resume_gpu(pid, actions));
    }

    pub(super) fn resume_gpu(&mut self, pid: i32, actions: &[Action]) {
        let Some(side) = self.debugger.sides.get(&pid) else { return };
        let listed: Vec<Handle> = side.gpu.last_listed().collect();
        let mut motion = self.gpu_motions.remove(&pid).unwrap_or_default();
        let mut paused = Vec::new();
        for &warp in &listed {
            let thread = warp_thread(pid, warp);
            match actions.iter().find(|action| action.threads.contains(thread)).map(|action| action.motion) {
                Some(Motion::Stop) => {
                    let was_running = motion.presumed_running.remove(&warp) | motion.warps.remove(&warp).is_some();
                    paused.extend(was_running.then_some(thread));
                }
                Some(new) if !motion.warps.contains_key(&warp) && !self.is_unheard_of(thread) => {
                    motion.warps.insert(warp, new);
                    motion.is_new = true;
                }
                _ => {}
            }
        }
        // Only gdb in all-stop mode says "and all the others". lldb and non-stop mode name each thread.
        let wildcard = actions
            .iter()
            .find(|action| action.threads.tid.is_none() && action.threads.contains(ThreadId { pid, tid: pid }));
        let mut hosts = self.debugger.tracer.threads().into_iter().filter(|thread| thread.pid == pid);
        let runs_on = |thread| {
            self.is_resumed(thread)
                && !actions.iter().any(|action| action.motion == Motion::Stop && action.threads.contains(thread))
        };
        let are_named = match self.is_non_stop {
            true => motion.is_active() || hosts.any(runs_on),
            false => self.dialect.lldb && hosts.all(runs_on),
        };
        let all = wildcard.map_or(are_named, |action| action.motion != Motion::Stop)
            && listed.iter().all(|warp| motion.warps.contains_key(warp) || motion.presumed_running.contains(warp));
        motion.is_new |= all && !motion.all;
        motion.all = all;
        self.gpu_motions.insert(pid, motion);
        paused.into_iter().for_each(|thread| self.report(Report::paused(thread)));
    }

    pub(super) fn next_gpu_report(&mut self, pid: i32) -> Option<Report> {
        loop {
            if let Some(report) = self.announce_shadow(pid) {
                return Some(report);
            }
            let motion = self.gpu_motions.entry(pid).or_default();
            let may_report =
                motion.held.as_ref().map(|stop| stop.warp().map_or(motion.all, |warp| motion.is_resumed(warp)));
            match may_report {
                Some(true) => return self.release_held_stop(pid),
                None if motion.all || motion.is_active() => {}
                // The GPU stays as it is, but a host thread may be waiting at one of the driver's events.
                _ => return self.with_gpu(pid, |gpu, _| gpu.acknowledge()).and(None),
            }
            if let Some(report) = self.refuse_to_run(pid) {
                return Some(report);
            }
            let stop = self.move_gpu(pid)?;
            self.gpu_motions.entry(pid).or_default().held = Some(stop);
        }
    }

    fn release_held_stop(&mut self, pid: i32) -> Option<Report> {
        let motion = self.gpu_motions.get_mut(&pid)?;
        let stop = motion.held.take()?;
        motion.all = false;
        stop.warp().and_then(|warp| motion.warps.remove(&warp));
        self.describe_gpu_stop(pid, stop)
    }

    /// A dump cannot run, and a program must not after a fault.
    fn refuse_to_run(&mut self, pid: i32) -> Option<Report> {
        if self.debugger.is_replay() {
            return None;
        } else if self.debugger.is_dump() {
            self.console += "warpstub: a core dump cannot be run or stepped.\n";
            let motion = self.gpu_motions.remove(&pid)?;
            return Some(Report::paused(warp_thread(
                pid,
                motion.mover().map(|mover| mover.0).or(motion.warps.into_keys().next())?,
            )));
        }
        let signal = signal_for(self.debugger.sides.get(&pid)?.gpu.reported_fault()?);
        self.console += "warpstub: the program is ended here. If it ran on, the driver would hide the fault from it.\n";
        self.debugger.kill(pid).ok()?;
        Some(Report::Killed { pid, signal })
    }

    fn move_gpu(&mut self, pid: i32) -> Option<Stop> {
        let motion = self.gpu_motions.get_mut(&pid)?;
        let (is_new, mover, all) = (std::mem::take(&mut motion.is_new), motion.mover(), motion.all);
        let lone_step = mover.as_ref().filter(|(_, goal)| is_new && !all && *goal == Some(Goal::Instruction));
        let origin = lone_step.and_then(|&(warp, _)| Some((warp, self.key_registers(warp_thread(pid, warp)).ok()?[2])));
        // Only a command that steps by lines begins with a range. Its end shows in all-stop mode alone.
        let is_passing = !self.is_non_stop && matches!(mover, Some((_, Some(Goal::Leave(_)))));
        if is_new && let Some(stop) = self.record(pid, mover.as_ref().filter(|_| !all).map(|mover| mover.0)) {
            return Some(stop);
        }
        let is_backward = self.is_backward;
        let progress = self.with_gpu(pid, |gpu, client| {
            if is_passing {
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
        if let (None, Some((warp, pc))) = (&progress, origin) {
            return Some(self.debugger.sides.get_mut(&pid)?.gpu.leave_ghost(warp, pc));
        }
        let motion = self.gpu_motions.get_mut(&pid)?;
        match progress {
            Some(Progress::Stopped(stop)) => return Some(stop),
            // Whichever warp was stepping has exited, or goes on with the others.
            Some(Progress::Running) => motion.warps.values_mut().for_each(|motion| *motion = Motion::Continue),
            Some(Progress::Gone) | None => {
                motion.presumed_running.extend(std::mem::take(&mut motion.warps).into_keys())
            }
        }
        None
    }

    /// Does something that can move warps. `None` if that failed, which ends GPU debugging for the process.
    fn with_gpu<T>(
        &mut self,
        pid: i32,
        work: impl FnOnce(&mut Gpu, &mut dyn Client) -> gpu_target::Result<T>,
    ) -> Option<T> {
        let side = self.debugger.sides.get_mut(&pid)?;
        let mut client =
            Conditions { points: &side.points, registers: &self.gpu_registers, connection: &mut self.connection };
        let result = work(&mut side.gpu, &mut client).map_err(Into::into);
        side.give_up_on_error(result, &mut self.debugger.tracer, pid)
    }

    /// Shows a host thread at the JIT anchor, if there is a shadow that the client has not seen.
    fn announce_shadow(&mut self, pid: i32) -> Option<Report> {
        let side = self
            .debugger
            .sides
            .get_mut(&pid)
            .filter(|side| side.jit.has_news(&side.gpu) && self.at_anchor.is_none())?;
        let tracer = &mut self.debugger.tracer;
        // Not one that is being stepped, nor if possible the one that the user is following.
        let candidates = tracer
            .threads()
            .into_iter()
            .filter(|thread| thread.pid == pid && tracer.motion(thread.tid) == Some(Motion::Continue));
        let thread = candidates.min_by_key(|&thread| Some(thread) == self.selected)?;
        tracer.pause_threads(&[thread.tid]);
        if tracer.has_event(thread.tid) || tracer.thread(thread.tid).is_none() {
            return None;
        }
        tracer.set_motion(thread.tid, None, None);
        side.jit.publish_next();
        self.at_anchor = Some((thread, jit::ANCHOR));
        Some(Report::trap(thread, Reason::SoftwareBreakpoint))
    }

    /// Also leaves the lines that go with the stop on the console.
    pub(super) fn describe_gpu_stop(&mut self, pid: i32, stop: Stop) -> Option<Report> {
        let gpu = &mut self.debugger.sides.get_mut(&pid)?.gpu;
        let host = || self.debugger.tracer.threads().into_iter().find(|thread| thread.pid == pid);
        let thread = stop.warp().map(|warp| warp_thread(pid, warp)).or_else(host)?;
        let (signal, reason) = match stop {
            Stop::Stepped(_) => (SIGTRAP, Reason::Step),
            Stop::Breakpoint(_) => (SIGTRAP, Reason::SoftwareBreakpoint),
            Stop::Watched { address, ref note, .. } => {
                self.console += note;
                address.map_or((if self.dialect.lldb { SIGINT } else { 0 }, Reason::Signal), |address| {
                    (SIGTRAP, super::watches::reason(address))
                })
            }
            Stop::Recorded(_) => {
                self.connection.forget_interrupts();
                (if self.dialect.lldb { SIGINT } else { 0 }, Reason::Signal)
            }
            Stop::EndOfHistory { is_start, .. } => (SIGTRAP, Reason::EndOfHistory { is_start }),
            Stop::Launched(warp) => {
                self.console.extend(gpu.launch(warp).map(|launch| format!("[Launch of {launch}]\n")));
                // gdb passes over a trap where it has no breakpoint, and lldb over a stop with no reason.
                if self.dialect.lldb { (SIGTRAP, Reason::Exception("CUDA launch".into())) } else { (0, Reason::Signal) }
            }
            Stop::Interrupted(_)
                if !self.connection.wants_attention() && self.debugger.tracer.process(pid).is_err() =>
            {
                (0, Reason::Signal)
            }
            // The client is stopping some thread for reasons of its own.
            Stop::Interrupted(_) if self.connection.is_only_pausing() => (0, Reason::Signal),
            Stop::Interrupted(_) => {
                self.connection.forget_interrupts();
                (SIGINT, Reason::Signal)
            }
            Stop::Fault { kind, ref name, .. } => {
                self.console.extend(gpu.explain_fault());
                (signal_for(kind), Reason::Exception(format!("CUDA Exception: {name}")))
            }
        };
        // gdb steps other warps off their breakpoints without the user's seeing it.
        if reason != Reason::Step || gpu.is_focus_in_announced_warp() {
            self.console.extend(gpu.announce_focus(false));
        }
        match (stop.clone(), self.debugger.preferences.dump_on_fault) {
            (Stop::Breakpoint(warp), _) if !self.is_backward => self.note_gpu_hit(pid, warp),
            (Stop::Watched { address: Some(address), .. }, _) => self.note_watch_stop(thread, address),
            (Stop::Fault { .. }, Some(kind)) if !self.debugger.is_dump() => {
                let written = self.write_dump(pid, kind, None);
                self.console += &written.unwrap_or_else(|error| format!("warpstub: {error:#}\n"));
            }
            _ => {}
        }
        self.debugger.tracer.pause_threads(&[thread.tid]);
        // A host thread may have ended meanwhile, with its process.
        stop.warp().map(drop).or(self
            .debugger
            .tracer
            .thread(thread.tid)
            .filter(|_| self.debugger.tracer.is_alive(pid))
            .map(drop))?;
        self.debugger.tracer.set_motion(thread.tid, None, None);
        Some(Report::Thread { thread, signal, reason })
    }

    /// Ctrl-C stops in a warp when a kernel is running. Returns whether one is.
    pub(super) fn interrupt_gpus(&mut self) -> bool {
        let running: Vec<i32> = self
            .gpu_motions
            .iter()
            .filter(|(_, motion)| motion.all && motion.held.is_none())
            .map(|(&pid, _)| pid)
            .collect();
        let found = running.into_iter().find_map(|pid| {
            self.debugger.wake(pid).ok()?;
            Some((pid, self.with_gpu(pid, |gpu, _| gpu.interrupt())??))
        });
        found.map(|(pid, stop)| self.gpu_motions.entry(pid).or_default().held = Some(stop)).is_some()
    }
}

struct Conditions<'a> {
    points: &'a HashMap<u64, Point>,
    registers: &'a GpuRegisters,
    connection: &'a mut Connection,
}

impl Client for Conditions<'_> {
    fn test(&mut self, gpu: &mut Gpu, view: Viewpoint, address: u64) -> Verdict {
        let Some(point) = self.points.get(&address) else { return Verdict::NotThisWarp };
        let mut lane = Lane { gpu, view, registers: self.registers, has_shown_itself: false };
        match (point.stops(&mut lane), lane.has_shown_itself) {
            (true, _) => Verdict::Stop,
            (false, true) => Verdict::NotThisLane,
            (false, false) => Verdict::NotThisWarp,
        }
    }

    fn interrupted(&mut self) -> bool {
        self.connection.wants_attention()
    }
}

struct Lane<'a> {
    gpu: &'a mut Gpu,
    view: Viewpoint,
    registers: &'a GpuRegisters,
    /// It has read something that may differ in another lane, or has printed.
    has_shown_itself: bool,
}

impl Machine for Lane<'_> {
    fn register(&mut self, number: usize) -> Option<Vec<u8>> {
        // The frame pointer serves only to find the windows.
        self.has_shown_itself |= number != FRAME_POINTER;
        self.registers.read(self.gpu, self.view, number).ok().filter(|bytes| !bytes.is_empty())
    }

    fn read(&mut self, address: u64, length: usize) -> Option<Vec<u8>> {
        self.has_shown_itself |= !gpu_target::is_same_in_every_lane(address);
        self.gpu.read(address, length, Some(self.view)).ok()
    }

    fn print(&mut self, text: &[u8]) {
        self.has_shown_itself = true;
        crate::log::program_output(text);
    }
}
