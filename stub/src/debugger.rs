//! The debugged processes with their GPU sides. They outlive any one client.

use std::collections::BTreeMap;
use std::io::IsTerminal;
use std::os::fd::BorrowedFd;
use std::path::Path;
use std::rc::Rc;

use anyhow::{Context, Result, bail};
use nix::sys::signal::{Signal, killpg};
use nix::sys::signalfd::SignalFd;
use nix::unistd::{Pid, getpgrp, tcgetpgrp, tcsetpgrp};
use protocol_ext::thread_id::ThreadId;

use crate::cli::{GpuMode, GpuOptions, Switch};
use crate::gpu::{self, GpuSide, driver};
use crate::host::procfs::{self, Stat};
use crate::host::{self, Launch, Milestone, Tracer, Unattended, signals};
use crate::log;
use crate::preferences::{Arming, Preferences};

/// A core dump appears as the stub's own process. lldb needs some program, and looks for one by process id.
pub fn dump_pid() -> i32 {
    std::process::id() as i32
}

pub struct Debugger {
    pub tracer: Tracer,
    pub sides: BTreeMap<i32, GpuSide>,
    pub launch: Launch,
    pub preferences: Rc<Preferences>,
    /// Whether processes get a GPU side. Without one they look exactly as gdbserver shows them.
    pub has_gpu: bool,
    gpu_mode: GpuMode,
    relays_jits: bool,
    /// Processes that were let go when a client left, with their start times, for the next client to have again.
    parked: Vec<(i32, u64)>,
    /// The program that has been given the terminal.
    foreground: Option<i32>,
    pub stop_signals: SignalFd,
}

/// Refuses a CUDA program whose kernels could not be debugged. `program` is its file, if it is known yet.
pub fn check_driver(mode: GpuMode, program: Option<&Path>) -> Result<()> {
    if mode == GpuMode::Eager || (mode == GpuMode::Auto && program.is_some_and(gpu::embeds_gpu_code)) {
        driver::probe().map_err(|error| anyhow::anyhow!("{error}. With --gpu=off only host code is debugged"))?;
    }
    Ok(())
}

impl Debugger {
    pub fn new(launch: Launch, GpuOptions { gpu: gpu_mode, faults }: GpuOptions) -> Result<Self> {
        let (is_eager, catches_faults) = (gpu_mode == GpuMode::Eager, faults == Switch::On);
        // Blocking SIGTTOU lets the stub print, and take the terminal back, while a program has it.
        signals::divert(&[Signal::SIGTTOU])?;
        Ok(Self {
            tracer: Tracer::new()?,
            sides: BTreeMap::new(),
            launch,
            preferences: Preferences::new(Arming { is_eager, catches_faults, ..Arming::default() }).into(),
            has_gpu: gpu_mode == GpuMode::Eager || (gpu_mode == GpuMode::Auto && driver::is_installed()),
            gpu_mode,
            relays_jits: false,
            parked: Vec::new(),
            foreground: None,
            stop_signals: signals::divert(&[Signal::SIGTERM, Signal::SIGHUP, Signal::SIGINT])?,
        })
    }

