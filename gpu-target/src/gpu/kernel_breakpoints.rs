//! The methods of [`Gpu`] for a debugger that puts breakpoints and checks of stores into modules as they load.

use std::collections::BTreeSet;
use std::ops::Range;
use std::time::Duration;

use cuda_code::rewrite::Breakpoint;

use super::parts::Gpu;
use crate::error::{Error, Result};

impl Gpu {
    /// Looks at a cubin that the program is about to load. If a breakpoint may be in it, this makes its shadow and
    /// returns the shadow's index.
    pub fn preview_module(&mut self, cubin: &[u8]) -> Result<Option<usize>> {
        let shadow = self.machine.source().preview_module(cubin)?;
        Ok(shadow.inspect(|&shadow| self.breakpoints.in_kernels_mut().note_preview(shadow)))
    }

    /// The breakpoints to put into a cubin that has had its preview, once the client has read its shadow.
    pub fn plan_kernel_breakpoints(&mut self, shadow: usize) -> Vec<Breakpoint> {
        self.breakpoints.plan_in_kernels(shadow, self.machine.modules())
    }

    /// Says which of those the cubin is loaded with.
    pub fn note_kernel_breakpoints(&mut self, shadow: usize, numbers: BTreeSet<u32>) {
        if !numbers.is_empty() {
            self.machine.source().keep_image(shadow);
        }
        self.breakpoints.in_kernels_mut().note_load(shadow, numbers, self.machine.modules());
    }

    /// If breakpoints in kernels can do the work of all that are requested, returns their numbers. The caller must have
    /// given every module its preview.
    pub fn sufficient_kernel_breakpoints(&self) -> Option<BTreeSet<u32>> {
        let (requested, modules) = (self.breakpoints.requested(), self.machine.modules());
        let serving = self.breakpoints.serving_in_kernels(&requested, modules);
        let is_covered = |&address: &u64| self.breakpoints.in_kernels().covers(address, &serving, modules);
        (modules.were_all_previewed() && requested.iter().all(is_covered)).then(|| serving.into_keys().collect())
    }

    /// Notes a cubin that the program is about to load, in place of a preview.
    pub fn note_module(&mut self, cubin: &[u8]) -> Result<()> {
        self.machine.source().note_preview(cubin)
    }

    /// Says whether every module that was noted or had a preview checks its stores.
    pub fn set_stores_checked(&mut self, are_checked: bool) {
        self.watches.set_stores_checked(are_checked && self.machine.modules().were_all_previewed());
    }

    /// The range that those checks must look for. It may be given to them only while the devices are halted.
    pub fn range_watched_in_kernels(&self) -> Option<Range<u64>> {
        self.watches.range_in_kernels()
    }

    /// Whether some watchpoint works only while the driver is armed.
    pub fn watches_need_driver(&self) -> bool {
        self.watches.need_driver()
    }

    /// Whether a warp is about to trap in added code.
    pub fn has_calling_warp(&mut self) -> Result<bool> {
        self.machine.warps()?;
        Ok(self.machine.source().has_calling_warp())
    }

    /// Whether a warp has stopped at a breakpoint since the last call, even if its condition was false.
    pub fn take_has_been_hit(&mut self) -> bool {
        self.machine.planted_mut().take_has_been_hit()
    }

    /// Whether a kernel is running that has a breakpoint built in. It may not see a change to its switch.
    pub fn runs_kernel_with_breakpoint(&mut self) -> Result<bool> {
        let places = Vec::from_iter(self.machine.residents()?.iter().map(|own| own.warp.id.at(own.grid.entry)));
        let modules = self.machine.modules();
        Ok(places.into_iter().any(|entry| modules.has_gates_at(entry)))
    }

    /// Halts the devices at a moment when no warp is about to call for a debugger, so that it can leave. The switches must
    /// be off. It may take the breakpoints off the devices, and let the warps run a little.
    pub fn halt_for_leaving(&mut self) -> Result<()> {
        const TURN: Duration = Duration::from_millis(20);
        const MOST_TURNS: usize = 100;
        for _ in 0..MOST_TURNS {
            if !self.has_calling_warp()? || self.machine.faults().current().is_some() {
                return Ok(());
            }
            self.breakpoints.clear(&mut self.machine)?;
            self.machine.resume()?;
            std::thread::sleep(TURN);
        }
        Err(Error::Request("a warp stays at a breakpoint in its kernel, and may wait there for a debugger".into()))
    }
}
