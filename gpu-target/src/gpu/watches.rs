//! Watchpoints on GPU memory. The hardware has none.
//!
//! What belongs to one lane is watched by stepping its warp. For the rest every store has a breakpoint, at which the
//! lanes' addresses are compared, and the value itself is compared at each launch and whenever the devices halt.

use std::collections::BTreeSet;

use super::{Gpu, Handle, Stop};
use crate::device::{Space, Warp, WarpId};
use crate::window::{Address, Memory};
use crate::{Error, Launches, Result, StoreWatching};
use cuda_code::sass::{Effect, Region};

const LONGEST: u64 = 1 << 20;

/// Whose memory is watched.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Subject {
    Global,
    /// That of this warp's block.
    Shared(WarpId),
    Lane(WarpId, u32),
    /// A parameter. gdb watches every value that an expression uses.
    Unchanging,
}

#[derive(Debug, Clone)]
pub(super) struct Watch {
    /// As the client has it.
    pub address: u64,
    pub length: u64,
    pub subject: Subject,
    value: Vec<u8>,
}

/// A lane that is about to write to watched memory.
#[derive(Debug, Clone)]
pub(super) struct Writer {
    id: WarpId,
    lane: u32,
    description: String,
}

#[derive(Debug, Default)]
pub(super) struct Watches {
    pub list: Vec<Watch>,
    /// The newest launch that has been seen to start: its grid, and its description.
    launch: Option<(u64, String)>,
}

