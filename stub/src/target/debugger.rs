//! The debugged processes, each with its CUDA side. They outlive any one client.

use std::collections::BTreeMap;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::rc::Rc;

use anyhow::{Context, Result, anyhow, ensure};
use gpu_target::Gpu;
use gpu_target::input_file::InputFile;
use nix::sys::signal::{SigSet, Signal};
use protocol_ext::request::Motion;
use protocol_ext::thread_id::ThreadId;

use super::follower::{Follower, Unwatched};
use crate::config::options::{GpuMode, GpuOptions, Rewrite, Switch};
use crate::config::preferences::{Arming, Preferences};
use crate::cuda::{CheckResults, Coverage, CudaProcess, driver, embedded, triton, warp_thread};
use crate::host::{InternalEvent, Launch, Tracer};
use crate::log;
use crate::os::procfs;
use crate::os::runtime::{Runtime, Watched, is_readable};
use crate::os::signals;
use crate::os::terminal::Terminal;

/// What kind of thing is being debugged.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Target {
    Live,
    Dump,
    Replay,
}

impl Target {
    pub fn is_file(self) -> bool {
        self != Self::Live
    }
}

pub struct Debugger {
    target: Target,
    /// The file of a core dump, which is read as it is needed.
    dump: Option<InputFile>,
    tracer: Tracer,
    cuda: BTreeMap<i32, CudaProcess>,
    launch: Launch,
    preferences: Rc<Preferences>,
    gpu_mode: GpuMode,
    /// Whether processes get a CUDA side. Without one they look exactly as gdbserver shows them.
    has_gpu: bool,
    relays_jits: bool,
    /// Processes that were detached when a client left, with their start times. The next client gets them again.
    left_running: Vec<(i32, u64)>,
    /// What was rewritten in the processes that are gone.
    past_coverage: Coverage,
    past_checks: CheckResults,
    /// The processes that are gone with a GPU fault that was announced and never read.
    unread_faults: Vec<i32>,
    terminal: Terminal,
    /// With no client, a process gets its CUDA side only once it has loaded the driver.
    follower: Option<Follower>,
    stop_requests: Watched,
    runtime: Runtime,
}

/// Refuses a CUDA program whose kernels could not be debugged. `program` is its file, if it is known yet.
pub fn check_driver(mode: GpuMode, program: Option<&Path>) -> Result<()> {
    if mode == GpuMode::Eager || (mode == GpuMode::Auto && program.is_some_and(embedded::has_gpu_code)) {
        driver::probe().map_err(|error| anyhow!("{error}. With --gpu=off only host code is debugged"))?;
    }
    Ok(())
}

impl Debugger {
    /// From now on, a signal that would kill the stub asks it to end, so that it can let go of its processes first.
    pub fn new(launch: Launch, options: GpuOptions) -> Result<Self> {
        Self::with_stop_requests(launch, options, signals::descriptor_for(signals::fatal())?.into())
    }

    /// Input on `stop_requests`, which must not block, asks the stub to end.
    pub(super) fn with_stop_requests(launch: Launch, options: GpuOptions, stop_requests: OwnedFd) -> Result<Self> {
        let GpuOptions { gpu: gpu_mode, faults, rewrite, kernel_breakpoints, kernel_watchpoints, check: checks } =
            options;
        let (is_eager, catches_faults) = (gpu_mode == GpuMode::Eager, faults == Switch::On);
        let can_check = catches_faults && rewrite != Rewrite::Off && gpu_mode != GpuMode::Off;
        ensure!(
            checks.is_none_or(|own| own.skips_loads) || can_check,
            "--check cannot work with --gpu, --faults or --rewrite off"
        );
        ensure!(
            !kernel_watchpoints || can_check,
            "--kernel-watchpoints cannot work with --gpu, --faults or --rewrite off"
        );
        // Blocking SIGTTOU lets the stub print, and take the terminal back, while a program has it.
        SigSet::from(Signal::SIGTTOU).thread_block()?;
        Ok(Self {
            target: Target::Live,
            dump: None,
            tracer: Tracer::new()?,
            cuda: BTreeMap::new(),
            launch,
            preferences: Preferences::new(Arming {
                is_eager,
                catches_faults,
                rewrite,
                kernel_breakpoints,
                kernel_watchpoints,
                checks,
                ..Arming::default()
            })
            .into(),
            gpu_mode,
            has_gpu: is_eager || (gpu_mode == GpuMode::Auto && driver::is_installed()),
            relays_jits: false,
            left_running: Vec::new(),
            past_coverage: Coverage::default(),
            past_checks: CheckResults::default(),
            unread_faults: Vec::new(),
            terminal: Terminal::default(),
            follower: None,
            stop_requests: Watched::new(stop_requests)?,
            runtime: Runtime::get()?,
        })
    }

