//! The driver as a [`Device`], inside the worker process.

use std::collections::{BTreeSet, HashMap};
use std::fs::File;
use std::ops::Range;
use std::path::Path;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use cuda_code::cubin::{Outline, SectionOutline};
use cuda_code::ids::{Bank, DeviceAddress, LaunchId, SectionIndex, WARP_SIZE, lanes_in};

use super::api::{Api, slot};
use super::breakpoints::DriverBreakpoints;
use super::terms::DEADLINE;
use super::{device_info, survey};
use crate::device::interface::Device;
use crate::device::record::Record;
use crate::device::types::{Context, Event, Exception, Grid, Hardware, ModuleId, Residents, Slot, Space, Warp, WarpId};
use crate::driver_codes::explain;
use crate::error::{Error, Result};

/// How long warps may run alone before they are stopped, so that Ctrl-C is heard and a spin is noticed.
const RUN_LIMIT: Duration = Duration::from_millis(600);

mod event {
    pub const IMAGE_LOADED: u32 = 1;
    pub const INTERNAL_ERROR: u32 = 4;
    pub const CONTEXT_CREATED: u32 = 7;
    pub const CONTEXT_DESTROYED: u32 = 8;
    pub const ATTACH_COMPLETE: u32 = 0xa;
    pub const DETACH_COMPLETE: u32 = 0xb;
    pub const IMAGE_UNLOADED: u32 = 0xc;
    pub const FUNCTIONS_LOADED: u32 = 0xd;
    pub const ALL_DEVICES_SUSPENDED: u32 = 0xe;
}

struct Module {
    size: u64,
    loaded_functions: u32,
    /// Its code sections in order of index, each with the address that it has by now.
    code: Vec<SectionOutline>,
}

impl Module {
    /// Returns whether the address is news.
    fn place(&mut self, index: u32, address: u64) -> bool {
        let found = self.code.binary_search_by_key(&SectionIndex(index), |section| section.index);
        found.ok().is_none_or(|found| std::mem::replace(&mut self.code[found].address, address) != address)
    }

    fn holds(&self, address: u64) -> bool {
        self.code.iter().any(|section| address.wrapping_sub(section.address) < section.size)
    }
}

pub(super) struct Driver {
    pub api: Api,
    /// Devices on which the program has made a context. The others hold nothing of its.
    used_devices: BTreeSet<u32>,
    contexts: BTreeSet<Context>,
    modules: HashMap<ModuleId, Module>,
    grids: HashMap<LaunchId, Grid>,
    breakpoints: DriverBreakpoints,
    unacknowledged: bool,
    /// The driver tells of a breakpoint or an exception only by a callback that comes with no event.
    must_look_for_stops: bool,
    is_halted: bool,
    /// About the longest that a call has taken of late. On a GPU that is shared it can be seconds.
    latency: Duration,
}

impl Driver {
    pub fn new(api: Api) -> Self {
        let (used_devices, contexts, modules, grids, breakpoints) = Default::default();
        Self {
            api,
            used_devices,
            contexts,
            modules,
            grids,
            breakpoints,
            unacknowledged: false,
            must_look_for_stops: false,
            is_halted: false,
            latency: Duration::ZERO,
        }
    }

    pub fn start(&mut self, event_pipe: &'static File) -> Result<()> {
        self.api.start(event_pipe)?;
        self.must_look_for_stops = !self.api.announces_stops()?;
        Ok(())
    }

    pub fn prepare_detach(&mut self, resume_flag: u32) -> Result<()> {
        // A device that was suspended now would stay so.
        self.must_look_for_stops = false;
        self.api.prepare_detach(resume_flag)
    }

    /// The device's warps, and the SMs that have had an exception.
    fn warps_of(&mut self, device: u32) -> Result<(Vec<Warp>, Vec<u32>)> {
        let mut warps = Vec::new();
        if !self.api.has(slot::getDeviceInfo) {
            for slot in survey::valid_slots(&self.api, device)? {
                warps.extend(self.warp(slot)?);
            }
            return Ok((warps, survey::faulted_sms(&self.api, device)?));
        }
        let (sizes, stream) = self.api.device_info(device)?;
        let info = device_info::parse(device, &sizes, &stream)?;
        for (mut warp, first_thread) in info.warps {
            let grid = self.grid(device, warp.id.grid)?;
            warp.id.rank = grid.block_dim.flatten(first_thread) / WARP_SIZE;
            warps.push(warp);
        }
        Ok((warps, info.faulted_sms))
    }

