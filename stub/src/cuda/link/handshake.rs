//! Arming and disarming the driver inside the debugged process.

use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use gpu_target::device::live::{self, LiveDriver, code};
use gpu_target::{Error, Gpu, Notice};

use super::libcuda::*;
use super::{Connection, DriverLink, Phase};
use crate::cuda::driver;
use crate::cuda::threads::driver_threads;
use crate::host::{RunnableThreads, Tracer};
use crate::os::procfs;
use crate::os::runtime::Watched;

/// How long an attach or a detach may take.
const TIME_LIMIT: Duration = Duration::from_secs(10);
const RETRY_AFTER: Duration = Duration::from_millis(50);

/// The driver will not attach until one of the user's stopped threads has left it.
#[derive(Debug, thiserror::Error)]
#[error("the GPU cannot be reached while a thread is stopped inside the driver; `finish` or `continue`, and try again")]
struct Busy;

/// Starts a worker, and tells the program's driver that it is the debugger.
fn start_worker(program: &mut Program) -> Result<LiveDriver> {
    let driver = driver::start_for(program.live_tid(), program.library_path())?;
    driver.introduction().into_iter().try_for_each(|(name, value)| program.set(name, value))?;
    program.set(WANTED_CAPABILITIES, driver.revision().capabilities()).map(|()| driver)
}

fn serve_events(gpu: &mut Gpu) -> Result<Vec<Notice>> {
    let notices = gpu.take_events()?;
    gpu.release_program()?;
    Ok(notices)
}

fn run_until(notice: Notice, gpu: &mut Gpu, program: &mut Program, run: &RunnableThreads) -> Result<()> {
    let in_time = program.tracer().run_unattended(run, TIME_LIMIT, |_| Ok(serve_events(gpu)?.contains(&notice)))?;
    ensure!(in_time, "the NVIDIA driver did not finish attaching or detaching in {} s", TIME_LIMIT.as_secs());
    Ok(())
}

impl DriverLink {
    fn connect(&mut self, driver: LiveDriver, gpu: &mut Gpu) -> Result<()> {
        let events = Watched::copy_of(driver.poll_fd())?.into();
        gpu.connect(driver.clone());
        self.connection = Connection::Armed { driver, events, was_awaited: self.has_fault_waiting() };
        Ok(())
    }

    /// The same threads, in a run that serves the driver's events as they come.
    fn serving(&self, run: &RunnableThreads) -> RunnableThreads {
        match &self.connection {
            Connection::Armed { events, .. } => run.woken_by(Rc::clone(events)),
            Connection::None | Connection::Awaited => run.clone(),
        }
    }

    /// Arms the driver of a program that is at the entry of `cuInit`.
    pub(super) fn arm_at_start(&mut self, gpu: &mut Gpu, program: &mut Program) -> Result<()> {
        let driver = start_worker(program)?;
        program.set(REPORTING, 1)?;
        driver.start()?;
        self.connect(driver, gpu)
    }

    pub fn wake(&mut self, gpu: &mut Gpu, tracer: &mut Tracer) -> Result<()> {
        if !self.is_dormant() {
            return Ok(());
        }
        let mappings = procfs::mappings(tracer.live_tid(self.pid)).ok();
        self.attach(driver_threads(tracer, self.pid), gpu, tracer)?;
        self.mappings_at_fault = mappings.filter(|_| gpu.fatal_fault().is_some());
        Ok(())
    }

    /// Any failure but [`Busy`] ends GPU debugging for the process.
    pub(super) fn attach(&mut self, mut run: RunnableThreads, gpu: &mut Gpu, tracer: &mut Tracer) -> Result<()> {
        let Some(mut program) = self.program(tracer) else { return Ok(()) };
        match self.try_attach(gpu, &mut program, &mut run) {
            Err(error) if error.is::<Busy>() => return Err(error),
            attached => self.give_up_on_error(attached, gpu, tracer),
        };
        Ok(())
    }

    /// Arms a driver that has started. Its threads run while it replays its contexts and modules.
    fn try_attach(&mut self, gpu: &mut Gpu, program: &mut Program, run: &mut RunnableThreads) -> Result<()> {
        let (driver, start) = (start_worker(program)?, Instant::now());
        loop {
            program.call(ATTACH, run, || Ok(()))?;
            match program.get(INTERNAL_ERROR)? {
                0 => break,
                // Some thread holds one of the driver's locks.
                code::ATTACH_NOT_POSSIBLE if start.elapsed() < TIME_LIMIT => {
                    program.set(INTERNAL_ERROR, 0)?;
                    ensure!(run.include_resumed() || start.elapsed() < TIME_LIMIT / 5, Busy);
                    program.tracer().run_unattended(run, RETRY_AFTER, |_| Ok(false))?;
                }
                refusal => bail!("the NVIDIA driver refused to attach: {}", live::explain(refusal)),
            }
        }
        while let Err(error) = driver.start() {
            let is_early = matches!(error, Error::Driver { code: code::UNINITIALIZED | code::ATTACH_NOT_POSSIBLE, .. });
            ensure!(is_early && start.elapsed() < TIME_LIMIT, error);
            program.tracer().run_unattended(run, RETRY_AFTER, |_| Ok(false))?;
        }
        self.connect(driver, gpu)?;
        if program.get(MUST_RUN)? == 0 {
            program.set(REPORTING, 1)?
        } else {
            run_until(Notice::Attached, gpu, program, &self.serving(run))?
        }
        Ok(gpu.halt()?)
    }

