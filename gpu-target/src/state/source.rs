//! A source of GPU state, together with the modules that are loaded on it.
//!
//! This is the only file that passes code addresses to or from a [`Device`], and each of them goes through its module's
//! code map here. So all other code sees the addresses that instructions would have if no module had been rewritten.

use std::collections::BTreeSet;
use std::ops::Range;
use std::path::Path;
use std::rc::Rc;

use bytes::Bytes;
use cuda_code::cubin::Outline;
use cuda_code::ids::{Bank, DeviceAddress, LaunchId, SectionIndex};
use cuda_code::rewrite::Borrowed;
use cuda_code::sass::{Flow, INSTRUCTION_SIZE, Region};

use super::borrowed::show_own_values;
use super::unwinding::{self, LaneReader};
use crate::device::absent::Absent;
use crate::device::interface::Device;
use crate::device::timeline::Timeline;
use crate::device::types::{Context, Event, Exception, Grid, Hardware, ModuleId, Residents, Slot, Space, Warp, WarpId};
use crate::driver_codes::code::WARP_RESUME_NOT_POSSIBLE;
use crate::error::{Error, Result};
use crate::modules::code::Code;
use crate::modules::loaded::Modules;
use crate::modules::lost_sources::ProgramStrings;
use crate::view::shadow::Dialect;

/// A warp that is still in a trampoline after this many steps is stuck there.
const LONGEST_TRAMPOLINE: usize = 256;

/// The methods that move warps or change their state are for the machine alone, which keeps a snapshot of that state.
pub(crate) struct Source {
    device: Box<dyn Device>,
    modules: Modules,
    /// When the residents were last read, one of them was calling for a debugger from added code.
    has_calling_warp: bool,
    /// The warps that a check had just caught before a store to watched memory, when they were last read.
    caught: BTreeSet<WarpId>,
}

impl Default for Source {
    fn default() -> Self {
        Self { device: Box::new(Absent), modules: Modules::default(), has_calling_warp: false, caught: BTreeSet::new() }
    }
}

impl LaneReader for (&mut Source, Slot, u32) {
    fn code(&mut self, place: DeviceAddress) -> Option<Code> {
        self.0.code_at(place)
    }

    fn general_registers(&mut self) -> Option<Vec<u32>> {
        self.0.registers(self.1, self.2, Bank::General).ok()
    }

    fn stack_word(&mut self, address: u64) -> Option<u32> {
        self.0.read(Space::Local(self.1, self.2), address, 4).ok()?.first_chunk().copied().map(u32::from_le_bytes)
    }
}

// Calls that carry code addresses.
impl Source {
    pub(super) fn residents(&mut self) -> Result<Residents> {
        let mut residents = self.device.residents()?;
        (self.has_calling_warp, self.caught) = Default::default();
        residents.warps.iter_mut().for_each(|warp| self.map_warp(warp));
        residents.exceptions.iter_mut().for_each(|(device, exception)| self.map_exception(*device, exception));
        Ok(residents)
    }

    pub(super) fn warp(&mut self, slot: Slot) -> Result<Option<Warp>> {
        let mut warp = self.device.warp(slot)?;
        warp.iter_mut().for_each(|warp| self.map_warp(warp));
        Ok(warp)
    }

    pub(super) fn grid(&mut self, launch: LaunchId) -> Result<Grid> {
        let grid = self.device.grid(launch.device, launch.grid)?;
        let entry = self.original_address(DeviceAddress { device: launch.device, address: grid.entry });
        Ok(Grid { entry, ..grid })
    }

    /// A lane's return addresses, innermost first.
    pub fn return_addresses(&mut self, slot: Slot, lane: u32) -> Result<Vec<u64>> {
        if let Some(place) = self.place_in_added_test(slot, lane)? {
            let pc = self.original_address(place);
            // As with the driver, a backtrace ends where a caller cannot be found.
            return Ok(self.unwind(slot, lane, pc).unwrap_or_default());
        }
        let mut addresses = self.device.return_addresses(slot, lane)?;
        for address in &mut addresses {
            // The call is what a rewriter may have moved. The return address only follows it.
            let call = slot.at(address.wrapping_sub(INSTRUCTION_SIZE));
            *address = self.original_address(call).wrapping_add(INSTRUCTION_SIZE);
        }
        Ok(addresses)
    }

