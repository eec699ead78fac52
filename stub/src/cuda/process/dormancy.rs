//! When a process's driver is armed and when it is dormant, and how breakpoints and watchpoints in kernels follow that.

use std::collections::BTreeSet;
use std::time::Instant;

use anyhow::Result;
use cuda_code::rewrite::Switchboard;

use super::CudaProcess;
use crate::config::options::Rewrite;
use crate::config::preferences::Preferences;
use crate::cuda::link::GpuBreakpoints;
use crate::host::{Tracer, libraries};

/// Whether the process has the CUDA runtime as a library, and only in releases that load modules by public calls.
fn has_only_new_runtimes(tid: i32) -> bool {
    const NAME: &str = "libcudart.so.";
    const FIRST_RELEASE: u32 = 12;
    let release = |path: &str| path.rsplit_once(NAME)?.1.split('.').next()?.parse::<u32>().ok();
    let oldest = libraries::mapped_files(tid, NAME).iter().map(|file| release(&file.name)).min();
    oldest.flatten().is_some_and(|oldest| oldest >= FIRST_RELEASE)
}

impl CudaProcess {
    /// Arms a dormant driver, and leaves the GPU halted. Threads that the client has stopped do not move.
    pub fn wake(&mut self, tracer: &mut Tracer) -> Result<()> {
        let woken = self.link.wake(&mut self.gpu, tracer);
        self.set_switches(tracer);
        woken
    }

    /// Arms the driver if anything needs it.
    pub fn wake_if_needed(&mut self, tracer: &mut Tracer) {
        self.set_switches(tracer);
        let is_due = tracer.memory(self.pid).is_ok_and(|memory| self.rewriter.breakpoints_mut().is_look_due(memory));
        if is_due || self.needs_driver() {
            // The only failure is a busy driver, and the next call tries again after the threads have run on.
            let _ = self.wake(tracer);
        }
    }

    fn needs_driver(&self) -> bool {
        self.link.is_needed(&self.gpu, self.gpu_breakpoints())
    }

    /// Whether the driver is armed though nothing needs it, and could go dormant without interrupting anything.
    pub fn is_armed_in_vain(&self) -> bool {
        self.is_armed() && !self.needs_driver() && self.link.may_go_dormant(&self.gpu)
    }

    /// Lets the driver go dormant while the whole process runs, unless that would hide a fault.
    pub fn go_dormant(&mut self, tracer: &mut Tracer) {
        let (mut numbers, pid) = (self.sufficient_in_kernels().unwrap_or_default(), self.pid);
        let has_breakpoints = !numbers.is_empty();
        numbers.extend(self.gpu.range_watched_in_kernels().map(|_| Switchboard::STORES));
        self.link.go_dormant(&mut self.gpu, tracer, |gpu, tracer| {
            let has_been_hit = !numbers.is_empty() && gpu.take_has_been_hit();
            if has_been_hit || gpu.has_calling_warp()? || (has_breakpoints && gpu.runs_kernel_with_breakpoint()?) {
                return Ok(false);
            }
            self.rewriter.breakpoints_mut().turn_on(&numbers, tracer.memory_mut(pid)?).map(|()| true)
        });
        self.set_switches(tracer);
    }

    /// Halts the GPU now and then while a stop `may_come`, since the driver can fail to announce one.
    pub fn look_for_lost_stop(&mut self, may_come: bool, tracer: &mut Tracer) {
        self.link.look_for_lost_stop(may_come, &mut self.gpu, tracer);
    }

    /// When [`CudaProcess::look_for_lost_stop`] is next due.
    pub fn next_look(&self) -> Option<Instant> {
        self.link.next_look().or_else(|| self.rewriter.breakpoints().next_look())
    }

