//! The devices of one process: whether they run, what is on them, and why they have stopped.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::rc::Rc;

use cuda_code::ids::{Bank, DeviceAddress};
use cuda_code::sass::{Flow, INSTRUCTION_SIZE};

use super::faults::{Fault, Faults};
use super::launch_numbers::SeenLaunches;
use super::planted::{Hit, Planted};
use super::snapshot::{LaneValues, Snapshot, Stack};
use super::source::Source;
use crate::device::interface::Device;
use crate::device::timeline::Timeline;
use crate::device::types::{Grid, ModuleId, Slot, Space, Warp, WarpId};
use crate::driver_codes::code::WARP_RESUME_NOT_POSSIBLE;
use crate::error::{Error, Result};
use crate::modules::code::Code;
use crate::modules::loaded::Modules;
use crate::settings::Settings;

/// A resident warp, with its launch.
#[derive(Debug, Clone)]
pub(crate) struct Resident {
    pub warp: Warp,
    pub grid: Grid,
    /// The number by which users name the launch.
    pub kernel: u32,
}

/// Asking for a warp halts the devices. Every halt notes the faults and breakpoint hits that it finds, so that none is
/// lost when the devices were halted for some other reason.
#[derive(Default)]
pub(crate) struct Machine {
    source: Source,
    is_halted: bool,
    snapshot: Snapshot,
    launches: SeenLaunches,
    planted: Planted,
    faults: Faults,
    only_device: Option<u32>,
    complaints: Vec<String>,
}

impl Machine {
    pub fn connect(&mut self, device: Box<dyn Device>) {
        self.source.connect(device);
        (self.is_halted, self.snapshot) = (false, Snapshot::default());
    }

    /// A machine with the same images and no device.
    pub fn disconnected(&self) -> Self {
        let (source, faults) = (self.source.disconnected(), self.faults.successor());
        Self { source, faults, only_device: self.only_device, ..Self::default() }
    }

    pub fn source(&mut self) -> &mut Source {
        &mut self.source
    }

    pub fn modules(&self) -> &Modules {
        self.source.modules()
    }

    pub fn launches(&self) -> &SeenLaunches {
        &self.launches
    }

    pub fn launches_mut(&mut self) -> &mut SeenLaunches {
        &mut self.launches
    }

    pub fn planted(&self) -> &Planted {
        &self.planted
    }

    pub fn planted_mut(&mut self) -> &mut Planted {
        &mut self.planted
    }

    pub fn faults(&self) -> &Faults {
        &self.faults
    }

    pub fn faults_mut(&mut self) -> &mut Faults {
        &mut self.faults
    }

    pub fn is_halted(&self) -> bool {
        self.is_halted
    }

    pub fn source_copy(&self, path: &str) -> Option<String> {
        self.source.source_copy(path)
    }

    /// The one device whose warps the user wants to see, if they have chosen one.
    pub fn only_device(&self) -> Option<u32> {
        self.only_device
    }

    pub fn configure(&mut self, settings: &Settings) {
        self.only_device = settings.only_device;
    }

    /// Keeps a problem that stopped nothing, for the user to hear.
    pub fn complain(&mut self, complaint: String) {
        self.complaints.push(complaint);
    }

    pub fn take_complaints(&mut self) -> Vec<String> {
        [self.source.take_complaints(), std::mem::take(&mut self.complaints)].concat()
    }
}

// Reading.
impl Machine {
    /// Every resident warp, on every device.
    pub fn warps(&mut self) -> Result<&BTreeMap<WarpId, Warp>> {
        self.halt()?;
        if self.snapshot.warps.is_none() {
            let residents = self.source.residents()?;
            let warps: BTreeMap<_, _> = residents.warps.into_iter().map(|warp| (warp.id, warp)).collect();
            self.launches.note_residents(&warps.keys().map(|id| id.launch()).collect());
            (self.snapshot.warps, self.snapshot.exceptions) = (Some(warps), residents.exceptions);
        }
        Ok(self.snapshot.warps.get_or_insert_default())
    }

    /// The warps that the user wants to see, in launch order.
    pub fn residents(&mut self) -> Result<Vec<Resident>> {
        let only = self.only_device;
        let warps: Vec<Warp> =
            self.warps()?.values().filter(|warp| only.is_none_or(|only| only == warp.id.device)).cloned().collect();
        let with_launch = |warp: Warp| {
            Ok(Resident { grid: self.grid(warp.id)?, kernel: self.launches.number(warp.id.launch())?, warp })
        };
        warps.into_iter().map(with_launch).collect()
    }

