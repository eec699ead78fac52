//! The breakpoints that the stub plants for its own settings: at the start of each kernel, and in autostep ranges.
//!
//! An autostep range is not stepped instruction by instruction, which would take 15 ms for each in each warp. It has a
//! breakpoint on every load, store and atomic. There all the lanes' addresses are checked, and only a warp with a bad
//! one is stepped, to see whether it faults.

use std::collections::{BTreeSet, HashSet};

use super::accesses::Touch;
use super::{Gpu, Stop};
use crate::device::{Warp, WarpId};
use crate::{Extent, Launches, Place, Result, Settings};
use cuda_code::sass::{Effect, Region};

#[derive(Debug, Default)]
pub(super) struct OwnStops {
    /// The stable addresses of the instructions to check, in as many images as have been searched.
    checked: BTreeSet<u64>,
    searched_images: usize,
    /// Launches that have had a stop.
    pub launched: HashSet<(u32, u64)>,
    /// Those of the awaited kernel, in order.
    awaited: Vec<(u32, u64)>,
    /// The last bad addresses that were seen before their use, with the warp and the real PC.
    pub suspect: Option<(WarpId, u64, Vec<Touch>)>,
}

impl Gpu {
    /// They take effect at the next resume.
    pub fn configure(&mut self, settings: Settings) {
        if self.settings.lists_all_warps && !settings.lists_all_warps {
            self.listed.keep_only(self.focus);
        }
        self.settings = settings;
        (self.own_stops.checked, self.own_stops.searched_images) = Default::default();
    }

    /// The stable addresses of the instructions there, in the images so far.
    pub fn instructions_at(&self, place: &Place, extent: Extent) -> BTreeSet<u64> {
        self.modules.image_starts().flat_map(|start| place.instructions(extent, &start)).collect()
    }

    /// The name of the source file at a stable address.
    pub fn source_file(&self, address: u64) -> Option<String> {
        Some(self.modules.code(address)?.source()?.0.into())
    }

    /// As (device, real address).
    pub(super) fn own_places(&mut self) -> BTreeSet<(u32, u64)> {
        for start in self.modules.image_starts().skip(self.own_stops.searched_images) {
            let enabled = self.settings.autosteps.iter().filter(|autostep| autostep.is_enabled);
            let addresses = enabled.flat_map(|autostep| autostep.place.instructions(autostep.extent, &start));
            let touches_memory = |address: &u64| {
                start.image.cubin.instruction(address - start.address()).is_some_and(|found| found.access().is_some())
            };
            self.own_stops.checked.extend(addresses.filter(touches_memory));
            self.own_stops.searched_images += 1;
        }
        let checked = self.own_stops.checked.iter().flat_map(|&address| self.modules.real_addresses(address));
        let mut places: BTreeSet<_> =
            checked.chain(self.modules.kernel_starts(self.settings.break_on_launch, "")).collect();
        places.extend(self.awaited_starts());
        if let Some(kernel) = &self.settings.checked_kernels {
            places.extend(self.modules.stores(&[Region::Global, Region::Shared], kernel, &mut *self.device));
        }
        &places | &self.watch_places()
    }

    fn awaited_starts(&self) -> impl Iterator<Item = (u32, u64)> {
        let application = Launches { application: true, system: false };
        self.settings.awaited.iter().flat_map(move |awaited| self.modules.kernel_starts(application, &awaited.kernel))
    }

    /// How many launches of the awaited kernel have started.
    pub fn awaited_launches(&self) -> usize {
        self.own_stops.awaited.len()
    }

    fn is_awaited(&mut self, warp: &Warp) -> bool {
        let (launch, is_start) = (
            (warp.id.device, warp.id.grid),
            self.awaited_starts().any(|start| start == (warp.id.device, warp.active_pc())),
        );
        let seen = &mut self.own_stops.awaited;
        seen.extend((is_start && !seen.contains(&launch)).then_some(launch));
        is_start
            && self.settings.awaited.as_ref().is_some_and(|awaited| {
                awaited.block == warp.id.block && seen.get(awaited.launch.wrapping_sub(1)) == Some(&launch)
            })
    }

    /// The stop for a warp that has hit a breakpoint, if that is at the start of a launch that has had none.
    pub(super) fn launch_stop(&mut self, warp: &Warp) -> Result<Option<Stop>> {
        let is_new = !self.own_stops.launched.contains(&(warp.id.device, warp.id.grid))
            && self
                .modules
                .kernel_starts(self.settings.break_on_launch, "")
                .any(|start| start == (warp.id.device, warp.active_pc()));
        (is_new || self.is_awaited(warp)).then(|| self.stop_in(warp.id, warp.leader()).map(Stop::Launched)).transpose()
    }

    /// If the warp is at an instruction to check, notes any bad address. Returns whether there is one.
    pub(super) fn check_addresses(&mut self, warp: &Warp) -> Result<bool> {
        let checks_stores = self.settings.checked_kernels.is_some();
        let is_checking = checks_stores || !self.own_stops.checked.is_empty();
        let Some(code) = is_checking.then(|| self.code_at(warp.id.device, warp.active_pc())).flatten() else {
            return Ok(false);
        };
        let found = code.instruction().and_then(|found| Some((found, found.access()?)));
        let is_listed = self.own_stops.checked.contains(&code.address());
        let Some((instruction, access)) =
            found.filter(|(_, access)| is_listed || (checks_stores && access.effect != Effect::Load))
        else {
            return Ok(false);
        };
        let touches = self.touches(warp, instruction)?;
        let bad = self.bad_touches(warp, touches, access.size);
        let is_bad = !bad.is_empty();
        if is_bad {
            self.own_stops.suspect = Some((warp.id, warp.active_pc(), bad));
        }
        Ok(is_bad)
    }
}
