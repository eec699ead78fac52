//! The CUDA side of one process, or of a dump or a recording.

mod dormancy;

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::rc::Rc;
use std::task::{Context, Poll};
use std::time::Duration;

use anyhow::{Context as _, Result, bail};
use cuda_code::rewrite::Checks;
use gpu_target::device::dump::Dump;
use gpu_target::device::live::LiveDriver;
use gpu_target::input_file::InputFile;
use gpu_target::recording::Replay;
use gpu_target::recording::format::holds_recording;
use gpu_target::{Gpu, Stop};
use nix::libc::AT_BASE;
use protocol_ext::request::Point;
use protocol_ext::thread_id::ThreadId;

use super::breakpoints::ClientBreakpoints;
use super::checking::{CheckResults, Checker};
use super::coverage::Coverage;
use super::embedded;
use super::launch_ring::LaunchRing;
use super::launch_stubs::{LaunchStub, LaunchStubs};
use super::link::{DriverLink, GpuBreakpoints};
use super::publisher::Publisher;
use super::rewriting::LoadRewriter;
use super::strings::Heaps;
use crate::config::preferences::Preferences;
use crate::host::{Tracer, libraries};
use crate::os::procfs;
use crate::python;

pub struct CudaProcess {
    pid: i32,
    gpu: Gpu,
    link: DriverLink,
    publisher: Publisher,
    breakpoints: ClientBreakpoints,
    launch_stubs: LaunchStubs,
    rewriter: LoadRewriter,
    /// Why the checks that the user has asked for could not be started.
    check_failure: Option<String>,
    /// The ring of launches, or why it could not be started.
    launch_ring: Option<Result<LaunchRing>>,
    /// Where the dynamic linker announces that it has loaded a library.
    loader_hook: Option<u64>,
    /// What the GPU was doing at an attach, or is doing in a file.
    first_stop: Option<Stop>,
}

fn find_loader_hook(pid: i32) -> Option<u64> {
    let base = procfs::auxiliary_value(pid, AT_BASE)?;
    let loader = procfs::mappings(pid).ok()?.into_iter().find(|mapping| mapping.range.start == base)?;
    libraries::symbols(pid, &loader, ["_dl_debug_state"])[0]
}

impl CudaProcess {
    fn new(pid: i32, link: DriverLink, publisher: Publisher) -> Self {
        let (gpu, breakpoints, launch_stubs, rewriter, check_failure, loader_hook, first_stop) = Default::default();
        let launch_ring = None;
        Self {
            pid,
            gpu,
            link,
            publisher,
            breakpoints,
            launch_stubs,
            rewriter,
            check_failure,
            launch_ring,
            loader_hook,
            first_stop,
        }
    }

    /// For a process that has just started, executed a new program, or been attached to. It must be stopped.
    pub fn for_process(tracer: &mut Tracer, pid: i32, preferences: Rc<Preferences>) -> Self {
        let mut cuda = Self::new(pid, DriverLink::new(pid), Publisher::for_process(tracer, pid));
        cuda.prefer(preferences, tracer);
        // With the program's own debug cubins known from the start, a line in a kernel is never taken for the
        // nearest line of host code.
        for error in embedded::expect_modules(&mut cuda.gpu, format!("/proc/{pid}/exe").as_ref()) {
            cuda.link.say(format_args!("a cubin in the program cannot be read, so its lines are unknown: {error}"));
        }
        cuda.gpu.look_for_sources_in(Heaps { pid });
        cuda.loader_hook = find_loader_hook(pid);
        cuda.first_stop = cuda.link.join(&mut cuda.gpu, tracer);
        cuda.update_loader_hook(tracer);
        cuda.publisher.publish_all(&cuda.gpu);
        cuda
    }

    /// For a core dump or a recording. A client needs some process id, so the file goes by the stub's own.
    pub fn for_file(file: &InputFile) -> Result<Self> {
        let pid = std::process::id() as i32;
        let mut cuda = Self::new(pid, DriverLink::for_file(pid), Publisher::for_file()?);
        if holds_recording(file) {
            cuda.gpu.connect(Replay::of_file(file)?)
        } else {
            cuda.gpu.connect(Dump::of_file(file)?)
        }
        cuda.gpu.take_events()?;
        Ok(cuda)
    }