    /// Returns `None` if the warp has exited.
    pub fn find(&mut self, id: WarpId) -> Result<Option<Warp>> {
        Ok(self.warps()?.get(&id).cloned())
    }

    /// The live warps of the block that a warp belongs to.
    pub fn block_of(&mut self, id: WarpId) -> Result<Vec<Warp>> {
        let block = WarpId { rank: 0, ..id }..=WarpId { rank: u32::MAX, ..id };
        Ok(self.warps()?.range(block).map(|(_, warp)| warp.clone()).collect())
    }

    /// The launch that a warp belongs to.
    pub fn grid(&mut self, id: WarpId) -> Result<Grid> {
        let launch = id.launch();
        if !self.snapshot.grids.contains_key(&launch) {
            self.snapshot.grids.insert(launch, self.source.grid(launch)?);
        }
        Ok(self.snapshot.grids[&launch])
    }

    /// One register file of a lane.
    pub fn registers(&mut self, slot: Slot, lane: u32, bank: Bank) -> Result<Rc<[u32]>> {
        let key = (slot, lane, bank);
        if !self.snapshot.registers.contains_key(&key) {
            self.snapshot.registers.insert(key, self.source.registers(slot, lane, bank)?.into());
        }
        Ok(self.snapshot.registers[&key].clone())
    }

    /// One register of a lane, if the lane has it.
    pub fn register(&mut self, slot: Slot, lane: u32, bank: Bank, index: u32) -> Result<Option<u32>> {
        // A recording searches the history of each register that it is asked for, so it is not asked for the whole file.
        match self.source.timeline() {
            Some(timeline) => Ok(timeline.register(slot, bank, index).and_then(|all| all.get(lane as usize).copied())),
            None => Ok(self.registers(slot, lane, bank)?.get(index as usize).copied()),
        }
    }

    /// The cache for a warp's variables. It is emptied whenever a lane may have changed, and when another warp needs it.
    pub fn lane_values(&mut self, warp: WarpId) -> &mut Vec<LaneValues> {
        let (owner, values) = &mut self.snapshot.lane_values;
        if std::mem::replace(owner, warp) != warp {
            values.clear();
        }
        values
    }

    /// The cache for a lane's call stack. It is emptied whenever the lane may have changed.
    pub fn stack(&mut self, slot: Slot, lane: u32) -> &mut Stack {
        self.snapshot.stacks.entry((slot, lane)).or_default()
    }

    /// What is at a real address. This makes an image of its module.
    pub fn code_at(&mut self, place: DeviceAddress) -> Option<Code> {
        self.source.code_at(place)
    }

    /// Whether an image was loaded with checks or breakpoints, which overwrite registers that the program has finished with.
    pub fn has_added_tests_in(&self, image: usize) -> bool {
        self.faults.checked_program().is_some() || self.modules().has_added_tests_in(image)
    }

    /// The address that the client knows code by. Code in no module keeps its real one.
    pub fn stable_address(&mut self, place: DeviceAddress) -> u64 {
        self.code_at(place).map_or(place.address, |code| code.address())
    }

    pub fn is_recording(&mut self) -> bool {
        self.source.timeline().is_some()
    }

    /// The recording's line of time, to search in. Use [`Self::seek`] to move along it.
    pub fn timeline(&mut self) -> Result<&dyn Timeline> {
        Ok(self.source.timeline().ok_or(Error::ReadOnly)?)
    }

    pub fn write_dump(&mut self, path: &Path, is_light: bool) -> Result<()> {
        self.halt()?;
        self.source.write_dump(path, is_light)
    }
}

// Changing memory, registers and breakpoints.
impl Machine {
    pub fn write(&mut self, space: Space, address: u64, data: &[u8]) -> Result<()> {
        self.snapshot.forget_lanes();
        self.source.write(space, address, data)
    }

    pub fn write_register(&mut self, slot: Slot, lane: u32, bank: Bank, index: u32, value: u32) -> Result<()> {
        self.snapshot.forget_lanes();
        self.source.write_register(slot, lane, bank, index, value)
    }

    /// Makes these the only breakpoints on the halted devices.
    pub fn plant(&mut self, places: BTreeSet<DeviceAddress>) -> Result<()> {
        self.plant_with_gates(places, BTreeSet::new())
    }