    pub fn run_for(&mut self, time: Duration, gpu: &mut Gpu, tracer: &mut Tracer) -> Result<()> {
        gpu.run_freely()?;
        let run = self.serving(&RunnableThreads::all(tracer, self.pid));
        tracer.run_unattended(&run, time, |_| serve_events(gpu).map(|_| false))?;
        Ok(gpu.halt()?)
    }

    /// `prepare` is called once the GPU has halted, and says whether the driver may go dormant after all.
    pub fn go_dormant(
        &mut self,
        gpu: &mut Gpu,
        tracer: &mut Tracer,
        prepare: impl FnOnce(&mut Gpu, &mut Tracer) -> Result<bool>,
    ) {
        let mut run = driver_threads(tracer, self.pid);
        run.include_resumed();
        let result = gpu.halt().map_err(Into::into).and_then(|()| {
            if gpu.fatal_fault().is_none() && prepare(gpu, tracer)? {
                self.detach_running(&run, gpu, tracer)
            } else {
                Ok(())
            }
        });
        self.give_up_on_error(result, gpu, tracer);
    }

    pub fn detach(&mut self, gpu: &mut Gpu, tracer: &mut Tracer) -> Result<()> {
        self.detach_running(&RunnableThreads::all(tracer, self.pid), gpu, tracer)
    }

    fn detach_running(&mut self, run: &RunnableThreads, gpu: &mut Gpu, tracer: &mut Tracer) -> Result<()> {
        self.detach_after(Gpu::clear_breakpoints, run, gpu, tracer)
    }

    pub(super) fn detach_with_breakpoints(
        &mut self,
        run: &RunnableThreads,
        gpu: &mut Gpu,
        tracer: &mut Tracer,
    ) -> Result<()> {
        self.detach_after(|_| Ok(()), run, gpu, tracer)
    }

    fn detach_after(
        &mut self,
        prepare: fn(&mut Gpu) -> gpu_target::Result<()>,
        run: &RunnableThreads,
        gpu: &mut Gpu,
        tracer: &mut Tracer,
    ) -> Result<()> {
        let (Some(driver), Some(mut program)) = (self.driver().cloned(), self.program(tracer)) else { return Ok(()) };
        let run = &self.serving(run);
        let mut detach = || {
            serve_events(gpu)?;
            prepare(gpu)?;
            // Another thread may be waiting at an event, with a lock that the call needs.
            program.call(DETACH, run, || serve_events(gpu).map(drop))?;
            let must_run = program.get(MUST_RUN)?;
            if must_run != 0 {
                driver.prepare_detach(must_run)?;
            }
            program.set(WANTED_CAPABILITIES, 0)?;
            program.set(ENGINE_STARTED, 0)?;
            gpu.run_freely()?;
            if must_run == 0 { Ok(()) } else { run_until(Notice::Detached, gpu, &mut program, run) }
        };
        let detached = detach();
        program.set(REPORTING, 0)?;
        self.disconnect(gpu);
        detached
    }

    /// Ends the worker. The shadows stay, since the client has them.
    pub fn disconnect(&mut self, gpu: &mut Gpu) {
        if let Connection::Armed { driver, .. } = std::mem::replace(&mut self.connection, Connection::None) {
            // The driver removes its temporary files here. It is of no use any more, so a failure changes nothing.
            let _ = driver.finish();
        }
        self.has_unexplained_call &= gpu.fatal_fault().is_none();
        *gpu = gpu.disconnected();
    }

    pub fn give_up_on_error<T>(&mut self, result: Result<T>, gpu: &mut Gpu, tracer: &mut Tracer) -> Option<T> {
        let error = match result {
            Ok(value) => return Some(value),
            Err(error) => error,
        };
        // The worker goes down with a process that is ending, which is not worth a message.
        if tracer.is_alive(self.pid) || self.is_for_file() {
            let pid = self.pid;
            self.say(
                error.context(format!("the GPU of process {pid} cannot be debugged (its host threads still can)")),
            );
        }
        if let Some(mut program) = self.program(tracer) {
            // This fails only if the process has ended.
            let _ = program.set(REPORTING, 0);
        }
        self.disconnect(gpu);
        if !self.is_for_file() {
            self.phase = Phase::OutOfReach;
        }
        None
    }
}