    /// Finds the same without the driver, which does not know the trampolines.
    pub(crate) fn unwind(&mut self, slot: Slot, lane: u32, pc: u64) -> Option<Vec<u64>> {
        unwinding::callers(&mut (self, slot, lane), slot.at(pc))
    }

    /// A lane's loaded PC, if it is at a breakpoint in its kernel or in the check of a store.
    fn place_in_added_test(&mut self, slot: Slot, lane: u32) -> Result<Option<DeviceAddress>> {
        let modules = &self.modules;
        let warp = if modules.has_gates() || modules.has_store_checks() { self.device.warp(slot)? } else { None };
        let is_in_test =
            |&place: &_| modules.breakpoint_around(place).is_some() || modules.store_check_at(place).is_some();
        Ok(warp.map(|warp| slot.at(warp.pc(lane))).filter(is_in_test))
    }

    /// What the check of a store has borrowed from a lane just now.
    fn borrowed(&mut self, slot: Slot, lane: u32) -> Result<Vec<Borrowed>> {
        let place = if self.modules.has_store_checks() { self.place_in_added_test(slot, lane)? } else { None };
        let check = place.and_then(|place| self.modules.store_check_at(place));
        Ok(check.into_iter().flat_map(|(check, offset)| check.borrowed_at(offset)).collect())
    }

    /// One register file of a lane, with the program's own values in what a check has borrowed.
    pub fn registers(&mut self, slot: Slot, lane: u32, bank: Bank) -> Result<Vec<u32>> {
        let mut values = self.device.registers(slot, lane, bank)?;
        for borrowed in self.borrowed(slot, lane)? {
            show_own_values(borrowed, (bank, &mut values), &mut *self.device, (slot, lane))?;
        }
        Ok(values)
    }

    pub(super) fn write_register(&mut self, slot: Slot, lane: u32, bank: Bank, index: u32, value: u32) -> Result<()> {
        if !self.borrowed(slot, lane)?.is_empty() {
            return Err(Error::Request("that thread is in the check of a store; `stepi` takes it out".into()));
        }
        self.device.write_register(slot, lane, bank, index, value)
    }

    pub(super) fn set_breakpoints(&mut self, places: &BTreeSet<DeviceAddress>, gates: &BTreeSet<u32>) -> Result<()> {
        let loaded = |place| match self.modules.breakpoint_around(place) {
            Some(found) if gates.contains(&found.number) => found.gate,
            _ => self.modules.loaded_address(place),
        };
        self.device.set_breakpoints(&Vec::from_iter(places.iter().map(|&place| (place.device, loaded(place)))))
    }

    pub(super) fn run_until(&mut self, slots: &[Slot], pc: u64, may_spin: bool) -> Result<bool> {
        let pc = slots.first().map_or(pc, |slot| self.modules.loaded_address(slot.at(pc)));
        self.device.run_until(slots, pc, may_spin)
    }

    /// Executes one of the program's own instructions, with whatever a rewriter has put around it. Returns whether other
    /// warps had to move too.
    pub(super) fn step(&mut self, slot: Slot) -> Result<bool> {
        if self.run_through_breakpoint(slot)? {
            return Ok(false);
        }
        let mut have_others_moved = self.device.step(slot)?;
        let most_steps = if self.modules.has_trampolines() { LONGEST_TRAMPOLINE } else { 0 };
        for _ in 0..most_steps {
            let Some(warp) = self.device.warp(slot)?.filter(|warp| warp.exception.is_none()) else { break };
            if !self.modules.is_in_trampoline(warp.place(), &mut *self.device) {
                break;
            }
            have_others_moved |= self.device.step(slot)?;
        }
        Ok(have_others_moved)
    }