    /// Does the same. Where a kernel has a breakpoint with a number in `gates`, only the warps that pass its gate stop.
    pub fn plant_with_gates(&mut self, places: BTreeSet<DeviceAddress>, gates: BTreeSet<u32>) -> Result<()> {
        if places != *self.planted.places() || gates != *self.planted.gates() {
            self.source.set_breakpoints(&places, &gates)?;
            self.planted.set_places(places, gates);
        }
        Ok(())
    }

    /// Takes every breakpoint off the halted devices, and forgets their hits.
    pub fn clear_breakpoints(&mut self) -> Result<()> {
        self.planted = Planted::default();
        self.source.set_breakpoints(&BTreeSet::new(), &BTreeSet::new())
    }

    /// Leaves a breakpoint under the warp at fault, and at its ways out. Returns its device, unless it has exited.
    pub fn plant_under_fault(&mut self) -> Result<Option<u32>> {
        let at_fault = self.faults.current().and_then(|fault| fault.warp);
        let Some(warp) = at_fault.map(|id| self.find(id)).transpose()?.flatten() else { return Ok(None) };
        self.planted = Planted::default();
        // The driver puts code of its own in place of some instructions, and a breakpoint there holds no warp.
        let exits = if self.modules().is_code(warp.place()) { Vec::new() } else { self.exits_of(warp.id)? };
        self.source.plant_under(warp.slot, &exits).map(|()| Some(warp.id.device))
    }

    /// Whether the warp at fault has run on into code that the driver put in place of one of its instructions.
    pub fn has_fault_left_own_code(&mut self) -> Result<bool> {
        let at_fault = self.faults.current().filter(|fault| !fault.is_deliberate()).and_then(|fault| fault.warp);
        let warp = at_fault.map(|id| self.find(id)).transpose()?.flatten();
        Ok(warp.is_some_and(|warp| !self.modules().is_code(warp.place())))
    }

    /// The real addresses of the exits in a warp's kernel.
    fn exits_of(&mut self, id: WarpId) -> Result<Vec<u64>> {
        let entry = self.grid(id)?.entry;
        let Some(kernel) = self.code_at(id.at(entry)) else { return Ok(Vec::new()) };
        let code = kernel.image.cubin.instructions(kernel.function().map_or(0..0, |own| own.range.clone()));
        let exits = code.filter(|(_, instruction)| instruction.is_exit());
        Ok(exits.map(|(offset, _)| entry.wrapping_add(offset).wrapping_sub(kernel.offset)).collect())
    }

    /// Forgets a module and its breakpoints. Other code may be loaded at the same addresses, and will need its own.
    pub fn unload_module(&mut self, id: ModuleId) {
        self.source.unload_module(id);
        let remaining: BTreeSet<_> =
            self.planted.places().iter().copied().filter(|&place| self.modules().is_code(place)).collect();
        if remaining.len() < self.planted.places().len() {
            let gates = self.planted.gates().clone();
            // Failing here would lose the events that follow the unload.
            if let Err(error) = self.source.set_breakpoints(&remaining, &gates) {
                self.complain(format!("the breakpoints in an unloaded GPU module could not be removed: {error}"));
            }
            self.planted.set_places(remaining, gates);
        }
    }
}

// Moving warps, and seeing why they stopped.
impl Machine {
    /// Stops the devices, and notes which warps stopped by themselves.
    pub fn halt(&mut self) -> Result<()> {
        if !self.is_halted {
            self.source.halt()?;
            (self.is_halted, self.snapshot) = (true, Snapshot::default());
            self.look_for_exceptions()?;
            let trapped: Vec<Warp> = self.warps()?.values().filter(|warp| warp.trapped).cloned().collect();
            self.note_hits(&trapped);
            // A small dump does not say which warps have trapped.
            if self.faults.has_saved_finding() {
                let all = Vec::from_iter(self.warps()?.values().cloned());
                self.look_for_check(&all);
            }
        }
        Ok(())
    }

    /// Lets every warp run.
    pub fn resume(&mut self) -> Result<()> {
        self.source.resume()?;
        (self.is_halted, self.snapshot) = (false, Snapshot::default());
        Ok(())
    }