    fn translate(&mut self, record: Record) -> Result<Option<Event>> {
        let device = record.u32(4);
        Ok(match record.u32(0) {
            event::CONTEXT_CREATED => {
                self.used_devices.insert(device);
                self.contexts.insert(Context { device, handle: record.u64(12) });
                None
            }
            event::CONTEXT_DESTROYED => {
                self.contexts.remove(&Context { device, handle: record.u64(12) });
                // The context's code goes with it, whether or not each of its modules has an event.
                self.breakpoints.note_unload(|place| place.device == device);
                None
            }
            event::IMAGE_LOADED => {
                let (module, size) = (ModuleId { device, handle: record.u64(32) }, record.u64(24));
                self.used_devices.insert(device);
                // A module that cannot be read costs its symbols, and nothing more.
                let outline = self.api.image(module, true, size).and_then(|image| Ok(Outline::parse(&image)?));
                let outline = outline.inspect_err(|error| tracing::warn!("a GPU module has no symbols: {error}")).ok();
                let code = outline.as_ref().map(|outline| outline.code.clone()).unwrap_or_default();
                self.modules.insert(module, Module { size, loaded_functions: 0, code });
                let is_system = record.u32(40) & 1 == 1;
                outline.map(|outline| Event::ModuleLoaded(module, Outline { is_system, ..outline }))
            }
            event::FUNCTIONS_LOADED => {
                let module = ModuleId { device, handle: record.u64(20) };
                let Some(known) = self.modules.get_mut(&module) else { return Ok(None) };
                // The event counts every function loaded so far.
                let first = std::mem::replace(&mut known.loaded_functions, record.u32(8));
                let count = record.u32(8).saturating_sub(first);
                let mut placed = if count > 0 { self.api.loaded_functions(module, first, count)? } else { Vec::new() };
                let may_repeat = placed.len() > count as usize;
                placed.retain(|&(index, address)| known.place(index, address) || !may_repeat);
                (count > 0).then_some(Event::CodePlaced(module, placed))
            }
            event::IMAGE_UNLOADED => {
                let module = ModuleId { device, handle: record.u64(32) };
                if let Some(gone) = self.modules.remove(&module) {
                    self.breakpoints.note_unload(|place| place.device == device && gone.holds(place.address));
                }
                Some(Event::ModuleUnloaded(module))
            }
            event::ALL_DEVICES_SUSPENDED => Some(Event::Halted),
            event::ATTACH_COMPLETE => Some(Event::Attached),
            event::DETACH_COMPLETE => Some(Event::Detached),
            event::INTERNAL_ERROR => return Err(Error::Lost(format!("it reported {}", explain(record.u32(4))))),
            _ => None,
        })
    }

    fn timed<T>(&mut self, call: impl FnOnce(&Api) -> T) -> T {
        let (start, result) = (Instant::now(), call(&self.api));
        self.latency = start.elapsed().max(self.latency * 3 / 4);
        result
    }

    /// Makes a call that lasts until the warps stop, and says whether they did so by themselves.
    ///
    /// The driver has no way to cancel such a call, and suspending the device does not end it. A breakpoint does,
    /// so a second thread plants one where each warp is. That can upset a call which is merely slow.
    fn with_watchdog(&self, slots: &[Slot], call: impl FnOnce(&Api) -> Result<()>) -> Result<bool> {
        let (api, breakpoints) = (&self.api, &self.breakpoints);
        let limit = (RUN_LIMIT + 4 * self.latency).min(DEADLINE / 3);
        let (finished, finishing) = mpsc::channel::<()>();
        std::thread::scope(|scope| {
            let watchdog = scope.spawn(move || {
                let mut planted = BTreeSet::new();
                while finishing.recv_timeout(limit) == Err(RecvTimeoutError::Timeout) {
                    for &slot in slots {
                        let Ok(state) = api.suspend(slot.device).and_then(|()| api.warp_state(slot)) else { continue };
                        let Some(lane) = lanes_in(Record(&state).u32(32)).next() else { continue };
                        let place = slot.at(lane_state(&state, lane).u64(0));
                        if !breakpoints.contains(place) && api.set_breakpoint(place.device, place.address).is_ok() {
                            planted.insert(place);
                        }
                    }
                    // During the call this restarts only the warps that it is running.
                    slots.first().map(|slot| api.resume(slot.device));
                }
                planted
            });
            let result = call(api);
            drop(finished);
            let planted = watchdog.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
            planted.iter().try_for_each(|place| api.unset_breakpoint(place.device, place.address))?;
            result.map(|()| planted.is_empty())
        })
    }
}

