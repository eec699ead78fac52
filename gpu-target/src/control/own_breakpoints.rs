//! The breakpoints that the stub plants for its own settings: at the start of kernels, and on accesses to check.
//!
//! An autostep range is not stepped instruction by instruction, which would take 15 ms for each in each warp. It has a
//! breakpoint on every load, store and atomic. There all the lanes' addresses are checked, and only a warp with a bad
//! one is stepped, to see whether it faults.

use std::collections::BTreeSet;

use cuda_code::ids::{DeviceAddress, LaunchId};
use cuda_code::sass::{Effect, Region};

use crate::device::types::Warp;
use crate::error::Result;
use crate::inspect::accesses::{bad_accesses, next_accesses};
use crate::modules::loaded::{Launches, Modules};
use crate::settings::Settings;
use crate::state::machine::Machine;

#[derive(Debug, Default)]
pub(crate) struct OwnBreakpoints {
    settings: Settings,
    /// The stable addresses of the instructions in autostep ranges that use memory.
    checked: BTreeSet<u64>,
    /// The images whose numbers are below this have been searched for such instructions.
    searched_images: usize,
    /// The launches of the kernel that a recording waits for, in order.
    awaited: Vec<LaunchId>,
}

impl OwnBreakpoints {
    /// The same settings, with nothing seen yet.
    pub fn successor(&self) -> Self {
        Self { settings: self.settings.clone(), ..Self::default() }
    }

    pub fn configure(&mut self, settings: &Settings) {
        (self.settings, self.checked, self.searched_images) = (settings.clone(), BTreeSet::new(), 0);
    }

    /// Forgets the instructions of images that have been retired.
    pub fn forget_retired(&mut self, modules: &Modules) {
        self.checked.retain(|&address| modules.code(address).is_some());
    }

    /// Where the settings need breakpoints, in the code that is loaded now.
    pub fn places(&mut self, machine: &mut Machine) -> BTreeSet<DeviceAddress> {
        let modules = machine.modules();
        self.search_new_images(modules);
        let mut places: BTreeSet<_> =
            self.checked.iter().flat_map(|&address| modules.real_addresses(address)).collect();
        places.extend(modules.kernel_starts(self.settings.break_on_launch, ""));
        places.extend(self.awaited_starts(modules));
        if let Some(kernel) = &self.settings.checked_kernels {
            places.extend(machine.source().stores(&[Region::Global, Region::Shared], kernel));
        }
        places
    }

    fn search_new_images(&mut self, modules: &Modules) {
        for start in modules.images().starts_from(self.searched_images) {
            let enabled = self.settings.autosteps.iter().filter(|autostep| autostep.is_enabled);
            let addresses = enabled.flat_map(|autostep| autostep.place.instructions(autostep.extent, &start));
            let uses_memory = |address: &u64| {
                start.image.cubin.instruction(address - start.address()).is_some_and(|found| found.access().is_some())
            };
            self.checked.extend(addresses.filter(uses_memory));
        }
        self.searched_images = modules.images().count();
    }

    fn awaited_starts(&self, modules: &Modules) -> impl Iterator<Item = DeviceAddress> {
        self.settings.awaited.iter().flat_map(|awaited| modules.kernel_starts(Launches::APPLICATION, &awaited.kernel))
    }

    /// How many launches of the awaited kernel have started.
    pub fn awaited_launches(&self) -> usize {
        self.awaited.len()
    }

    /// Counts the warp's launch if it is of the awaited kernel. Returns whether the warp starts the awaited block.
    fn note_awaited(&mut self, modules: &Modules, warp: &Warp) -> bool {
        if !self.awaited_starts(modules).any(|start| start == warp.place()) {
            return false;
        }
        let launch = warp.id.launch();
        if !self.awaited.contains(&launch) {
            self.awaited.push(launch);
        }
        self.settings.awaited.as_ref().is_some_and(|awaited| {
            awaited.block == warp.id.block && self.awaited.get(awaited.launch.wrapping_sub(1)) == Some(&launch)
        })
    }

    /// Whether a warp that has hit a breakpoint is at the start of a launch that must make a stop.
    pub fn is_launch_stop(&mut self, machine: &Machine, warp: &Warp) -> bool {
        let is_first_stop = !machine.launches().has_stopped(warp.id.launch())
            && machine.modules().kernel_starts(self.settings.break_on_launch, "").any(|start| start == warp.place());
        is_first_stop || self.note_awaited(machine.modules(), warp)
    }

    /// If the warp is at an instruction to check, notes any bad address. Returns whether there is one.
    pub fn check_addresses(&self, machine: &mut Machine, warp: &Warp) -> Result<bool> {
        let checks_stores = self.settings.checked_kernels.is_some();
        if !checks_stores && self.checked.is_empty() {
            return Ok(false);
        }
        let Some(code) = machine.code_at(warp.place()) else { return Ok(false) };
        let Some((instruction, access)) = code.instruction().and_then(|found| Some((found, found.access()?))) else {
            return Ok(false);
        };
        let is_checked = self.checked.contains(&code.address()) || (checks_stores && access.effect != Effect::Load);
        if !is_checked {
            return Ok(false);
        }
        let accesses = next_accesses(machine, warp, instruction)?;
        let bad = bad_accesses(machine, warp, accesses, access.size)?;
        if bad.is_empty() {
            return Ok(false);
        }
        machine.faults_mut().foresee(warp, bad);
        Ok(true)
    }
}
