//! Following each load of a module from the call to its return.
//!
//! Loads are rare, so hooks on the driver's functions can catch them, and nothing of the stub's is in the program.
//! Whatever goes wrong, the program's own call is made as it was.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use cuda_code::container::slice_source;
use cuda_code::rewrite::{Rewritten, add_exit_barriers};
use gpu_target::Gpu;
use gpu_target::waiting::run_beside;
use protocol_ext::request::Motion;
use protocol_ext::thread_id::ThreadId;

use super::breakpoints::LoadBreakpoints;
use super::buffers::{Buffer, Buffers};
use super::call::{CODE, LoadCall};
use super::compilation::{Compilation, Progress};
use super::functions::{Functions, Loader};
use super::replacement::{Code, Packing, Replacement, find_code, pack};
use super::switches::Switches;
use crate::config::options::Rewrite;
use crate::cuda::checking::Checker;
use crate::cuda::coverage::Coverage;
use crate::host::{RunnableThreads, Tracer};
use crate::os::procfs::{self, Mapping};

/// The architectures on which rewritten kernels have run.
const TESTED: [u32; 1] = [90];
/// With one of these set, the driver ignores cubins.
const FORCES_COMPILING: [&str; 2] = ["CUDA_FORCE_PTX_JIT", "CUDA_FORCE_JIT"];

/// What a thread that is loading a module is doing.
#[derive(Debug)]
enum Stage {
    Compiling(Compilation, Packing),
    /// It waits at the start of the call, until the client has read the cubin's shadow and set its breakpoints there.
    Publishing {
        cubin: Vec<u8>,
        packing: Packing,
        shadow: usize,
    },
    /// The driver is loading the rewritten module, whose kernels count once it has succeeded.
    Loading(Buffer, Coverage),
    /// The driver has refused the rewritten module, and the thread is on its way to the original call.
    Retrying,
}

#[derive(Default)]
pub struct LoadRewriter {
    mode: Rewrite,
    functions: Functions,
    /// The compute capability of each GPU, once the first load has asked.
    capabilities: Option<Vec<u32>>,
    buffers: Buffers,
    /// The loads that are under way, by thread.
    loads: HashMap<i32, (LoadCall, Stage)>,
    coverage: Coverage,
    /// With one, modules get checks as well as barriers.
    checker: Option<Checker>,
    breakpoints: LoadBreakpoints,
}

impl LoadRewriter {
    /// Sets the hooks, in a process that is at the start of `cuInit`.
    pub fn start(&mut self, tracer: &mut Tracer, thread: ThreadId, libcuda: &Mapping, mode: Rewrite) {
        if mode == Rewrite::Off {
            return;
        }
        (self.mode, self.functions) = (mode, Functions::find(thread.tid, libcuda));
        for address in Vec::from_iter(self.functions.loader_addresses()) {
            if let Err(error) = tracer.set_blocking_hook(thread.pid, address) {
                self.leave_as_it_is(format_args!("loads cannot be watched: {error}"));
            }
        }
    }

    fn leave_as_it_is(&mut self, reason: std::fmt::Arguments) {
        self.coverage.add_module(reason);
        self.breakpoints.miss_load();
    }

    pub fn breakpoints(&self) -> &LoadBreakpoints {
        &self.breakpoints
    }

    pub fn breakpoints_mut(&mut self) -> &mut LoadBreakpoints {
        &mut self.breakpoints
    }

    pub fn coverage(&self) -> &Coverage {
        &self.coverage
    }

    /// Whether all the GPUs are of an architecture on which rewritten kernels have run. `thread` must be at a hook.
    pub fn is_on_tested_gpu(&mut self, tracer: &mut Tracer, thread: ThreadId) -> bool {
        self.capability(tracer, thread).is_ok_and(|own| TESTED.contains(&own))
    }

    /// Whoever asks for checks wants them on any GPU.
    pub fn check_with(&mut self, checker: Checker) {
        (self.mode, self.checker) = (Rewrite::On, Some(checker));
    }

    pub fn checker(&self) -> Option<&Checker> {
        self.checker.as_ref()
    }

    pub fn on_hook(&mut self, gpu: &mut Gpu, tracer: &mut Tracer, thread: ThreadId, address: u64) {
        self.checker.iter_mut().for_each(|checker| checker.on_hook(tracer, thread, address));
        let (load, loader) = (self.loads.remove(&thread.tid), self.functions.loader_at(address));
        let (call, next) = match (load, loader) {
            (None, Some(loader)) => return self.begin(gpu, tracer, thread, loader),
            (Some((call, Stage::Compiling(compilation, packing))), Some(_)) => {
                let next = self.go_on_compiling(gpu, tracer, &call, compilation, packing);
                (call, next)
            }
            (Some((call, Stage::Loading(buffer, coverage))), _) if address == call.return_address() => {
                self.buffers.give_back(buffer);
                let next = self.end(tracer, &call, &coverage);
                (call, next)
            }
            (Some((_, Stage::Retrying)), Some(_)) | (None, None) => return,
            (Some((call, stage)), _) => (call, Ok(Some(stage))),
        };
        self.proceed(tracer, call, next);
    }