    pub fn target(&self) -> Target {
        self.target
    }

    pub fn has_gpu(&self) -> bool {
        self.has_gpu
    }

    pub fn tracer(&self) -> &Tracer {
        &self.tracer
    }

    pub fn tracer_mut(&mut self) -> &mut Tracer {
        &mut self.tracer
    }

    pub fn cuda(&self, pid: i32) -> Option<&CudaProcess> {
        self.cuda.get(&pid)
    }

    pub fn cuda_mut(&mut self, pid: i32) -> Option<&mut CudaProcess> {
        self.cuda.get_mut(&pid)
    }

    pub fn cuda_and_tracer(&mut self, pid: i32) -> Option<(&mut CudaProcess, &mut Tracer)> {
        Some((self.cuda.get_mut(&pid)?, &mut self.tracer))
    }

    pub fn cuda_processes(&self) -> impl Iterator<Item = &CudaProcess> {
        self.cuda.values()
    }

    pub fn for_each_cuda(&mut self, mut act: impl FnMut(&mut CudaProcess, &mut Tracer)) {
        self.cuda.values_mut().for_each(|cuda| act(cuda, &mut self.tracer));
    }

    /// A process's GPU as it is. A dormant one shows nothing until [`Debugger::wake`].
    pub fn gpu(&mut self, pid: i32) -> Option<&mut Gpu> {
        self.cuda_mut(pid).map(CudaProcess::gpu_mut)
    }

    /// How the next program is started.
    pub fn launch_mut(&mut self) -> &mut Launch {
        &mut self.launch
    }

    pub fn preferences(&self) -> &Preferences {
        &self.preferences
    }

    /// This is readable while the stub is being asked to end.
    pub fn stop_requests(&self) -> &Watched {
        &self.stop_requests
    }

    pub fn is_asked_to_stop(&self) -> bool {
        is_readable(self.stop_requests.source().as_fd())
    }

    pub fn forget_stop_requests(&self) {
        while nix::unistd::read(self.stop_requests.source(), &mut [0; 1024]).is_ok_and(|count| count > 0) {}
    }

    pub(super) fn runtime(&self) -> Runtime {
        self.runtime
    }

    pub fn pids(&self) -> Vec<i32> {
        if self.target.is_file() { self.cuda.keys().copied().collect() } else { self.tracer.pids() }
    }

    /// Whether a client that connected now would find anything to debug.
    pub fn has_target(&self) -> bool {
        !self.pids().is_empty() || !self.left_running.is_empty()
    }

    /// The host threads, and then the listed warps.
    pub fn threads(&mut self) -> Vec<ThreadId> {
        let mut threads = self.tracer.threads();
        for (&pid, cuda) in &mut self.cuda {
            threads.extend(cuda.gpu_mut().listed().into_iter().map(|warp| warp_thread(pid, warp)));
        }
        threads
    }