    /// Tells the rewriter what to look for in a module that the thread at a hook may be about to load.
    pub(super) fn prepare_search(&mut self, tracer: &Tracer, tid: i32) {
        let (places, arming) = (self.places_to_search_for(), self.link.preferences().arming);
        if self.link.waits_for_cuda() && places.is_some() {
            let will_search = arming.catches_faults && arming.rewrite != Rewrite::Off && arming.checks.is_none();
            let is_own = tracer.was_attached(self.pid).is_ok_and(|was_attached| !was_attached);
            self.rewriter
                .breakpoints_mut()
                .set_expects_public_loads(will_search && is_own && has_only_new_runtimes(tid));
        }
        self.rewriter.breakpoints_mut().search_for(places);
    }

    /// The places of the client's breakpoints, if modules are to get breakpoints as they load.
    fn places_to_search_for(&self) -> Option<BTreeSet<String>> {
        let Preferences { arming, breakpoint_places: places, .. } = self.link.preferences();
        let has_some = !self.breakpoints.is_empty() || !places.is_empty();
        (has_some && arming.kernel_breakpoints.is_on_with(&self.link.library()?.name))
            .then(|| places.iter().cloned().collect())
    }

    /// Whether a thread must stay at its hook until [`CudaProcess::continue_loads`].
    pub fn holds(&self, tid: i32) -> bool {
        self.rewriter.holds(tid)
    }

    /// Lets modules load whose shadows the client has read. It must not be at the anchor, where it sets its breakpoints.
    pub fn continue_loads(&mut self, tracer: &mut Tracer) {
        for tid in self.rewriter.continue_loads(self.has_unpublished(), &mut self.gpu, tracer) {
            self.wake_if_needed(tracer);
            tracer.release(tid);
        }
    }

    /// If the breakpoints in kernels can stand in for an armed driver, returns their numbers.
    fn sufficient_in_kernels(&self) -> Option<BTreeSet<u32>> {
        let places = &self.link.preferences().breakpoint_places;
        self.rewriter
            .breakpoints()
            .sufficient(places, &self.gpu)
            .filter(|_| self.holds_faults() || self.waits_for_cuda())
    }

    pub(super) fn gpu_breakpoints(&self) -> GpuBreakpoints {
        // A running kernel may not notice that a switch has been turned on, so only a detach does that.
        match self.sufficient_in_kernels() {
            Some(numbers) if self.is_armed() || self.rewriter.breakpoints().are_on(&numbers) => {
                GpuBreakpoints::AllInKernels
            }
            _ if self.breakpoints.is_empty() => GpuBreakpoints::None,
            _ => GpuBreakpoints::Some,
        }
    }

    /// Lets breakpoints in kernels trap only while the stub would hear of it, and has no breakpoints of the driver's.
    ///
    /// The watched range changes only while the driver is armed. So a kernel that runs on while the client has lifted its
    /// watchpoints for a stop on the host is still held at its store.
    pub(super) fn set_switches(&mut self, tracer: &mut Tracer) {
        let (hears_calls, keeps_range) = (self.is_dormant() && self.holds_faults(), self.is_dormant());
        self.gpu.set_stores_checked(self.rewriter.breakpoints().checks_stores() && self.holds_faults());
        let (added, range) = (self.rewriter.breakpoints_mut(), self.gpu.range_watched_in_kernels());
        // These fail only if the process has ended.
        let Ok(memory) = tracer.memory_mut(self.pid) else { return };
        let _ = added.set_switches(hears_calls, memory);
        if !keeps_range {
            let _ = added.watch(range, memory);
        }
    }

    /// Before a detach, arms the driver if a warp may be waiting for the stub. No more warps start to wait from now on.
    pub fn wake_for_leaving(&mut self, tracer: &mut Tracer) -> Result<()> {
        let is_awaited = self.has_fault_waiting() || self.rewriter.breakpoints().may_call();
        self.rewriter.breakpoints_mut().watch(None, tracer.memory_mut(self.pid)?)?;
        if is_awaited {
            self.rewriter.breakpoints_mut().set_switches(false, tracer.memory_mut(self.pid)?)?;
            self.wake(tracer)?;
        }
        Ok(())
    }
}