    /// Whether the thread must stay at its hook until [`Self::continue_loads`].
    pub fn holds(&self, tid: i32) -> bool {
        matches!(self.loads.get(&tid), Some((_, Stage::Publishing { .. })))
    }

    /// Goes on with the loads that the client no longer has to hear of. Returns their threads, for the caller to release.
    pub fn continue_loads(&mut self, has_unpublished: bool, gpu: &mut Gpu, tracer: &mut Tracer) -> Vec<i32> {
        // Shadows are published only while some thread continues, so a thread that is being stepped cannot wait for that.
        let is_due = |&tid: &i32, (_, stage): &mut (LoadCall, Stage)| {
            let moves = tracer.motion(tid).is_some_and(|motion| !has_unpublished || motion != Motion::Continue);
            matches!(stage, Stage::Publishing { .. }) && moves && !tracer.has_event(tid)
        };
        let due = Vec::from_iter(self.loads.extract_if(is_due));
        let threads = due.iter().map(|(tid, _)| *tid).collect();
        for (_, (call, stage)) in due {
            if has_unpublished {
                self.breakpoints.miss_breakpoints();
            }
            // A thread that the client has taken elsewhere meets the hook again when it comes back.
            if let (Stage::Publishing { cubin, packing, shadow }, true) = (stage, call.is_about_to_start(tracer)) {
                let next = self.replace_with_breakpoints(gpu, tracer, &call, (&cubin, Some(shadow)), &packing);
                self.proceed(tracer, call, next);
            }
        }
        threads
    }

    /// Keeps a load that is still under way. After a failure, the thread makes its original call.
    fn proceed(&mut self, tracer: &mut Tracer, call: LoadCall, next: Result<Option<Stage>>) {
        match next {
            Ok(stage) => self.loads.extend(stage.map(|stage| (call.thread().tid, (call, stage)))),
            Err(reason) => {
                self.leave_as_it_is(format_args!("{reason:#}"));
                // This fails only if the thread has been killed.
                let _ = call.restore(tracer);
            }
        }
    }

    fn begin(&mut self, gpu: &mut Gpu, tracer: &mut Tracer, thread: ThreadId, loader: Loader) {
        let _span = tracing::debug_span!("load", loader.name).entered();
        match LoadCall::read(tracer, thread, loader) {
            Ok(call) => {
                let next = self.examine(gpu, tracer, &call);
                self.proceed(tracer, call, next);
            }
            Err(reason) => self.leave_as_it_is(format_args!("{reason:#}")),
        }
    }

    /// The one compute capability for which modules are rewritten.
    fn capability(&mut self, tracer: &mut Tracer, thread: ThreadId) -> Result<u32> {
        if self.capabilities.is_none() {
            let environment = procfs::environment(thread.tid)?;
            let is_set = |name: &&&str| environment.get(OsStr::new(name)).is_some_and(|value| value != "0");
            if let Some(name) = FORCES_COMPILING.iter().find(is_set) {
                bail!("{name} is set");
            }
            self.capabilities = Some(self.functions.capabilities(tracer, thread)?);
        }
        let Some([first, others @ ..]) = self.capabilities.as_deref() else { bail!("there is no GPU") };
        ensure!(others.iter().all(|other| other == first), "the GPUs have different architectures");
        ensure!(
            self.mode == Rewrite::On || TESTED.contains(first),
            "rewriting has not been tested on sm_{first}; --rewrite=on does it all the same"
        );
        Ok(*first)
    }

    fn examine(&mut self, gpu: &mut Gpu, tracer: &mut Tracer, call: &LoadCall) -> Result<Option<Stage>> {
        let thread = call.thread();
        let (device, memory) = (self.capability(tracer, thread)?, tracer.memory(thread.pid)?);
        let file = call.read_file(memory)?;
        let (code, packing) = match &file {
            Some(contents) => find_code(&mut slice_source(contents), 0, device)?,
            None => {
                let mut source = |address, length| memory.read_permitted(thread.tid, address, length).ok();
                find_code(&mut source, call.subject(), device)?
            }
        };
        match code {
            Code::Cubin(cubin) => self.take_cubin(gpu, tracer, call, cubin, packing),
            Code::Ptx { address, size } => {
                let input = file.is_none().then_some([address, size]);
                let compilation = Compilation::start(tracer, &self.functions, call, input, &packing)?;
                Ok(Some(Stage::Compiling(compilation, packing)))
            }
        }
    }