    /// Makes a dump or a recording the target.
    pub fn open_file(&mut self, mut cuda: CudaProcess, file: InputFile) {
        if let Some(text) = cuda.gpu_mut().explain_fault() {
            log::status(text.trim_end());
        }
        cuda.gpu_mut().describe_excerpt().into_iter().for_each(log::problem);
        self.target = if cuda.gpu_mut().is_replaying() { Target::Replay } else { Target::Dump };
        self.dump = (self.target == Target::Dump).then_some(file);
        self.cuda.insert(cuda.pid(), cuda);
        self.has_gpu = true;
    }

    /// Fails once the core dump can no longer be read safely.
    pub fn ensure_dump_is_unchanged(&self) -> Result<()> {
        Ok(self.dump.as_ref().map_or(Ok(()), InputFile::ensure_unchanged)?)
    }

    /// Returns the process's id, and a warning for the user if its kernels will be out of reach.
    pub fn start_program(&mut self) -> Result<(i32, Option<String>)> {
        self.ensure_live()?;
        let switched = triton::with_variables(&self.launch, &self.preferences.breakpoint_places);
        let pid = self.tracer.launch(switched.as_ref().unwrap_or(&self.launch))?;
        log::status(format_args!("Process {} created; pid = {pid}", self.launch.command[0].display()));
        if !self.launch.has_no_input && !self.launch.is_as_if_alone {
            self.terminal.give_to(pid);
        }
        self.add_cuda(pid);
        let program = procfs::executable(pid).ok().filter(|_| !self.has_gpu);
        let problem = check_driver(self.gpu_mode, program.as_deref()).err().map(|error| error.to_string());
        let notes = problem.into_iter().chain(switched.map(|_| triton::NOTICE.into()));
        Ok((pid, notes.map(|note| format!("warpstub: {note}\n")).reduce(|all, note| all + &note)))
    }

    /// Starts the program running for no client. It and its descendants are traced only where there is a driver.
    pub(super) fn start_followed_program(&mut self) -> Result<i32> {
        self.tracer.be_transparent();
        if !self.has_gpu {
            return self.launch.start_untraced();
        }
        self.tracer.follow_descendants();
        let pid = self.tracer.launch(&self.launch)?;
        self.tracer.set_motion(pid, Some(Motion::Continue), None);
        self.follower.insert(Follower::default()).on_exec(&mut self.tracer, pid)?;
        Ok(pid)
    }

    pub(super) fn note_unwatched(&mut self, pid: i32, reason: Unwatched) {
        self.follower.iter_mut().for_each(|follower| follower.note_unwatched(pid, reason));
    }

    /// A line for each program in which a fault would have gone unseen.
    pub fn unwatched_programs(&self) -> Vec<String> {
        self.follower.iter().flat_map(Follower::unwatched).map(|(name, reason)| format!("{name}: {reason}")).collect()
    }

    pub fn attach(&mut self, pid: i32) -> Result<()> {
        self.ensure_live()?;
        self.tracer.attach(pid)?;
        log::status(format_args!("Attached; pid = {pid}"));
        self.add_cuda(pid);
        self.tracer.lift_idle_hooks();
        Ok(())
    }

    fn ensure_live(&self) -> Result<()> {
        ensure!(
            !self.target.is_file(),
            "this warpstub serves a core dump or a recording; start another to run a program"
        );
        Ok(())
    }

    fn add_cuda(&mut self, pid: i32) {
        if self.has_gpu {
            self.cuda.insert(pid, CudaProcess::for_process(&mut self.tracer, pid, self.preferences.clone()));
            self.relay_jits(self.relays_jits);
        }
    }

    /// Says whether the client needs the programs' own just-in-time code passed on to it.
    pub fn relay_jits(&mut self, is_needed: bool) {
        self.relays_jits = is_needed;
        if is_needed {
            self.for_each_cuda(CudaProcess::relay_own_jits);
        }
    }

