//! Whether the driver is armed, and whether it should be.

use std::time::{Duration, Instant};

use super::{GpuSide, Phase};
use crate::host::Tracer;

impl GpuSide {
    pub fn is_armed(&self) -> bool {
        self.driver.is_some()
    }

    pub fn worker_pid(&self) -> Option<i32> {
        self.driver.as_ref().map(|driver| driver.worker_pid() as i32)
    }

    /// CUDA is at work with no debugger, and one could attach.
    pub fn is_dormant(&self) -> bool {
        self.phase == Phase::Started && !self.is_armed()
    }

    pub fn has_fault_waiting(&self) -> bool {
        self.has_fault_waiting
    }

    pub fn wants_driver(&self) -> bool {
        let arming = self.preferences.arming;
        // A program that was attached to has a driver that does not wait at a fault.
        let would_miss_faults = arming.catches_faults && self.phase == Phase::Started && !self.hooks.catches_faults;
        let as_a_precaution = arming.is_eager || arming.by_client == Some(true) || would_miss_faults;
        let has_breakpoints = !self.points.is_empty()
            || !self.muted.is_empty()
            || self.gpu.is_watching()
            || self.preferences.need_driver();
        has_breakpoints || self.has_fault_waiting || arming.by_user.unwrap_or(as_a_precaution)
    }

    /// Whether going dormant would interrupt nothing.
    pub fn may_rest(&self) -> bool {
        self.phase == Phase::Started && !self.gpu.is_following() && self.gpu.fatal_fault().is_none()
    }

    /// The driver can fail to announce a stop while several debugged processes share the GPU. So while one `may_come`,
    /// the devices are halted now and then, for a twentieth of the time at most.
    pub fn look_for_lost_stop(&mut self, may_come: bool, tracer: &mut Tracer, pid: i32) {
        const SHORTEST_INTERVAL: Duration = Duration::from_secs(1);
        let start = Instant::now();
        if self.next_look.take_if(|due| *due <= start).is_some() && may_come && self.gpu.is_waiting_for_hit() {
            let halted = self.gpu.halt().map_err(Into::into);
            self.give_up_on_error(halted, tracer, pid);
        }
        let next = || Instant::now() + SHORTEST_INTERVAL.max(20 * start.elapsed());
        self.next_look = (may_come && self.is_armed()).then(|| self.next_look.unwrap_or_else(next));
    }

    /// For the user.
    pub fn state(&self) -> &'static str {
        match self.phase {
            _ if self.is_armed() => "armed",
            Phase::Waiting | Phase::Starting => "CUDA has not started",
            Phase::Started => "dormant",
            Phase::OutOfReach => "out of reach",
        }
    }
}
