//! Watchpoints on GPU memory. The hardware has none.
//!
//! What belongs to one lane is watched by stepping its warp. For the rest, every store has a breakpoint, at which the
//! lanes' addresses are compared. The value itself is compared at each launch, and whenever the devices halt.
//!
//! Where the kernels check their own stores, one range of global memory needs no breakpoint at all.

use std::collections::BTreeSet;
use std::ops::Range;

use cuda_code::ids::{DeviceAddress, has_lane};
use cuda_code::sass::{Effect, Region};

use super::stop::Stop;
use super::stopping::stop_in;
use crate::device::types::{Space, Warp, WarpId};
use crate::error::{Error, Result};
use crate::inspect::accesses::next_accesses;
use crate::inspect::coordinates::kernel_name;
use crate::inspect::memory::ClientMemory;
use crate::modules::loaded::Launches;
use crate::settings::{Settings, StoreWatching};
use crate::state::lane::Handles;
use crate::state::machine::Machine;
use crate::state::warp_list::WarpList;
use crate::view::handle::Handle;
use crate::view::window::{Address, Memory};

/// The most bytes that one watchpoint can cover.
const LONGEST: u64 = 1 << 20;

/// Whose memory is watched.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Subject {
    Global,
    /// The shared memory of this warp's block.
    Shared(WarpId),
    /// The registers or local memory of one lane of this warp.
    Lane(WarpId, u32),
    /// A kernel's parameter, which never changes. gdb watches every value that an expression uses, so these come up.
    Unchanging,
}

#[derive(Debug, Clone)]
pub(crate) struct Watch {
    /// The address that the client gave.
    pub address: u64,
    pub length: u64,
    pub subject: Subject,
    value: Vec<u8>,
}

/// A lane that is about to write to watched memory.
#[derive(Debug, Clone)]
pub(crate) struct Writer {
    id: WarpId,
    lane: u32,
    description: String,
}

#[derive(Debug, Default)]
pub(crate) struct Watches {
    list: Vec<Watch>,
    /// The one that the client has lifted for a stop. It may have changed unseen before that, if the kernels watched it.
    lifted: Option<Watch>,
    /// The one whose change the client has yet to hear of, with the value before that.
    unreported: Option<Watch>,
    policy: StoreWatching,
    /// Every module was loaded with checks before its stores.
    are_stores_checked: bool,
    /// The newest launch that has been seen to start: its grid, and its description.
    launch: Option<(u64, String)>,
}

impl Watches {
    /// The same settings, and the watchpoints too if they work with no driver.
    pub fn successor(&self) -> Self {
        let list = if self.need_driver() { Vec::new() } else { self.list.clone() };
        Self { list, lifted: self.lifted.clone(), unreported: None, launch: None, ..*self }
    }

    pub fn clear(&mut self) {
        (self.list, self.lifted, self.unreported, self.launch) = Default::default();
    }

    /// Says that the user has written to memory, which is no change to report.
    pub fn note_own_write(&mut self) {
        self.lifted = None;
    }

    /// Puts the value from before an unreported change into bytes that were read at `address`.
    pub fn hide_unreported_change(&self, address: u64, bytes: &mut [u8]) {
        let Some(Watch { address: start, value, .. }) = &self.unreported else { return };
        for (index, byte) in (0..).zip(bytes) {
            *byte = value.get(address.wrapping_add(index).wrapping_sub(*start) as usize).copied().unwrap_or(*byte);
        }
    }

    pub fn note_reported(&mut self) {
        self.unreported = None;
    }

    pub fn set_stores_checked(&mut self, are_checked: bool) {
        self.are_stores_checked = are_checked;
    }

    /// The range that the kernels are to watch by themselves. They can watch only one.
    pub fn range_in_kernels(&self) -> Option<Range<u64>> {
        let mut global = self.list.iter().filter(|watch| watch.subject == Subject::Global);
        let is_possible = self.are_stores_checked && self.policy == StoreWatching::Always;
        let only = global.next().filter(|_| is_possible && global.next().is_none())?;
        Some(only.address..only.address + only.length)
    }

    /// Whether they are more than the kernels can watch by themselves.
    pub fn need_driver(&self) -> bool {
        let is_of_warp = |watch: &Watch| matches!(watch.subject, Subject::Shared(_) | Subject::Lane(..));
        self.is_watching() && (self.range_in_kernels().is_none() || self.list.iter().any(is_of_warp))
    }

    pub fn configure(&mut self, settings: &Settings) {
        self.policy = settings.watch_stores;
    }

    pub fn all(&self) -> &[Watch] {
        &self.list
    }

