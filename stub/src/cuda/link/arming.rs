//! Whether the driver should be armed. An armed driver slows every launch, so it is armed only while it is needed.

use std::time::{Duration, Instant};

use gpu_target::Gpu;

use super::{Connection, DriverLink, Holding, Phase};
use crate::host::Tracer;

/// What the client has set that is meant for the GPU.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum GpuBreakpoints {
    /// None has an address. The client may still have pending ones.
    None,
    Some,
    /// All are in the kernels, and those that are pending will be put there.
    AllInKernels,
}

impl DriverLink {
    pub fn is_needed(&self, gpu: &Gpu, breakpoints: GpuBreakpoints) -> bool {
        let arming = self.preferences.arming;
        // A program that was attached to has a driver that does not wait at a fault.
        let would_miss_faults =
            arming.catches_faults && self.phase == Phase::Started && matches!(self.holding, Holding::No);
        let may_have_pending = arming.by_client == Some(true) && breakpoints != GpuBreakpoints::AllInKernels;
        let as_a_precaution = arming.is_eager || may_have_pending || would_miss_faults;
        let must_stop_warps =
            breakpoints == GpuBreakpoints::Some || gpu.watches_need_driver() || self.preferences.need_driver();
        must_stop_warps || self.has_fault_waiting() || arming.by_user.unwrap_or(as_a_precaution)
    }

    /// Whether going dormant would interrupt nothing.
    pub fn may_go_dormant(&self, gpu: &Gpu) -> bool {
        // A context that is being made at a detach never announces its faults. Modules come only after their context.
        self.phase == Phase::Started && gpu.has_modules() && !gpu.is_following() && gpu.fatal_fault().is_none()
    }

    /// The driver can fail to announce a stop while several debugged processes share the GPU. So while one `may_come`,
    /// the devices are halted now and then, for a twentieth of the time at most.
    pub fn look_for_lost_stop(&mut self, may_come: bool, gpu: &mut Gpu, tracer: &mut Tracer) {
        const SHORTEST_INTERVAL: Duration = Duration::from_secs(1);
        let start = Instant::now();
        // The fault for which the driver called may not have been visible yet at the attach.
        let is_expected =
            matches!(self.connection, Connection::Armed { was_awaited: true, .. }) || gpu.is_waiting_for_hit();
        if self.next_look.take_if(|due| *due <= start).is_some() && may_come && is_expected {
            let halted = gpu.halt().map_err(Into::into);
            self.give_up_on_error(halted, gpu, tracer);
        }
        let next = || Instant::now() + SHORTEST_INTERVAL.max(20 * start.elapsed());
        self.next_look = (may_come && self.driver().is_some()).then(|| self.next_look.unwrap_or_else(next));
    }
}