fn lane_state(warp_state: &[u8], lane: u32) -> Record<'_> {
    Record(&warp_state[40 + 24 * lane as usize..])
}

impl Device for Driver {
    fn hardware(&mut self) -> Result<Vec<Hardware>> {
        (0..self.api.device_count()?).map(|device| self.api.hardware(device)).collect()
    }

    fn events(&mut self) -> Result<Vec<Event>> {
        let (mut events, mut unexplained) = (Vec::new(), self.api.take_callback_count());
        for synchronous in [false, true] {
            while let Some(record) = self.api.next_event(synchronous)? {
                self.unacknowledged |= synchronous;
                unexplained = unexplained.saturating_sub(1);
                events.extend(self.translate(Record(&record))?);
            }
        }
        if self.must_look_for_stops && unexplained > 0 && !self.is_halted {
            for &device in &self.used_devices {
                events.extend(survey::has_stopped(&self.api, device)?.then_some(Event::Halted));
            }
        }
        Ok(events)
    }

    fn acknowledge(&mut self) -> Result<()> {
        if std::mem::take(&mut self.unacknowledged) { self.api.acknowledge() } else { Ok(()) }
    }

    fn image(&mut self, module: ModuleId, relocated: bool) -> Result<Vec<u8>> {
        let size = self.modules.get(&module).ok_or_else(|| Error::unavailable("that module"))?.size;
        self.api.image(module, relocated, size)
    }

    fn residents(&mut self) -> Result<Residents> {
        let mut residents = Residents::default();
        for device in self.used_devices.clone() {
            let (warps, faulted_sms) = self.warps_of(device)?;
            residents.warps.extend(warps);
            if !self.api.has(slot::readSmException) {
                // Such a driver says only that there was an exception. A warp that is left may show which.
                let is_shown = residents.warps.iter().any(|warp| warp.exception.is_some() || warp.trapped);
                if !faulted_sms.is_empty() && !is_shown {
                    residents.exceptions.push((device, Exception { code: Exception::UNKNOWN, pc: None }));
                }
                continue;
            }
            for sm in faulted_sms {
                let is_known =
                    |warp: &Warp| (warp.slot.device, warp.slot.sm) == (device, sm) && warp.exception.is_some();
                match self.api.sm_exception(device, sm) {
                    Ok(found) if found.code != 0 => residents.exceptions.push((device, found)),
                    // With no warp to show the fault, passing over this would say that there was none.
                    Err(error) if !residents.warps.iter().any(is_known) => return Err(error),
                    Ok(_) | Err(_) => {}
                }
            }
        }
        Ok(residents)
    }

    fn warp(&mut self, slot: Slot) -> Result<Option<Warp>> {
        let (valid_warps, trapped_warps) = self.api.warp_masks(slot.device, slot.sm)?;
        if valid_warps >> slot.warp & 1 == 0 {
            return Ok(None);
        }
        let state = self.api.warp_state(slot)?;
        let record = Record(&state);
        let (grid, valid, active) = (record.u64(0), record.u32(28), record.u32(32));
        let Some(first) = lanes_in(valid).next() else { return Ok(None) };
        let rank = self.grid(slot.device, grid)?.block_dim.flatten(lane_state(&state, first).dim3(8)) / WARP_SIZE;
        let code = lanes_in(valid).map(|lane| lane_state(&state, lane).u32(20)).find(|&code| code != 0);
        let warp = Warp {
            id: WarpId { device: slot.device, grid, block: record.dim3(16), rank },
            slot,
            valid,
            active,
            trapped: trapped_warps >> slot.warp & 1 == 1,
            pcs: (0..WARP_SIZE).map(|lane| lane_state(&state, lane).u64(0)).collect(),
            exception: code.map(|code| Exception { code, pc: (record.u32(36) != 0).then_some(record.u64(8)) }),
        };
        Ok(Some(warp.compact()))
    }