    /// Executes one instruction in a warp's active lanes. A collective, such as an unoptimised shuffle, counts as one.
    pub fn step_once(&mut self, warp: &Warp) -> Result<()> {
        // The driver's own step into a collective can run on past a barrier.
        if let Some(size) =
            self.code_at(warp.place()).filter(|_| warp.pcs.len() == 1).and_then(|code| code.collective_size())
        {
            match self.run_until(&[warp.slot], warp.active_pc() + size, false) {
                Err(Error::Driver { code: WARP_RESUME_NOT_POSSIBLE, .. }) => {}
                result => return result.and_then(|_| self.refresh(&[warp.slot])).map(drop),
            }
        }
        let have_others_moved = self.source.step(warp.slot)?;
        if have_others_moved {
            self.snapshot = Snapshot::default();
            return self.look_for_exceptions();
        }
        self.refresh(&[warp.slot]).map(drop)
    }

    /// Runs warps as [`Device::run_until`] does. Call [`Self::refresh`] afterwards, to see where they are.
    pub fn run_until(&mut self, slots: &[Slot], pc: u64, may_spin: bool) -> Result<bool> {
        self.source.run_until(slots, pc, may_spin)
    }

    /// Rereads the slots whose warps have moved. That is far cheaper than rereading a full GPU.
    pub fn refresh(&mut self, slots: &[Slot]) -> Result<Vec<Warp>> {
        self.snapshot.forget_lanes();
        let mut moved = Vec::new();
        for &slot in slots {
            let warp = self.source.warp(slot)?;
            match (&warp, &mut self.snapshot.warps) {
                (Some(warp), Some(warps)) if warps.contains_key(&warp.id) => drop(warps.insert(warp.id, warp.clone())),
                _ => self.snapshot.warps = None,
            }
            moved.extend(warp);
        }
        if self.snapshot.warps.is_none() || moved.iter().any(|warp| warp.exception.is_some()) {
            self.look_for_exceptions()?;
        }
        Ok(moved)
    }

    /// Moves a recording to one of its rounds.
    pub fn seek(&mut self, round: u32) -> Result<()> {
        self.source.timeline().ok_or(Error::ReadOnly)?.seek(round);
        self.snapshot = Snapshot::default();
        self.faults.forget();
        self.look_for_exceptions()
    }

    /// Notes a breakpoint hit or a trap for each of these warps, which have just stopped by themselves.
    pub fn note_hits(&mut self, warps: &[Warp]) {
        self.planted.begin_hits();
        self.look_for_check(warps);
        for warp in warps {
            if self.planted.is_under(warp) || self.source.has_caught(warp.id) {
                self.planted.add_hit(Hit { warp: warp.id, place: warp.place() });
            } else {
                self.look_for_trap(warp);
            }
        }
    }

    /// Notes a check's finding if its thread is in one of these warps. Its trap is in added code, which has no place.
    fn look_for_check(&mut self, warps: &[Warp]) -> Option<()> {
        let finding = (!warps.is_empty() && self.faults.current().is_none()).then(|| self.faults.check_finding())??;
        let (&lane, place) = (finding.lanes.first()?, &finding.place);
        let is_saved = self.faults.has_saved_finding();
        let mut in_block =
            warps.iter().filter(|warp| (warp.trapped || is_saved) && warp.id.block == place.block.into());
        let warp = in_block
            .find(|warp| self.grid(warp.id).is_ok_and(|grid| warp.thread(lane, &grid) == place.thread.into()))?;
        self.faults.note(Fault::of_check(warp, finding.kind));
        Some(())
    }

    /// Notes a trap if one is what stopped `warp`. The caller knows that the warp is not at a breakpoint.
    pub fn look_for_trap(&mut self, warp: &Warp) {
        self.look_for_check(std::slice::from_ref(warp));
        let pc = warp.active_pc().wrapping_sub(INSTRUCTION_SIZE);
        if self.faults.current().is_none()
            && warp.trapped
            && !self.source.has_caught(warp.id)
            && self.code_at(warp.id.at(pc)).and_then(|code| code.flow()) == Some(Flow::Trap)
        {
            self.faults.note(Fault::of_trap(warp.id, pc));
        }
    }

    /// Notes an exception in any warp, or else one left by a warp that has exited.
    fn look_for_exceptions(&mut self) -> Result<()> {
        let live = self
            .warps()?
            .values()
            .find_map(|warp| Some(Fault::of_exception(Some(warp.id), warp.id.device, warp.exception?)));
        let exited =
            self.snapshot.exceptions.first().map(|&(device, exception)| Fault::of_exception(None, device, exception));
        if let Some(fault) = live.or(exited) {
            self.faults.note(fault);
        }
        Ok(())
    }
}