    /// Watches for a change. Returns what that will cost, for the user.
    pub fn insert(
        &mut self,
        machine: &mut Machine,
        warps: &WarpList,
        address: u64,
        length: u64,
    ) -> Result<&'static str> {
        let subject = match Address::decode(address) {
            None => Subject::Global,
            Some(Address::Memory { memory: Memory::Shared, view, .. }) => {
                Subject::Shared(warps.warp(machine, view.warp)?.id)
            }
            Some(Address::Memory { memory: Memory::Local, view, .. } | Address::Frame { view, .. }) => {
                Subject::Lane(warps.warp(machine, view.warp)?.id, view.lane)
            }
            Some(_) => Subject::Unchanging,
        };
        let mut watch = Watch { address, length: length.min(LONGEST), subject, value: Vec::new() };
        let value = watched_value(machine, warps, &watch).filter(|_| length <= LONGEST);
        watch.value = value.ok_or_else(|| Error::Request("that GPU memory cannot be read, or is over 1 MiB".into()))?;
        self.remove(address, length);
        self.list.push(self.lifted.take_if(|old| (old.address, old.length) == (address, length)).unwrap_or(watch));
        Ok(match (subject, self.policy) {
            _ if machine.timeline().is_ok_and(|timeline| timeline.has_steps()) => "",
            (Subject::Unchanging, _) => "",
            (Subject::Lane(..), _) => {
                "to watch a lane's own value its warp is stepped alone, at about 15 ms an instruction"
            }
            (Subject::Global, _) if self.range_in_kernels().is_some() => {
                "the kernels watch this memory by themselves. A change by a copy, a memset or a bulk store is seen up to 30 s late, or not at all if the program ends first"
            }
            (Subject::Global, StoreWatching::Never) => {
                "the GPU stops at each launch to compare the watched value, at about 30 ms a launch"
            }
            (Subject::Global, StoreWatching::InGrid(_)) => {
                "the GPU stops at each launch, and in the chosen one at each store, at 30 ms or more a stop"
            }
            _ => {
                "to watch GPU memory every store stops the GPU, for 30 ms with a few warps and 0.8 s with a full GPU. `set cuda watch_stores off` compares global memory at each launch only, and with --kernel-watchpoints one global watchpoint costs little"
            }
        })
    }

    /// Removes a watchpoint, and returns whether there was one.
    pub fn remove(&mut self, address: u64, length: u64) -> bool {
        // A client lifts its watchpoints before the user can look at anything.
        self.unreported = None;
        let is_in_kernels = self.range_in_kernels() == Some(address..address.wrapping_add(length));
        let removed = self.list.extract_if(.., |watch| (watch.address, watch.length) == (address, length)).last();
        let was_there = removed.is_some();
        if is_in_kernels {
            self.lifted = removed;
        }
        was_there
    }

    /// Whether there is a watchpoint.
    pub fn is_watching(&self) -> bool {
        !self.list.is_empty()
    }

    /// Whether there are watchpoints, and none of them can fire.
    pub fn is_in_vain(&self) -> bool {
        self.is_watching() && self.list.iter().all(|watch| watch.subject == Subject::Unchanging)
    }

    /// A listed warp whose own value is watched.
    pub fn watched_warp(&self, machine: &mut Machine, warps: &WarpList) -> Option<Handle> {
        let owners = self
            .list
            .iter()
            .filter_map(|watch| if let Subject::Lane(id, _) = watch.subject { warps.handle_of(id) } else { None });
        owners.collect::<Vec<_>>().into_iter().find(|&handle| warps.warp(machine, handle).is_ok())
    }

    /// The real places at which the watchpoints need breakpoints.
    pub fn places(&self, machine: &mut Machine) -> BTreeSet<DeviceAddress> {
        let has = |is_wanted: fn(Subject) -> bool| self.list.iter().any(|watch| is_wanted(watch.subject));
        let global = has(|subject| subject == Subject::Global) && self.range_in_kernels().is_none();
        let shared = has(|subject| matches!(subject, Subject::Shared(_)));
        let in_this_launch = match self.policy {
            StoreWatching::InGrid(grid) => self.launch.as_ref().is_some_and(|launch| launch.0 == grid),
            policy => policy == StoreWatching::Always,
        };
        let mut regions = Vec::from_iter(shared.then_some(Region::Shared));
        regions.extend((global && in_this_launch).then_some(Region::Global));
        let mut places = machine.source().stores(&regions, "");
        places.extend(machine.modules().kernel_starts(Launches { application: global, system: false }, ""));
        places
    }

    /// The lane, if any, whose next instruction writes to any watched memory.
    pub fn next_writer(&self, machine: &mut Machine, warp: &Warp) -> Option<Writer> {
        self.list.iter().find_map(|watch| writer_of(machine, watch, warp))
    }

    /// Looks at a warp that has stopped at a breakpoint. If it is about to write to watched memory, it does so now.
    pub fn examine_hit(&mut self, machine: &mut Machine, warps: &mut WarpList, warp: &Warp) -> Result<Option<Stop>> {
        if self.list.is_empty() {
            return Ok(None);
        }
        if self.launch.as_ref().is_none_or(|launch| launch.0 < warp.id.grid) {
            let grid = machine.grid(warp.id)?;
            self.launch = Some((warp.id.grid, kernel_name(machine, warp.id.device, &grid)));
        }
        let Some(writer) = self.next_writer(machine, warp) else { return Ok(None) };
        machine.step_once(warp)?;
        let moved = machine.find(warp.id)?.filter(|after| machine.planted().is_under(after));
        machine.note_hits(moved.as_slice());
        self.compare(machine, warps, Some(writer), None)
    }

    /// Returns the stop for a watched value that has changed. A value that cannot be read just now counts as unchanged.
    pub fn compare(
        &mut self,
        machine: &mut Machine,
        warps: &mut WarpList,
        writer: Option<Writer>,
        only: Option<Handle>,
    ) -> Result<Option<Stop>> {
        (self.lifted, self.unreported) = (None, None);
        for (index, watch) in self.list.clone().into_iter().enumerate() {
            if let Some(value) = watched_value(machine, warps, &watch).filter(|value| *value != watch.value) {
                self.list[index].value = value;
                self.unreported = Some(watch.clone());
                return self.stop_for(machine, warps, &watch, writer, only).map(Some);
            }
        }
        Ok(None)
    }

    /// Makes the stop for a change. It is in the writer's warp if that is known and lives, unless `only` one warp may
    /// be reported.
    pub fn stop_for(
        &self,
        machine: &mut Machine,
        warps: &mut WarpList,
        watch: &Watch,
        writer: Option<Writer>,
        only: Option<Handle>,
    ) -> Result<Stop> {
        let note = match (&writer, &self.launch) {
            (Some(writer), _) => writer.description.clone(),
            (None, _) if watch.subject == Subject::Global && self.range_in_kernels().is_some() => {
                "No store was seen to change it. A copy, a memset or a bulk store may have, some time before this stop.\n".into()
            }
            (None, Some((grid, kernel))) => format!(
                "It changed after grid {grid}, {kernel}, began: by that launch, a copy or the host. To see the launch's stores, run again after `set cuda watch_stores {grid}`.\n"
            ),
            (None, None) => "No store was seen to change it.\n".into(),
        };
        let chosen = only
            .and_then(|warp| warps.viewpoint(machine, warp).ok())
            .and_then(|view| Some((warps.warp(machine, view.warp).ok()?.id, view.lane)));
        let own =
            writer.map(|writer| (writer.id, writer.lane)).filter(|own| chosen.is_none_or(|chosen| chosen.0 == own.0));
        let any = machine.warps()?.values().next().map(|warp| (warp.id, warp.leader()));
        let mut places = [own, chosen, any].into_iter().flatten();
        let place = places
            .find(|&(id, lane)| machine.find(id).is_ok_and(|warp| warp.is_some_and(|warp| has_lane(warp.valid, lane))));
        let warp = place.map(|(id, lane)| stop_in(machine, warps, id, lane)).transpose()?;
        let address = watched_value(machine, warps, watch).map(|_| watch.address);
        Ok(Stop::Watched {
            warp,
            address,
            note: note + if address.is_some() { "" } else { "It has no value before this.\n" },
        })
    }
}