impl Gpu {
    /// Watches for a change. Returns what that will cost, for the user.
    pub fn insert_watchpoint(&mut self, address: u64, length: u64) -> Result<&'static str> {
        let subject = match Address::decode(address) {
            None => Subject::Global,
            Some(Address::Memory { memory: Memory::Shared, view, .. }) => Subject::Shared(self.warp(view.warp)?.id),
            Some(Address::Memory { memory: Memory::Local, view, .. } | Address::Frame { view, .. }) => {
                Subject::Lane(self.warp(view.warp)?.id, view.lane)
            }
            Some(_) => Subject::Unchanging,
        };
        let mut watch = Watch { address, length: length.min(LONGEST), subject, value: Vec::new() };
        let value = self.watched_value(&watch).filter(|_| length <= LONGEST);
        watch.value = value.ok_or_else(|| Error::Request("that GPU memory cannot be read, or is over 1 MiB".into()))?;
        self.remove_watchpoint(address, length);
        self.watches.list.push(watch);
        Ok(match (subject, self.settings.watch_stores) {
            _ if self.is_replaying() => "",
            (Subject::Unchanging, _) => "",
            (Subject::Lane(..), _) => {
                "to watch a lane's own value its warp is stepped alone, at about 15 ms an instruction"
            }
            (Subject::Global, StoreWatching::Never) => {
                "the GPU stops at each launch to compare the watched value, at about 30 ms a launch"
            }
            (Subject::Global, StoreWatching::InGrid(_)) => {
                "the GPU stops at each launch, and in the chosen one at each store, at 30 ms or more a stop"
            }
            _ => {
                "to watch GPU memory every store stops the GPU, for 30 ms with a few warps and 0.8 s with a full GPU. `set cuda watch_stores off` compares global memory at each launch only"
            }
        })
    }

    /// Returns whether there was one.
    pub fn remove_watchpoint(&mut self, address: u64, length: u64) -> bool {
        self.watches.list.extract_if(.., |watch| (watch.address, watch.length) == (address, length)).count() > 0
    }

    /// Removes them all.
    pub fn clear_watchpoints(&mut self) {
        self.watches = Watches::default();
    }

    /// Whether there is a watchpoint, and so work for the driver.
    pub fn is_watching(&self) -> bool {
        !self.watches.list.is_empty()
    }

    /// Whether there are watchpoints, and none of them can fire.
    pub fn watches_in_vain(&self) -> bool {
        self.is_watching() && self.watches.list.iter().all(|watch| watch.subject == Subject::Unchanging)
    }

    pub(super) fn watched_value(&mut self, watch: &Watch) -> Option<Vec<u8>> {
        let bytes = match watch.subject {
            // The warp in the address may exit before the rest of its block.
            Subject::Shared(id) => {
                let Some(Address::Memory { offset, .. }) = Address::decode(watch.address) else { return None };
                let slot = self.warps().ok()?.values().find(|warp| WarpId { rank: id.rank, ..warp.id } == id)?.slot;
                self.device.read(Space::Shared(slot), offset, watch.length as usize)
            }
            _ => self.read(watch.address, watch.length as usize, None),
        };
        bytes.ok().filter(|bytes| bytes.len() as u64 == watch.length)
    }

    /// A listed warp whose own value is watched.
    pub(super) fn watched_warp(&mut self) -> Option<Handle> {
        let owners = self.watches.list.iter().filter_map(|watch| {
            if let Subject::Lane(id, _) = watch.subject { self.listed.handle_of(id) } else { None }
        });
        owners.collect::<Vec<_>>().into_iter().find(|&handle| self.warp(handle).is_ok())
    }

    /// The breakpoints that watching needs, as (device, real address).
    pub(super) fn watch_places(&mut self) -> BTreeSet<(u32, u64)> {
        let has = |is_wanted: fn(Subject) -> bool| self.watches.list.iter().any(|watch| is_wanted(watch.subject));
        let (global, shared) =
            (has(|subject| subject == Subject::Global), has(|subject| matches!(subject, Subject::Shared(_))));
        let in_this_launch = match self.settings.watch_stores {
            StoreWatching::InGrid(grid) => self.watches.launch.as_ref().is_some_and(|launch| launch.0 == grid),
            policy => policy == StoreWatching::Always,
        };
        let mut regions = Vec::from_iter(shared.then_some(Region::Shared));
        regions.extend((global && in_this_launch).then_some(Region::Global));
        let mut places = self.modules.stores(&regions, "", &mut *self.device);
        places.extend(self.modules.kernel_starts(Launches { application: global, system: false }, ""));
        places
    }

    /// The lane, if any, whose next instruction writes to the watched memory.
    pub(super) fn writer_of(&mut self, watch: &Watch, warp: &Warp) -> Option<Writer> {
        let code = self.code_at(warp.id.device, warp.active_pc())?;
        let lane = match watch.subject {
            Subject::Lane(id, lane) => (id == warp.id).then_some(lane)?,
            Subject::Unchanging => return None,
            Subject::Shared(id) if (WarpId { rank: id.rank, ..warp.id }) != id => return None,
            Subject::Global | Subject::Shared(_) => {
                let (instruction, access) = code.instruction().and_then(|found| Some((found, found.access()?)))?;
                let (is_shared, start) = match Address::decode(watch.address) {
                    Some(Address::Memory { offset, .. }) => (true, offset),
                    _ => (false, watch.address),
                };
                let touches =
                    (access.effect != Effect::Load).then(|| self.touches(warp, instruction).ok()).flatten()?;
                let mut inside = touches
                    .into_iter()
                    .filter(|touch| (touch.region == Region::Shared) == is_shared && touch.region != Region::Local);
                inside
                    .find(|touch| {
                        touch.address < start + watch.length && start < touch.address.saturating_add(access.size.into())
                    })?
                    .lane
            }
        };
        let thread = warp.thread(lane, &self.grid(warp.id).ok()?);
        let description = format!(
            "Written by grid {}, block {}, thread {thread}, {}.\n",
            warp.id.grid,
            warp.id.block,
            code.describe()
        );
        Some(Writer { id: warp.id, lane, description })
    }

    pub(super) fn next_writer(&mut self, warp: &Warp) -> Option<Writer> {
        self.watches.list.clone().iter().find_map(|watch| self.writer_of(watch, warp))
    }

    /// Looks at a warp that has stopped at a breakpoint. If it is about to write to watched memory, it does so now.
    pub(super) fn watch_hit(&mut self, warp: &Warp) -> Result<Option<Stop>> {
        if self.watches.list.is_empty() {
            return Ok(None);
        }
        if self.watches.launch.as_ref().is_none_or(|launch| launch.0 < warp.id.grid) {
            let grid = self.grid(warp.id)?;
            self.watches.launch = Some((warp.id.grid, self.kernel_name(warp.id.device, &grid)));
        }
        let Some(writer) = self.next_writer(warp) else { return Ok(None) };
        self.step_once(warp)?;
        let moved = self.find(warp.id)?.filter(|after| self.breakpoints.is_planted_at(after));
        self.note_hits(moved.as_slice());
        self.compare_watches(Some(writer), None)
    }

    /// The stop for a watched value that has changed. One that cannot be read just now has not.
    pub(super) fn compare_watches(&mut self, writer: Option<Writer>, only: Option<Handle>) -> Result<Option<Stop>> {
        for (index, watch) in self.watches.list.clone().into_iter().enumerate() {
            if let Some(value) = self.watched_value(&watch).filter(|value| *value != watch.value) {
                self.watches.list[index].value = value;
                return self.stop_for_watch(&watch, writer, only).map(Some);
            }
        }
        Ok(None)
    }

    /// It is in the writer's warp if that is known and lives, unless `only` one warp may be reported.
    pub(super) fn stop_for_watch(
        &mut self,
        watch: &Watch,
        writer: Option<Writer>,
        only: Option<Handle>,
    ) -> Result<Stop> {
        let note = match (&writer, &self.watches.launch) {
            (Some(writer), _) => writer.description.clone(),
            (None, Some((grid, kernel))) => format!(
                "It changed after grid {grid}, {kernel}, began: by that launch, a copy or the host. To see the launch's stores, run again after `set cuda watch_stores {grid}`.\n"
            ),
            (None, None) => "No store was seen to change it.\n".into(),
        };
        let chosen = only
            .and_then(|warp| self.viewpoint(warp).ok())
            .and_then(|view| Some((self.warp(view.warp).ok()?.id, view.lane)));
        let own =
            writer.map(|writer| (writer.id, writer.lane)).filter(|own| chosen.is_none_or(|chosen| chosen.0 == own.0));
        let any = self.warps()?.values().next().map(|warp| (warp.id, warp.leader()));
        let mut places = [own, chosen, any].into_iter().flatten();
        let place = places.find(|&(id, lane)| {
            self.find(id).is_ok_and(|warp| warp.is_some_and(|warp| cuda_code::ids::has_lane(warp.valid, lane)))
        });
        let warp = place.map(|(id, lane)| self.stop_in(id, lane)).transpose()?;
        let address = self.watched_value(watch).map(|_| watch.address);
        Ok(Stop::Watched {
            warp,
            address,
            note: note + if address.is_some() { "" } else { "It has no value before this.\n" },
        })
    }
}