    fn go_on_compiling(
        &mut self,
        gpu: &mut Gpu,
        tracer: &mut Tracer,
        call: &LoadCall,
        compilation: Compilation,
        packing: Packing,
    ) -> Result<Option<Stage>> {
        match compilation.advance(tracer, &self.functions, call)? {
            Progress::Going(compilation) => Ok(Some(Stage::Compiling(compilation, packing))),
            Progress::Done(cubin) => {
                call.restore(tracer)?;
                self.take_cubin(gpu, tracer, call, cubin?, packing)
            }
        }
    }

    fn take_cubin(
        &mut self,
        gpu: &mut Gpu,
        tracer: &mut Tracer,
        call: &LoadCall,
        cubin: Vec<u8>,
        packing: Packing,
    ) -> Result<Option<Stage>> {
        let (thread, device) = (call.thread(), self.capability(tracer, call.thread())?);
        if self.checker.is_some() || !TESTED.contains(&device) {
            self.breakpoints.miss_load();
        } else if let Some(shadow) = self.breakpoints.preview(&cubin, gpu) {
            return Ok(Some(Stage::Publishing { cubin, packing, shadow }));
        }
        let Some(checker) = &mut self.checker else {
            return self.replace_with_breakpoints(gpu, tracer, call, (&cubin, None), &packing);
        };
        checker.look_for_frameworks(tracer, thread);
        let rewritten = checker.rewrite(&cubin, device)?;
        self.replace(tracer, call, rewritten, &packing)
    }

    fn replace_with_breakpoints(
        &mut self,
        gpu: &mut Gpu,
        tracer: &mut Tracer,
        call: &LoadCall,
        (cubin, shadow): (&[u8], Option<usize>),
        packing: &Packing,
    ) -> Result<Option<Stage>> {
        let devices = self.capabilities.as_ref().map_or(0, Vec::len) as u32;
        let allocate = || Switches::allocate(&self.functions, tracer, call.thread(), devices);
        let rewritten = match self.breakpoints.add((cubin, shadow), gpu, allocate)? {
            Some(rewritten) => rewritten,
            None => run_beside(|| add_exit_barriers(cubin))?,
        };
        self.replace(tracer, call, rewritten, packing)
    }

    fn replace(
        &mut self,
        tracer: &mut Tracer,
        call: &LoadCall,
        rewritten: Rewritten,
        packing: &Packing,
    ) -> Result<Option<Stage>> {
        let thread = call.thread();
        let Replacement { image, coverage } = pack(rewritten, packing)?;
        tracing::debug!(bytes = image.as_ref().map(Vec::len), "rewritten");
        let Some(image) = image else {
            self.coverage.merge(&coverage);
            return Ok(None);
        };
        let buffer = self.buffers.take(CODE + image.len() as u64, &self.functions, tracer, thread)?;
        tracer.memory(thread.pid)?.write_permitted(thread.tid, buffer.address() + CODE, &image)?;
        call.redirect(tracer, &self.functions, buffer.address(), packing)?;
        tracer.set_blocking_hook(thread.pid, call.return_address())?;
        Ok(Some(Stage::Loading(buffer, coverage)))
    }

    fn end(&mut self, tracer: &mut Tracer, call: &LoadCall, coverage: &Coverage) -> Result<Option<Stage>> {
        let (thread, address) = (call.thread(), call.return_address());
        let returns_there = |(other, stage): &(LoadCall, Stage)| {
            matches!(stage, Stage::Loading(..)) && other.return_address() == address
        };
        if !self.loads.values().any(returns_there) {
            tracer.set_hook(thread.pid, address, false)?;
        }
        match tracer.registers(thread.tid)?.result() as u32 {
            0 => self.coverage.merge(coverage),
            error => {
                self.leave_as_it_is(format_args!("the driver did not load its rewritten form (error {error})"));
                return call.restore(tracer).map(|()| Some(Stage::Retrying));
            }
        }
        Ok(None)
    }

    /// Removes the hooks. Each thread that is compiling is first put back at its own call, which it could not find without
    /// them.
    pub fn stop(&mut self, tracer: &mut Tracer, pid: i32) -> Result<()> {
        const LONGEST_COMPILATION: Duration = Duration::from_secs(3600);
        self.breakpoints.miss_load();
        for (call, stage) in std::mem::take(&mut self.loads).into_values() {
            let thread = call.thread();
            match stage {
                Stage::Compiling(..) if tracer.thread(thread.tid).is_some() => {
                    let run = RunnableThreads::only(tracer, pid, |other| other == thread);
                    tracer.run_to_hook(thread, call.entry(), &run, LONGEST_COMPILATION)?;
                    call.restore(tracer)?;
                    tracer.release(thread.tid);
                }
                Stage::Publishing { .. } => tracer.release(thread.tid),
                Stage::Loading(..) => tracer.set_hook(pid, call.return_address(), false)?,
                Stage::Compiling(..) | Stage::Retrying => {}
            }
        }
        for address in std::mem::take(&mut self.functions).loader_addresses() {
            tracer.set_hook(pid, address, false)?;
        }
        self.checker.iter().try_for_each(|checker| checker.stop(tracer, pid))
    }
}