    /// As [`CudaProcess::for_file`], with a warp in focus and everything published, as a client needs it.
    pub fn for_client_of_file(file: &InputFile) -> Result<Self> {
        let mut cuda = Self::for_file(file)?;
        cuda.first_stop = match cuda.gpu.interrupt()? {
            Some(Stop::Fault { warp: None, kind, name }) => {
                Some(Stop::Fault { warp: cuda.gpu.list_exited_culprit(), kind, name })
            }
            Some(stop) => Some(stop),
            None => {
                bail!(
                    "{}: no warp was running when the dump was taken, so there is nothing to show",
                    file.path().display()
                )
            }
        };
        cuda.publisher.publish_all(&cuda.gpu);
        Ok(cuda)
    }

    /// A forked child has its parent's code and breakpoints, and none of its GPU state.
    pub fn for_child(&self, pid: i32) -> Self {
        let mut gpu = self.gpu.disconnected();
        gpu.look_for_sources_in(Heaps { pid });
        Self {
            gpu,
            breakpoints: self.breakpoints.clone(),
            loader_hook: self.loader_hook,
            ..Self::new(pid, self.link.for_child(pid), self.publisher.clone())
        }
    }

    pub fn pid(&self) -> i32 {
        self.pid
    }

    pub fn gpu(&self) -> &Gpu {
        &self.gpu
    }

    pub fn gpu_mut(&mut self) -> &mut Gpu {
        &mut self.gpu
    }

    pub fn publisher(&self) -> &Publisher {
        &self.publisher
    }

    pub fn publisher_mut(&mut self) -> &mut Publisher {
        &mut self.publisher
    }

    pub fn breakpoints_mut(&mut self) -> &mut ClientBreakpoints {
        &mut self.breakpoints
    }

    /// The GPU, with the breakpoints whose conditions it has to ask about while it runs.
    pub fn gpu_and_breakpoints(&mut self) -> (&mut Gpu, &ClientBreakpoints) {
        (&mut self.gpu, &self.breakpoints)
    }

    /// A file shows the same stop to every client. A process shows it to the first only.
    pub fn take_first_stop(&mut self) -> Option<Stop> {
        if self.link.is_for_file() { self.first_stop.clone() } else { self.first_stop.take() }
    }

    pub fn insert_breakpoint(&mut self, point: Point) {
        if point.conditions.is_empty() {
            self.gpu.insert_breakpoint(point.address, false);
        } else {
            let fingerprint = BuildHasherDefault::<DefaultHasher>::default().hash_one(&point.conditions);
            self.gpu.insert_conditional_breakpoint(point.address, fingerprint);
        }
        self.breakpoints.insert(point);
    }