    fn grid(&mut self, device: u32, id: u64) -> Result<Grid> {
        if let Some(&grid) = self.grids.get(&LaunchId { device, grid: id }) {
            return Ok(grid);
        }
        let info = self.api.grid_info(device, id)?;
        let info = Record(&info);
        let grid = Grid {
            entry: info.u64(40),
            grid_dim: info.dim3(48),
            block_dim: info.dim3(60),
            cluster_dim: info.dim3(88),
            context: info.u64(16),
            apertures: None,
            dynamic_shared: None,
        };
        let grid = grid.with_bank_0(&self.api.hardware(device)?, |size| {
            self.api.read(Space::Global, self.api.constant_bank(device, id, 0).ok()?.start, size as u32).ok()
        });
        self.grids.insert(LaunchId { device, grid: id }, grid);
        Ok(grid)
    }

    fn parent_grid(&mut self, device: u32, grid: u64) -> Result<Option<u64>> {
        Ok(Some(Record(&self.api.grid_info(device, grid)?).u64(76)).filter(|&parent| parent != 0))
    }

    fn contexts(&mut self) -> Result<Vec<Context>> {
        Ok(self.contexts.iter().copied().collect())
    }

    fn shared_size(&mut self, slot: Slot) -> Result<u32> {
        if self.api.has(slot::readWarpResources) {
            return Ok(self.api.resources(slot)?[0]);
        }
        survey::shared_size(&self.api, slot).ok_or_else(|| Error::unavailable("the size of shared memory"))
    }

    fn constant_bank(&mut self, device: u32, grid: u64, bank: u32) -> Result<Range<u64>> {
        self.api.constant_bank(device, grid, bank)
    }

    fn write_dump(&mut self, path: &Path, is_light: bool) -> Result<()> {
        self.api.write_dump(path, is_light)
    }

    fn registers(&mut self, slot: Slot, lane: u32, bank: Bank) -> Result<Vec<u32>> {
        self.api.registers(slot, lane, bank)
    }

    fn return_addresses(&mut self, slot: Slot, lane: u32) -> Result<Vec<u64>> {
        self.api.return_addresses(slot, lane)
    }

    fn read(&mut self, space: Space, address: u64, length: usize) -> Result<Vec<u8>> {
        self.api.read(space, address, length.try_into().map_err(|_| Error::unavailable("so much memory"))?)
    }

    fn write(&mut self, space: Space, address: u64, data: &[u8]) -> Result<()> {
        self.api.write(space, address, data)
    }

    fn write_register(&mut self, slot: Slot, lane: u32, bank: Bank, index: u32, value: u32) -> Result<()> {
        self.api.write_register(slot, lane, bank, index, value)
    }

    fn halt(&mut self) -> Result<()> {
        self.is_halted = true;
        self.used_devices.clone().into_iter().try_for_each(|device| self.timed(|api| api.suspend(device)))
    }

    fn resume(&mut self) -> Result<()> {
        self.grids.clear();
        self.is_halted = false;
        self.used_devices.iter().try_for_each(|&device| self.api.resume(device))
    }

    fn set_breakpoints(&mut self, breakpoints: &[(u32, u64)]) -> Result<()> {
        self.breakpoints.replace(
            &breakpoints.iter().map(|&(device, address)| DeviceAddress { device, address }).collect(),
            |place| self.api.set_breakpoint(place.device, place.address),
            |place| self.api.unset_breakpoint(place.device, place.address),
        )
    }

    fn step(&mut self, slot: Slot) -> Result<bool> {
        Ok(self.timed(|api| api.step(slot))? & !(1 << slot.warp) != 0)
    }

    fn run_until(&mut self, slots: &[Slot], pc: u64, may_spin: bool) -> Result<bool> {
        let Some(&Slot { device, sm, .. }) = slots.first() else { return Ok(true) };
        let mask = slots.iter().fold(0, |mask, slot| mask | 1 << slot.warp);
        let run = |api: &Api| api.run_until(device, sm, mask, pc);
        if may_spin { self.with_watchdog(slots, run) } else { self.timed(run).map(|()| true) }
    }
}
