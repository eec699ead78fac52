//! Arming and disarming the driver inside the debugged process.

use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use gpu_target::device::live::{self, CAPABILITIES, LiveDriver, code};
use gpu_target::{Error, Notice};

use super::libcuda::*;
use super::{GpuSide, Phase, driver};
use crate::host::{Tracer, Unattended};

const PATIENCE: Duration = Duration::from_secs(10);
const RETRY_AFTER: Duration = Duration::from_millis(50);

/// The driver will not attach until one of the user's stopped threads has left it.
#[derive(Debug, thiserror::Error)]
#[error("the GPU cannot be reached while a thread is stopped inside the driver; `finish` or `continue`, and try again")]
struct Busy;

fn introduce(program: &mut Program) -> Result<LiveDriver> {
    let driver = driver::start_for(program.tracer.live_tid(program.pid), &program.libcuda.mapping.name)?;
    driver.introduction().into_iter().try_for_each(|(name, value)| program.set(name, value))?;
    program.set(WANTED_CAPABILITIES, CAPABILITIES).map(|()| driver)
}

impl GpuSide {
    fn connect(&mut self, driver: LiveDriver) {
        self.gpu.connect(driver.clone());
        (self.driver, self.has_fault_waiting) = (Some(driver), false);
    }

    /// At the entry of `cuInit`.
    pub(super) fn arm(&mut self, program: &mut Program) -> Result<()> {
        let driver = introduce(program)?;
        program.set(REPORTING, 1)?;
        driver.start()?;
        self.connect(driver);
        Ok(())
    }

    /// Attaches if the side is dormant, and leaves the GPU halted. Threads that the client has stopped do not move.
    pub fn wake(&mut self, tracer: &mut Tracer, pid: i32) -> Result<()> {
        if self.is_dormant() { self.attach(Unattended::sparing(tracer, pid, is_drivers), tracer, pid) } else { Ok(()) }
    }

    /// Any failure but [`Busy`] ends GPU debugging for the process.
    pub(super) fn attach(&mut self, mut run: Unattended, tracer: &mut Tracer, pid: i32) -> Result<()> {
        let Some(mut program) = self.program(tracer, pid) else { return Ok(()) };
        match self.try_attach(&mut program, &mut run) {
            Err(error) if error.is::<Busy>() => return Err(error),
            attached => self.give_up_on_error(attached, tracer, pid),
        };
        Ok(())
    }

    /// After `cuInit`. The driver's threads run while it replays its contexts and modules.
    fn try_attach(&mut self, program: &mut Program, run: &mut Unattended) -> Result<()> {
        let (driver, start) = (introduce(program)?, Instant::now());
        loop {
            program.call(ATTACH, run, || Ok(()))?;
            match program.get(INTERNAL_ERROR)? {
                0 => break,
                // Some thread holds one of the driver's locks.
                code::ATTACH_NOT_POSSIBLE if start.elapsed() < PATIENCE => {
                    program.set(INTERNAL_ERROR, 0)?;
                    ensure!(run.thaw() || start.elapsed() < PATIENCE / 5, Busy);
                    program.tracer.run_unattended(run, RETRY_AFTER, |_| Ok(false))?;
                }
                refusal => bail!("the NVIDIA driver refused to attach: {}", live::explain(refusal)),
            }
        }
        while let Err(error) = driver.start() {
            let is_early = matches!(error, Error::Driver { code: code::UNINITIALIZED | code::ATTACH_NOT_POSSIBLE, .. });
            ensure!(is_early && start.elapsed() < PATIENCE, error);
            program.tracer.run_unattended(run, RETRY_AFTER, |_| Ok(false))?;
        }
        self.connect(driver);
        if program.get(MUST_RUN)? == 0 {
            program.set(REPORTING, 1)?
        } else {
            self.run_until(program, run, Notice::Attached)?
        }
        Ok(self.gpu.halt()?)
    }

    fn serve_events(&mut self) -> Result<Vec<Notice>> {
        let notices = self.gpu.take_events()?;
        self.gpu.release_program()?;
        Ok(notices)
    }

    fn run_until(&mut self, program: &mut Program, run: &Unattended, notice: Notice) -> Result<()> {
        let in_time = program.tracer.run_unattended(run, PATIENCE, |_| Ok(self.serve_events()?.contains(&notice)))?;
        ensure!(in_time, "the NVIDIA driver did not finish attaching or detaching in {} s", PATIENCE.as_secs());
        Ok(())
    }

    /// Lets the whole process and its GPU run for a while, and halts them again.
    pub fn run_for(&mut self, time: Duration, tracer: &mut Tracer, pid: i32) -> Result<()> {
        self.gpu.run_freely()?;
        let run = Unattended::everything(tracer, pid);
        tracer.run_unattended(&run, time, |_| self.serve_events().map(|_| false))?;
        Ok(self.gpu.halt()?)
    }

    /// Goes dormant while the client has the whole process running, unless that would hide a fault.
    pub fn rest(&mut self, tracer: &mut Tracer, pid: i32) {
        let mut run = Unattended::sparing(tracer, pid, is_drivers);
        run.thaw();
        if self.gpu.halt().is_ok() && self.gpu.fatal_fault().is_none() {
            let detached = self.detach(&run, tracer, pid);
            self.give_up_on_error(detached, tracer, pid);
        }
    }

    /// Leaves the program's GPU work running, with no breakpoint in it.
    pub fn detach(&mut self, run: &Unattended, tracer: &mut Tracer, pid: i32) -> Result<()> {
        let (Some(driver), Some(mut program)) = (self.driver.clone(), self.program(tracer, pid)) else { return Ok(()) };
        let mut detach = || {
            self.serve_events()?;
            self.gpu.clear_breakpoints()?;
            // Another thread may be waiting at an event, with a lock that the call needs.
            program.call(DETACH, run, || self.serve_events().map(drop))?;
            let must_run = program.get(MUST_RUN)?;
            if must_run != 0 {
                driver.prepare_detach(must_run)?;
            }
            program.set(WANTED_CAPABILITIES, 0)?;
            program.set(ENGINE_STARTED, 0)?;
            self.gpu.run_freely()?;
            if must_run == 0 { Ok(()) } else { self.run_until(&mut program, run, Notice::Detached) }
        };
        let detached = detach();
        program.set(REPORTING, 0)?;
        self.disconnect();
        detached
    }

    /// Ends the worker. The shadows stay, since the client has them.
    pub fn disconnect(&mut self) {
        // The driver removes its temporary files here. It is of no use any more, so a failure changes nothing.
        self.driver.take().map(|driver| driver.finish());
        self.gpu = self.gpu.disconnected();
    }

    /// An error ends GPU debugging for the process, and host debugging goes on.
    pub fn give_up_on_error<T>(&mut self, result: Result<T>, tracer: &mut Tracer, pid: i32) -> Option<T> {
        let error = match result {
            Ok(value) => return Some(value),
            Err(error) => error,
        };
        // The worker goes down with a process that is ending, and that is no news.
        if tracer.is_alive(pid) || pid == crate::debugger::dump_pid() {
            self.say(
                error.context(format!("the GPU of process {pid} cannot be debugged (its host threads still can)")),
            );
        }
        self.program(tracer, pid).map(|mut program| program.set(REPORTING, 0));
        self.disconnect();
        self.phase = Phase::OutOfReach;
        None
    }
}