    /// Watches for a change to GPU memory. Returns what that will cost, for the user.
    pub fn insert_watchpoint(&mut self, point: &Point, tracer: &mut Tracer) -> Result<&'static str> {
        self.set_switches(tracer);
        let cost = self.gpu.insert_watchpoint(point.address, point.length)?;
        self.set_switches(tracer);
        Ok(cost)
    }

    /// Returns whether the breakpoint was one of those in GPU code, or an ignored one.
    pub fn remove_breakpoint(&mut self, address: u64) -> bool {
        if self.breakpoints.remove(address) {
            self.gpu.remove_breakpoint(address);
            return true;
        }
        self.breakpoints.stop_ignoring(address)
    }

    /// The launch stub at a host address. Its kernel gets a shadow, since a breakpoint there is meant for the kernel.
    pub fn launch_stub_at(&mut self, tracer: &Tracer, address: u64) -> Option<LaunchStub> {
        let stub = self.launch_stubs.find(tracer.live_tid(self.pid), address)?;
        self.gpu.expect_kernel(&stub.kernel);
        Some(stub)
    }

    /// Whether the client would take in a new shadow if a thread stopped at the anchor.
    pub fn has_unpublished(&self) -> bool {
        self.publisher.has_unpublished(&self.gpu)
    }

    /// Makes one change to the list of shadows, which the client reads at its next stop at the anchor.
    pub fn publish_next(&mut self) {
        self.publisher.publish_next(&mut self.gpu);
    }

    /// Passes the program's own just-in-time code on to the client from now on.
    pub fn relay_own_jits(&mut self, tracer: &mut Tracer) {
        self.publisher.relay_own_jits(tracer, self.pid);
        self.update_loader_hook(tracer);
    }

    fn update_loader_hook(&mut self, tracer: &mut Tracer) {
        let is_needed = self.link.waits_for_cuda() || self.publisher.relays_own_jits();
        if let Some(address) = self.loader_hook
            && let Err(error) = tracer.set_hook(self.pid, address, is_needed)
        {
            self.loader_hook = None;
            self.link.say(format_args!("the dynamic linker cannot be watched, so CUDA may go unnoticed: {error}"));
        }
    }

    /// A thread has stopped at one of the stub's own breakpoints.
    pub fn on_hook(&mut self, tracer: &mut Tracer, thread: ThreadId, address: u64) {
        if Some(address) == self.loader_hook {
            self.publisher.on_library_load(tracer, self.pid);
            return self.link.on_library_load(tracer);
        }
        self.publisher.on_hook(tracer, self.pid, address);
        self.prepare_search(tracer, thread.tid);
        let was_in_kernels =
            self.gpu_breakpoints() == GpuBreakpoints::AllInKernels || self.gpu.range_watched_in_kernels().is_some();
        self.rewriter.on_hook(&mut self.gpu, tracer, thread, address);
        // A module that was not searched may need the driver, and the thread must not get ahead of that.
        if !self.rewriter.holds(thread.tid) && was_in_kernels {
            self.wake_if_needed(tracer);
        }
        let breakpoints = self.gpu_breakpoints();
        let (was_waiting, was_in_init) = (self.link.waits_for_cuda(), self.link.is_in_init());
        self.link.on_hook(&mut self.gpu, tracer, thread, address, breakpoints);
        if was_waiting != self.link.waits_for_cuda() {
            self.update_loader_hook(tracer);
            let arming = self.link.preferences().arming;
            if let Some(libcuda) = self.link.library().filter(|_| arming.catches_faults) {
                self.rewriter.breakpoints_mut().set_checks_stores(arming.kernel_watchpoints);
                self.rewriter.start(tracer, thread, libcuda, arming.rewrite);
            }
        }
        if !was_in_init || self.link.is_in_init() {
            return;
        }
        if let Some(checks) = self.link.preferences().arming.checks {
            self.start_checks(tracer, thread, checks);
        } else if let Some(libcuda) = self.link.library()
            && self.link.preferences().launch_ring.is_on_with(&libcuda.name)
            && python::is_loaded(thread.tid)
        {
            self.launch_ring = Some(LaunchRing::start(tracer, thread, libcuda));
        }
    }

    fn start_checks(&mut self, tracer: &mut Tracer, thread: ThreadId, checks: Checks) {
        let scope = self.link.preferences().check_scope.clone();
        // `--check-stores` can do with breakpoints, so it takes no risk on an untried GPU.
        let may_rewrite = !checks.skips_loads || self.rewriter.is_on_tested_gpu(tracer, thread);
        let libcuda = self.link.library().filter(|_| may_rewrite).context("the driver has been unloaded");
        match libcuda.and_then(|libcuda| Checker::start(tracer, thread, libcuda, checks, scope.clone())) {
            Ok(checker) => {
                self.gpu.expect_findings(checker.program());
                self.rewriter.check_with(checker);
            }
            Err(_) if checks.skips_loads => {
                let mut preferences = self.link.preferences().clone();
                preferences.gpu.checked_kernels = Some(scope.only_kernel.unwrap_or_default());
                self.prefer(preferences.into(), tracer);
            }
            Err(error) => {
                self.link.say(self.check_failure.insert(format!("the checks could not be started: {error:#}")))
            }
        }
    }

    pub fn check_results(&self) -> CheckResults {
        let mut results = self.rewriter.checker().map(Checker::results).unwrap_or_default();
        results.summary.problems.extend(self.check_failure.clone());
        results
    }

    pub fn launch_ring(&self) -> Option<&Result<LaunchRing>> {
        self.launch_ring.as_ref()
    }

    pub fn coverage(&self) -> &Coverage {
        self.rewriter.coverage()
    }

    /// Loads modules as they are from now on. This must come before the process is let go.
    pub fn stop_rewriting(&mut self, tracer: &mut Tracer) -> Result<()> {
        self.rewriter.stop(tracer, self.pid)
    }

    /// Lets the program get the error of its GPU fault, as it would have with no debugger.
    pub fn pass_fault_on(&mut self, tracer: &mut Tracer) -> Result<()> {
        self.stop_rewriting(tracer)?;
        self.link.pass_fault_on(&mut self.gpu, tracer)
    }

    pub fn prefer(&mut self, preferences: Rc<Preferences>, tracer: &mut Tracer) {
        self.gpu.configure(preferences.gpu.clone());
        self.gpu.set_dialect(preferences.shadow_dialect);
        self.gpu.expect_names(&[&preferences.breakpoint_places[..], &preferences.armed_kernels].concat());
        self.link.prefer(preferences, tracer);
    }

    /// Lines for the user, to be sent when the protocol next allows it.
    pub fn take_messages(&mut self) -> String {
        self.gpu.take_complaints().into_iter().for_each(|complaint| self.link.say(complaint));
        self.link.take_messages()
    }

    /// Drops all that a client asked for or was told, so that the next one starts afresh.
    pub fn forget_client(&mut self) {
        self.gpu.clear_watchpoints();
        self.gpu.set_condition_texts(Default::default());
        self.breakpoints.clear().for_each(|address| self.gpu.remove_breakpoint(address));
        self.publisher.forget_client(&self.gpu);
    }

    /// The connection to the driver, while it is armed.
    pub fn driver(&self) -> Option<&LiveDriver> {
        self.link.driver()
    }

    pub fn is_armed(&self) -> bool {
        self.driver().is_some()
    }

    pub fn is_dormant(&self) -> bool {
        self.link.is_dormant()
    }

    pub fn waits_for_cuda(&self) -> bool {
        self.link.waits_for_cuda()
    }

    pub fn holds_faults(&self) -> bool {
        self.link.holds_faults()
    }

    pub fn has_fault_waiting(&self) -> bool {
        self.link.has_fault_waiting()
    }

    /// Whether the driver announced a fault that the stub never got to see. Call this after [`Self::disconnect`].
    pub fn has_unread_fault(&self) -> bool {
        // The driver announces the traps of added code in the same way.
        let may_trap = self.rewriter.breakpoints().has_switches() || self.rewriter.checker().is_some();
        self.link.has_unexplained_call() && !may_trap
    }

    /// The process's mappings before the stub attached for its fault.
    pub fn mappings_at_fault(&self) -> Option<&[procfs::Mapping]> {
        self.link.mappings_at_fault()
    }

    /// The driver's state, in words for the user.
    pub fn state(&self) -> &'static str {
        self.link.state()
    }

    /// Is ready when the driver has events for [`CudaProcess::take_events`].
    pub fn poll_events(&self, context: &mut Context) -> Poll<()> {
        self.link.poll_events(context)
    }

    pub fn take_events(&mut self, tracer: &mut Tracer) {
        let taken = self.gpu.take_events().map_err(Into::into);
        self.give_up_on_error(taken, tracer);
        self.publisher.release_retired(&mut self.gpu);
    }

    /// Lets the whole process and its GPU run for a while, and halts them again.
    pub fn run_for(&mut self, time: Duration, tracer: &mut Tracer) -> Result<()> {
        self.link.run_for(time, &mut self.gpu, tracer)
    }

    /// Leaves the program's GPU work running, with no breakpoint in it.
    pub fn detach(&mut self, tracer: &mut Tracer) -> Result<()> {
        self.link.detach(&mut self.gpu, tracer)
    }

    /// Lets go of the driver of a process that has ended, or has executed another program.
    pub fn disconnect(&mut self) {
        self.link.disconnect(&mut self.gpu);
    }

    /// An error ends GPU debugging for the process, with a message. Host debugging goes on.
    pub fn give_up_on_error<T>(&mut self, result: Result<T>, tracer: &mut Tracer) -> Option<T> {
        self.link.give_up_on_error(result, &mut self.gpu, tracer)
    }
}