    /// Readable when the stub has been told to end.
    pub fn stop_doorbell(&self) -> BorrowedFd<'_> {
        std::os::fd::AsFd::as_fd(&self.stop_signals)
    }

    pub fn pids(&self) -> Vec<i32> {
        if self.is_dump() { vec![dump_pid()] } else { self.tracer.pids() }
    }

    pub fn is_dump(&self) -> bool {
        self.sides.contains_key(&dump_pid())
    }

    pub fn is_replay(&mut self) -> bool {
        self.sides.get_mut(&dump_pid()).is_some_and(|side| side.gpu.is_replaying())
    }

    /// Passes on to a program's group the signals that would have ended the stub.
    pub fn forward_signals(&self, pid: i32) {
        while let Ok(Some(received)) = self.stop_signals.read_signal() {
            let _ = Signal::try_from(received.ssi_signo as i32).and_then(|signal| killpg(Pid::from_raw(pid), signal));
        }
    }

    /// So that Ctrl-C comes to the stub.
    pub fn reclaim_terminal(&self) {
        self.foreground.map(|_| tcsetpgrp(std::io::stdin(), getpgrp()));
    }

    pub fn lend_terminal(&self) {
        self.foreground.map(|pid| tcsetpgrp(std::io::stdin(), Pid::from_raw(pid)));
    }

    /// Whether a client that connected now would find anything to debug.
    pub fn has_target(&self) -> bool {
        !self.pids().is_empty() || !self.parked.is_empty()
    }

    /// Host threads, then warps.
    pub fn threads(&mut self) -> Vec<ThreadId> {
        let mut threads = self.tracer.threads();
        for (&pid, side) in &mut self.sides {
            threads.extend(side.gpu.listed().into_iter().map(|warp| gpu::warp_thread(pid, warp)));
        }
        threads
    }

    pub fn add_dump(&mut self, (mut side, stop): (GpuSide, gpu_target::Stop)) {
        side.gpu.explain_fault().inspect(|text| log::status(text.trim_end()));
        side.first_stop = Some(stop);
        self.sides.insert(dump_pid(), side);
        self.has_gpu = true;
    }

    /// Also returns a warning for the user, if the program's kernels will be out of reach.
    pub fn start_program(&mut self) -> Result<(i32, Option<String>)> {
        self.refuse_in_dump()?;
        let pid = self.tracer.launch(&self.launch)?;
        log::status(format_args!("Process {} created; pid = {pid}", self.launch.command[0].display()));
        let terminal = std::io::stdin();
        if !self.launch.avoids_stdio && terminal.is_terminal() && tcgetpgrp(&terminal) == Ok(getpgrp()) {
            self.foreground = tcsetpgrp(terminal, Pid::from_raw(pid)).ok().map(|()| pid);
        }
        self.add_side(pid);
        let program = host::procfs::executable(pid).ok().filter(|_| !self.has_gpu);
        Ok((pid, check_driver(self.gpu_mode, program.as_deref()).err().map(|error| format!("warpstub: {error}\n"))))
    }

    pub fn attach(&mut self, pid: i32) -> Result<()> {
        self.refuse_in_dump()?;
        self.tracer.attach(pid)?;
        log::status(format_args!("Attached; pid = {pid}"));
        self.add_side(pid);
        Ok(())
    }

    fn refuse_in_dump(&self) -> Result<()> {
        if self.is_dump() {
            bail!("this warpstub serves a core dump or a recording; start another to run a program");
        }
        Ok(())
    }

    fn add_side(&mut self, pid: i32) {
        if self.has_gpu {
            self.sides.insert(pid, GpuSide::for_process(&mut self.tracer, pid, self.preferences.clone()));
            self.relay_jits(self.relays_jits);
        }
    }

    /// Says whether the client needs the programs' own just-in-time code passed on to it.
    pub fn relay_jits(&mut self, is_needed: bool) {
        self.relays_jits = is_needed;
        self.sides.iter_mut().filter(|_| is_needed).for_each(|(&pid, side)| side.relay_own_jits(&mut self.tracer, pid));
    }

    pub fn prefer(&mut self, change: impl FnOnce(&mut Preferences)) {
        change(Rc::make_mut(&mut self.preferences));
        self.sides.iter_mut().for_each(|(&pid, side)| side.prefer(self.preferences.clone(), &mut self.tracer, pid));
    }

    /// Attaches to the process's GPU, if that is dormant.
    pub fn wake(&mut self, pid: i32) -> Result<()> {
        self.sides.get_mut(&pid).map_or(Ok(()), |side| side.wake(&mut self.tracer, pid))
    }

    fn drop_side(&mut self, pid: i32) {
        if let Some(mut side) = self.sides.remove(&pid) {
            side.disconnect();
        }
    }

    fn let_go(&mut self, pid: i32) {
        self.drop_side(pid);
        if self.foreground.take_if(|&mut owner| owner == pid).is_some() {
            let _ = tcsetpgrp(std::io::stdin(), getpgrp());
        }
    }

    /// Acts on what the tracer has found. Until then it keeps the threads concerned stopped.
    pub fn follow_milestones(&mut self) {
        for milestone in self.tracer.take_milestones() {
            match milestone {
                Milestone::Hook { thread, address } => {
                    if let Some(side) = self.sides.get_mut(&thread.pid) {
                        side.on_hook(&mut self.tracer, thread, address);
                    }
                }
                Milestone::Forked { parent, child } => {
                    self.sides.extend(self.sides.get(&parent).map(|side| (child, side.for_child())));
                }
                Milestone::Executed(pid) => {
                    self.drop_side(pid);
                    self.add_side(pid);
                }
                Milestone::Ended(pid) => self.let_go(pid),
            }
        }
    }

    pub fn detach(&mut self, pid: i32) -> Result<()> {
        if pid == dump_pid() {
            return Ok(());
        }
        if self.sides.get(&pid).is_some_and(GpuSide::has_fault_waiting) {
            let _ = self.wake(pid).map_err(log::problem);
        }
        if let Some(side) = self.sides.get_mut(&pid).filter(|side| side.is_armed()) {
            self.tracer.pause(Some(pid));
            self.tracer.remove_client_points(pid);
            if side.gpu.halt().is_ok() && side.gpu.fatal_fault().is_some() {
                log::problem(format_args!(
                    "killing process {pid}: its kernel has faulted, and a detach would hide that from it"
                ));
                return self.kill(pid);
            }
            if let Err(error) = side.detach(&Unattended::everything(&mut self.tracer, pid), &mut self.tracer, pid) {
                log::problem(error.context(format!("the GPU of process {pid} may not have been released")));
            }
        }
        log::status(format_args!("Detaching from process {pid}"));
        self.tracer.detach(pid).with_context(|| format!("cannot detach from process {pid}"))?;
        self.let_go(pid);
        Ok(())
    }

    pub fn kill(&mut self, pid: i32) -> Result<()> {
        if pid != dump_pid() {
            self.tracer.kill(pid).with_context(|| format!("cannot kill process {pid}"))?;
            self.follow_milestones();
        }
        Ok(())
    }

    pub fn attached_pids(&mut self) -> Vec<i32> {
        let pids = self.tracer.pids().into_iter();
        pids.filter(|&pid| self.tracer.process(pid).is_ok_and(|process| process.was_attached)).collect()
    }

    /// When a client leaves, programs that the stub started wait for the next one. The others have work of their own.
    pub fn forget_client(&mut self) {
        self.tracer.stop_all();
        self.follow_milestones();
        self.tracer.interests.forget_client();
        self.tracer.pids().into_iter().for_each(|pid| self.tracer.remove_client_points(pid));
        self.sides.values_mut().for_each(GpuSide::forget_client);
        self.prefer(|preferences| *preferences = Preferences::new(preferences.arming));
        for pid in self.attached_pids() {
            self.parked.extend(procfs::stat(pid, Stat::StartTime).map(|started| (pid, started)));
            let _ = self.detach(pid).map_err(log::problem);
        }
    }

    pub fn welcome_client(&mut self) {
        for (pid, started) in std::mem::take(&mut self.parked) {
            // The id may belong to another process by now.
            if procfs::stat(pid, Stat::StartTime) == Some(started) {
                let _ = self.attach(pid).map_err(log::problem);
            }
        }
    }
}

/// However the stub ends, even by a panic, attached programs run on and the others end with it.
impl Drop for Debugger {
    fn drop(&mut self) {
        self.forget_client();
        let pids = self.tracer.pids();
        if !pids.is_empty() {
            log::status(format_args!(
                "Killing process(es): {}",
                pids.iter().map(i32::to_string).collect::<Vec<_>>().join(" ")
            ));
        }
        pids.into_iter().for_each(|pid| drop(self.kill(pid)));
    }
}