    /// Changes the preferences of every process.
    pub fn prefer(&mut self, change: impl FnOnce(&mut Preferences)) {
        change(Rc::make_mut(&mut self.preferences));
        let preferences = self.preferences.clone();
        self.for_each_cuda(|cuda, tracer| cuda.prefer(preferences.clone(), tracer));
    }

    /// Arms the process's driver, if that is dormant.
    pub fn wake(&mut self, pid: i32) -> Result<()> {
        self.cuda_and_tracer(pid).map_or(Ok(()), |(cuda, tracer)| cuda.wake(tracer))
    }

    /// The lines that the CUDA sides have for the user.
    pub fn take_messages(&mut self) -> String {
        self.cuda.values_mut().map(CudaProcess::take_messages).collect()
    }

    /// Which kernels of all the processes so far cannot lose a fault.
    pub fn coverage(&self) -> Coverage {
        let mut all = self.past_coverage.clone();
        self.cuda.values().for_each(|cuda| all.merge(cuda.coverage()));
        all
    }

    /// What the checks have found in all the processes so far.
    pub fn check_results(&self) -> CheckResults {
        let mut all = self.past_checks.clone();
        self.cuda.values().for_each(|cuda| all.merge(cuda.check_results()));
        all
    }

    pub fn unread_faults(&self) -> &[i32] {
        &self.unread_faults
    }

    fn remove_cuda(&mut self, pid: i32) {
        if let Some(mut cuda) = self.cuda.remove(&pid) {
            cuda.disconnect();
            if cuda.has_unread_fault() {
                log::problem(format_args!(
                    "process {pid} had a GPU fault that could not be read. The driver can fail to hold one while \
                     several debugged processes share a GPU; run the program again with the GPU to itself"
                ));
                self.unread_faults.push(pid);
            }
            self.past_coverage.merge(cuda.coverage());
            self.past_checks.merge(cuda.check_results());
        }
    }

    fn forget_process(&mut self, pid: i32) {
        self.remove_cuda(pid);
        self.terminal.take_from(pid);
        self.follower.iter_mut().for_each(|follower| follower.forget(pid));
    }

    /// Acts on what the tracer has found. Until then the tracer keeps the threads concerned stopped.
    pub fn handle_internal_events(&mut self) {
        for event in self.tracer.take_internal_events() {
            match event {
                InternalEvent::Hook { thread, address } => self.on_hook(thread, address),
                InternalEvent::Forked { parent, child } => match (&mut self.follower, self.cuda.get(&parent)) {
                    (Some(follower), cuda) => {
                        follower.on_fork(parent, child, cuda.is_some_and(|cuda| !cuda.waits_for_cuda()))
                    }
                    (None, cuda) => self.cuda.extend(cuda.map(|cuda| (child, cuda.for_child(child)))),
                },
                InternalEvent::Executed(pid) => {
                    self.remove_cuda(pid);
                    match &mut self.follower {
                        // This fails only for a process that has been killed.
                        Some(follower) => drop(follower.on_exec(&mut self.tracer, pid)),
                        None => self.add_cuda(pid),
                    }
                    self.tracer.release(pid);
                }
                InternalEvent::Ended(pid) => self.forget_process(pid),
            }
        }
    }

    fn on_hook(&mut self, thread: ThreadId, address: u64) {
        if let Some(follower) = self.follower.as_mut().filter(|_| !self.cuda.contains_key(&thread.pid))
            && follower.on_hook(&mut self.tracer, thread, address).unwrap_or(false)
        {
            self.tracer.pause(Some(thread.pid));
            self.add_cuda(thread.pid);
        }
        if let Some((cuda, tracer)) = self.cuda_and_tracer(thread.pid) {
            cuda.on_hook(tracer, thread, address);
            if cuda.holds(thread.tid) {
                return;
            }
        }
        self.tracer.release(thread.tid);
    }