/// Reads the watched bytes, if all of them can be read now.
pub(crate) fn watched_value(machine: &mut Machine, warps: &WarpList, watch: &Watch) -> Option<Vec<u8>> {
    let bytes = match watch.subject {
        // The warp in the address may exit before the rest of its block.
        Subject::Shared(id) => {
            let Some(Address::Memory { offset, .. }) = Address::decode(watch.address) else { return None };
            let slot = machine.warps().ok()?.values().find(|warp| warp.id.is_in_block_of(id))?.slot;
            machine.source().read(Space::Shared(slot), offset, watch.length as usize)
        }
        _ => ClientMemory::new(machine, warps).read(watch.address, watch.length as usize, None),
    };
    bytes.ok().filter(|bytes| bytes.len() as u64 == watch.length)
}

/// The lane, if any, whose next instruction writes to the watched memory.
pub(crate) fn writer_of(machine: &mut Machine, watch: &Watch, warp: &Warp) -> Option<Writer> {
    let code = machine.code_at(warp.place())?;
    let lane = match watch.subject {
        Subject::Lane(id, lane) => (id == warp.id).then_some(lane)?,
        Subject::Unchanging => return None,
        Subject::Shared(id) if !warp.id.is_in_block_of(id) => return None,
        Subject::Global | Subject::Shared(_) => {
            let (instruction, access) = code.instruction().and_then(|found| Some((found, found.access()?)))?;
            let (is_shared, start) = match Address::decode(watch.address) {
                Some(Address::Memory { offset, .. }) => (true, offset),
                _ => (false, watch.address),
            };
            let lane_accesses =
                (access.effect != Effect::Load).then(|| next_accesses(machine, warp, instruction).ok()).flatten()?;
            let mut inside = lane_accesses.into_iter().filter(|lane_access| {
                (lane_access.region == Region::Shared) == is_shared && lane_access.region != Region::Local
            });
            inside
                .find(|lane_access| {
                    lane_access.address < start + watch.length
                        && start < lane_access.address.saturating_add(access.size.into())
                })?
                .lane
        }
    };
    let thread = warp.thread(lane, &machine.grid(warp.id).ok()?);
    let description =
        format!("Written by grid {}, block {}, thread {thread}, {}.\n", warp.id.grid, warp.id.block, code.describe());
    Some(Writer { id: warp.id, lane, description })
}