    /// Stepping through a breakpoint in a kernel is slow, so a warp at one runs to the next instruction where that does the
    /// same. Returns whether it has.
    fn run_through_breakpoint(&mut self, slot: Slot) -> Result<bool> {
        let warp = if self.modules.has_gates() { self.device.warp(slot)? } else { None };
        let is_whole = |warp: &Warp| warp.active == warp.valid;
        let Some(found) = warp.filter(is_whole).and_then(|warp| self.modules.breakpoint_around(warp.place())) else {
            return Ok(false);
        };
        if self.code_at(slot.at(found.original)).and_then(|code| code.flow()) != Some(Flow::Straight) {
            return Ok(false);
        }
        match self.device.run_until(&[slot], found.original + INSTRUCTION_SIZE, false) {
            Err(Error::Driver { code: WARP_RESUME_NOT_POSSIBLE, .. }) => return Ok(false),
            result => result?,
        };
        // It stops early at a breakpoint on the gate.
        let after = self.device.warp(slot)?.filter(|warp| warp.exception.is_none());
        Ok(after
            .is_none_or(|warp| self.modules.breakpoint_around(warp.place()).is_none_or(|own| own.gate != found.gate)))
    }

    /// Whether a warp would trap after a detach, to call a debugger from added code.
    pub fn has_calling_warp(&self) -> bool {
        self.has_calling_warp
    }

    /// Whether a check has stopped this warp before a store to watched memory.
    pub(super) fn has_caught(&self, id: WarpId) -> bool {
        self.caught.contains(&id)
    }

    /// Makes the instruction that a warp executes next, in a trampoline or not, and `others` the only breakpoints.
    pub(super) fn plant_under(&mut self, slot: Slot, others: &[u64]) -> Result<()> {
        let warp = self.device.warp(slot)?.ok_or_else(|| Error::unavailable("that warp"))?;
        let others = others.iter().map(|&address| self.modules.loaded_address(slot.at(address)));
        self.device.set_breakpoints(&Vec::from_iter(others.chain([warp.active_pc()]).map(|at| (slot.device, at))))
    }

    fn original_address(&mut self, place: DeviceAddress) -> u64 {
        self.modules.original_address(place, &mut *self.device)
    }

    fn map_warp(&mut self, warp: &mut Warp) {
        let loaded = warp.place();
        warp.pcs.iter_mut().for_each(|pc| *pc = self.original_address(warp.id.at(*pc)));
        // That trap is no hit. The warp goes on to the gate, and stops there.
        let check = self.modules.store_check_at(loaded);
        if self.modules.breakpoint_around(loaded).is_some_and(|found| found.calling.contains(&loaded.address))
            || check.is_some_and(|(check, offset)| check.calling.contains(&offset))
        {
            (self.has_calling_warp, warp.trapped) = (true, false);
        }
        if check.is_some_and(|(check, offset)| offset == check.caught()) {
            warp.trapped = true;
            self.caught.insert(warp.id);
        } else {
            self.caught.remove(&warp.id);
        }
        warp.exception.iter_mut().for_each(|exception| self.map_exception(warp.id.device, exception));
    }

    fn map_exception(&mut self, device: u32, exception: &mut Exception) {
        exception.pc = exception.pc.map(|address| self.original_address(DeviceAddress { device, address }));
    }
}

// Calls on the modules. Most may fetch a cubin from the device, and [`Modules`] describes them.
impl Source {
    pub(super) fn modules(&self) -> &Modules {
        &self.modules
    }

    /// A source with the same images and no device.
    pub(super) fn disconnected(&self) -> Self {
        Self { modules: self.modules.images_only(), ..Self::default() }
    }

    pub fn set_dialect(&mut self, dialect: Dialect) {
        self.modules.set_dialect(dialect);
    }

    pub fn look_for_sources_in(&mut self, program: Rc<dyn ProgramStrings>) {
        self.modules.look_for_sources_in(program);
    }

    pub fn load_module(&mut self, id: ModuleId, outline: Outline) {
        self.modules.load(id, outline, &mut *self.device);
    }

    pub fn place_code(&mut self, id: ModuleId, sections: Vec<(u32, u64)>) {
        self.modules.place(id, sections.into_iter().map(|(index, address)| (SectionIndex(index), address)));
    }

    pub(super) fn unload_module(&mut self, id: ModuleId) {
        self.modules.unload(id);
    }

    pub fn expect_module(&mut self, cubin: Bytes) -> Result<()> {
        self.modules.expect(cubin, &*self.device)
    }

