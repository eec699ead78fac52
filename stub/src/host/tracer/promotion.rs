//! Promoting a breakpoint to a debug register.
//!
//! Passing a breakpoint instruction takes a second trap, with every other thread stopped. A debug register needs
//! neither, so a breakpoint whose condition keeps being false is moved to one, until anything else happens.

use protocol_ext::request::{Point, PointKind};

use super::{Process, Tracer};
use crate::host::arch;

const MISSES_BEFORE_PROMOTION: u32 = 32;

impl Process {
    pub(super) fn demote(&mut self) {
        if let Some(point) = self.promoted.take() {
            // This fails only where the code is gone.
            let _ = self.memory.update_site(point.address, |site| (site.is_promoted, site.misses) = (false, 0));
            self.debug_registers.remove(&point);
        }
    }
}

impl Tracer {
    /// Notes a false condition in a paused process. Returns whether the instruction has been taken away.
    pub(super) fn promote(&mut self, pid: i32, address: u64) -> bool {
        let Some(process) = self.processes.get_mut(&pid) else { return false };
        let is_due = arch::PASSES_HARDWARE_BREAKPOINTS && process.memory.count_miss(address) == MISSES_BEFORE_PROMOTION;
        let site =
            process.memory.site(address).filter(|site| is_due && !site.is_hook && process.debug_registers.is_empty());
        // A thread that is at the breakpoint tests it once more, so it must print nothing.
        let Some(point) = site.and_then(|site| site.client.clone()).filter(|point| point.commands.is_empty()) else {
            return false;
        };
        let point = Point { kind: PointKind::Hardware, ..point };
        process.promoted = process.debug_registers.insert(point.clone()).ok().map(|()| point);

        // Some kernels have no debug registers to give.
        let mut threads = self.threads.iter_mut().filter(|(_, thread)| thread.pid == pid);
        let is_done = process.promoted.is_some()
            && threads.all(|(&tid, thread)| process.debug_registers.apply(tid, &mut thread.debug_values).is_ok())
            && process.memory.update_site(address, |site| site.is_promoted = true).is_ok();
        if !is_done {
            process.demote();
        }
        is_done
    }
}