    pub fn detach(&mut self, pid: i32) -> Result<()> {
        if self.target.is_file() {
            return Ok(());
        }
        if let Some((cuda, tracer)) = self.cuda_and_tracer(pid) {
            cuda.stop_rewriting(tracer).unwrap_or_else(log::problem);
            cuda.wake_for_leaving(tracer).unwrap_or_else(log::problem);
        }
        if let Some((cuda, tracer)) = self.cuda_and_tracer(pid).filter(|(cuda, _)| cuda.is_armed()) {
            tracer.pause(Some(pid));
            tracer.remove_client_points(pid);
            cuda.gpu_mut().halt_for_leaving().unwrap_or_else(log::problem);
            if cuda.gpu().fatal_fault().is_some() {
                if let Err(error) = self.pass_fault_on(pid) {
                    log::problem(error);
                    return self.kill(pid);
                }
            } else if let Err(error) = cuda.detach(tracer) {
                log::problem(error.context(format!("the GPU of process {pid} may not have been released")));
            }
        }
        log::status(format_args!("Detaching from process {pid}"));
        self.tracer.detach(pid).with_context(|| format!("cannot detach from process {pid}"))?;
        self.forget_process(pid);
        Ok(())
    }

    /// Lets a process get the error of its GPU fault when it runs on. After a failure the caller must kill it.
    pub fn pass_fault_on(&mut self, pid: i32) -> Result<()> {
        let (cuda, tracer) = self.cuda_and_tracer(pid).context("the process has ended")?;
        cuda.pass_fault_on(tracer).with_context(|| {
            format!("process {pid} is ended here, because it cannot be given its GPU error and would see success")
        })
    }

    pub fn kill(&mut self, pid: i32) -> Result<()> {
        if !self.target.is_file() {
            self.tracer.kill(pid).with_context(|| format!("cannot kill process {pid}"))?;
            self.handle_internal_events();
        }
        Ok(())
    }

    /// Does something to each process that is still there when its turn comes, and reports the failures.
    pub fn for_each_process(&mut self, act: impl Fn(&mut Self, i32) -> Result<()>) {
        for pid in self.tracer.pids() {
            if self.tracer.is_tracing(pid) {
                act(self, pid).unwrap_or_else(log::problem);
            }
        }
    }

    pub fn attached_pids(&self) -> Vec<i32> {
        self.tracer.pids().into_iter().filter(|&pid| self.tracer.was_attached(pid).unwrap_or(false)).collect()
    }

    /// When a client leaves, programs that the stub started wait for the next one. The others run on.
    pub fn forget_client(&mut self) {
        self.tracer.stop_all();
        self.handle_internal_events();
        self.tracer.interests().forget_client();
        self.tracer.pids().into_iter().for_each(|pid| self.tracer.remove_client_points(pid));
        self.cuda.values_mut().for_each(CudaProcess::forget_client);
        self.prefer(|preferences| *preferences = Preferences::new(preferences.arming));
        for pid in self.attached_pids() {
            self.left_running.extend(procfs::start_time(pid).map(|started| (pid, started)));
            self.detach(pid).unwrap_or_else(log::problem);
        }
    }

    /// Attaches again, for a new client, to the processes that ran on when the last one left.
    pub fn reattach(&mut self) {
        for (pid, started) in std::mem::take(&mut self.left_running) {
            // The id may belong to another process by now.
            if procfs::start_time(pid) == Some(started) {
                self.attach(pid).unwrap_or_else(log::problem);
            }
        }
    }
}

/// However the stub ends, even by a panic, attached programs run on and the others end with it.
impl Drop for Debugger {
    fn drop(&mut self) {
        self.forget_client();
        let pids: Vec<String> = self.tracer.pids().iter().map(i32::to_string).collect();
        if !pids.is_empty() {
            log::status(format_args!("Killing process(es): {}", pids.join(" ")));
        }
        self.for_each_process(Self::kill);
    }
}