    pub fn preview_module(&mut self, cubin: &[u8]) -> Result<Option<usize>> {
        self.modules.preview(cubin, &*self.device)
    }

    pub fn note_preview(&mut self, cubin: &[u8]) -> Result<()> {
        self.modules.note_preview(cubin)
    }

    pub fn keep_image(&mut self, image: usize) {
        self.modules.keep_image(image);
    }

    pub fn want_kernel(&mut self, mangled_name: &str) {
        self.modules.want_kernel(mangled_name, &mut *self.device);
    }

    pub fn want_names(&mut self, names: &[String]) {
        self.modules.want_names(names, &mut *self.device);
    }

    pub fn take_new_kernels(&mut self) -> BTreeSet<String> {
        self.modules.take_new_kernels()
    }

    pub fn release_shadow(&mut self, number: usize) {
        self.modules.release_shadow(number);
    }

    pub(super) fn take_complaints(&mut self) -> Vec<String> {
        self.modules.take_complaints()
    }

    pub(super) fn code_at(&mut self, place: DeviceAddress) -> Option<Code> {
        self.modules.code_at(place, &mut *self.device)
    }

    pub fn stores(&mut self, regions: &[Region], kernel: &str) -> BTreeSet<DeviceAddress> {
        self.modules.stores(regions, kernel, &mut *self.device)
    }

    pub fn managed_variables(&mut self) -> Result<Vec<(ModuleId, cuda_code::cubin::ManagedVariable, u64)>> {
        self.modules.managed_variables(&mut *self.device)
    }

    pub fn relocated_image(&mut self, image: usize, on: u32) -> Result<Bytes> {
        self.modules.relocated_image(image, on, &mut *self.device)
    }

    pub fn variables(&mut self, image: usize, on: Option<u32>) -> Result<&[u64]> {
        self.modules.variables(image, on, &mut *self.device)
    }
}

// Calls that go to the device unchanged. [`Device`] describes them.
impl Source {
    pub(super) fn connect(&mut self, device: Box<dyn Device>) {
        self.device = device;
    }

    /// The source as a line of time, if it is a recording.
    pub(super) fn timeline(&mut self) -> Option<&mut dyn Timeline> {
        Some(self.device.replay()?)
    }

    pub fn hardware(&mut self) -> Result<Vec<Hardware>> {
        self.device.hardware()
    }

    pub fn contexts(&mut self) -> Result<Vec<Context>> {
        self.device.contexts()
    }

    pub fn events(&mut self) -> Result<Vec<Event>> {
        self.device.events()
    }

    pub fn acknowledge(&mut self) -> Result<()> {
        self.device.acknowledge()
    }

    pub fn read(&mut self, space: Space, address: u64, length: usize) -> Result<Vec<u8>> {
        self.device.read(space, address, length)
    }

    pub fn shared_size(&mut self, slot: Slot) -> Result<u32> {
        self.device.shared_size(slot)
    }

    pub fn constant_bank(&mut self, device: u32, grid: u64, bank: u32) -> Result<Range<u64>> {
        self.device.constant_bank(device, grid, bank)
    }

    pub fn holds_memory(&self) -> bool {
        self.device.holds_memory()
    }

    pub fn omits_host_memory(&self) -> bool {
        self.device.omits_host_memory()
    }

    pub fn parent_grid(&mut self, launch: LaunchId) -> Result<Option<u64>> {
        self.device.parent_grid(launch.device, launch.grid)
    }

    pub(super) fn source_copy(&self, path: &str) -> Option<String> {
        self.device.source_copy(path).or_else(|| self.modules.images().found_source(path))
    }

    pub(super) fn write_dump(&mut self, path: &Path, is_light: bool) -> Result<()> {
        self.device.write_dump(path, is_light)
    }

    pub(super) fn halt(&mut self) -> Result<()> {
        self.device.halt()
    }

    pub(super) fn resume(&mut self) -> Result<()> {
        self.device.resume()
    }

    pub(super) fn write(&mut self, space: Space, address: u64, data: &[u8]) -> Result<()> {
        self.device.write(space, address, data)
    }
}
