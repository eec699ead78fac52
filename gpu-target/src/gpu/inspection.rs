//! The methods of [`Gpu`] that look at warps, or change their registers and memory.

use std::collections::BTreeSet;
use std::path::Path;
use std::rc::Rc;

use cuda_code::ids::{Bank, lanes_in};

use super::parts::Gpu;
use crate::error::Result;
use crate::expression::syntax::Expression;
use crate::findings::Findings;
use crate::inspect::arguments::kernel_arguments;
use crate::inspect::arrays::Array;
use crate::inspect::coordinates::{Location, Selection, invocation, location};
use crate::inspect::culprits::{Culprits, culprits};
use crate::inspect::diagnosis::{Sample, diagnose, sample};
use crate::inspect::disassembly::disassemble;
use crate::inspect::evaluate::{evaluate_in_lane, locate_array};
use crate::inspect::fault_text::{error_pc, explain_fault, fault_name};
use crate::inspect::focus::{announce_focus, focus_location};
use crate::inspect::frames::{HostRegisters, host_registers, result_register};
use crate::inspect::lane_details::describe_lane;
use crate::inspect::memory::{AddressSpace, ClientMemory};
use crate::inspect::npy;
use crate::inspect::rows::Rows;
use crate::inspect::select::select;
use crate::inspect::statistics::summarise;
use crate::inspect::tables::{self, Table};
use crate::modules::place::{Extent, Place};
use crate::record::recorder::write_small_dump;
use crate::state::faults::FaultKind;
use crate::state::lane::{Handles, Lane};
use crate::view::handle::{Handle, Viewpoint};
use crate::view::window;

impl Gpu {
    /// The warps that the client sees as threads: those that stopped or were focused, while they live.
    pub fn listed(&mut self) -> Vec<Handle> {
        self.warps.update(&mut self.machine)
    }

    /// The same list as [`Gpu::listed`] last gave. It does not stop the devices to see which warps have exited.
    pub fn last_listed(&self) -> impl Iterator<Item = Handle> {
        self.warps.handles()
    }

    /// The lane that is in view in a listed warp.
    pub fn viewpoint(&mut self, warp: Handle) -> Result<Viewpoint> {
        self.warps.viewpoint(&mut self.machine, warp)
    }

    /// The lane in view in the warp that last stopped or was chosen, if it lives.
    pub fn focus(&mut self) -> Option<Viewpoint> {
        self.warps.focus(&mut self.machine)
    }

    /// Makes a listed warp the focus, with the lane that it already has in view.
    pub fn focus_on_warp(&mut self, warp: Handle) {
        self.warps.focus_on_warp(warp);
    }

    /// Brings a lane into view, and makes it the focus.
    pub fn set_focus(&mut self, view: Viewpoint) -> Result<()> {
        self.warps.set_focus(&mut self.machine, view)
    }

    /// The line that tells the user of the focus, unless they have been told of this one.
    pub fn announce_focus(&mut self, even_if_known: bool) -> Option<String> {
        announce_focus(&mut self.machine, &mut self.warps, even_if_known)
    }

    /// Whether the focus is in the warp that the user was last told of, in whichever lane.
    pub fn is_focus_in_announced_warp(&self) -> bool {
        self.warps.is_focus_in_announced_warp()
    }

    /// A lane's coordinates.
    pub fn location(&mut self, view: Viewpoint) -> Result<Location> {
        location(&mut self.machine, &self.warps, view)
    }

    /// The coordinates of the focus.
    pub fn focus_location(&mut self) -> Option<Location> {
        focus_location(&mut self.machine, &self.warps)
    }

    /// The launch that a warp belongs to, as the source would write it.
    pub fn launch(&mut self, warp: Handle) -> Result<String> {
        let id = self.warps.warp(&mut self.machine, warp)?.id;
        invocation(&mut self.machine, id)
    }

    /// Finds the thread that fits `wanted` and is most like the focus, and lists its warp. The focus stays.
    pub fn select(&mut self, wanted: Selection) -> Result<Viewpoint> {
        select(&mut self.machine, &mut self.warps, wanted)
    }

    /// The registers by which the client finds a lane's frames and variables.
    pub fn host_registers(&mut self, view: Viewpoint) -> Result<HostRegisters> {
        host_registers(&mut self.machine, &self.warps, view)
    }

    /// The frame pointer of [`Gpu::host_registers`] alone, which is far cheaper for a lane that a condition is tested in.
    pub fn frame_pointer(&mut self, view: Viewpoint) -> Result<u64> {
        match view.warp {
            Handle::UNLISTED => Ok(window::frame_pointer(view, 0)),
            _ => Ok(self.host_registers(view)?.frame_pointer),
        }
    }

    /// The 64 bits in which a function that has just returned left a scalar result.
    pub fn result_register(&mut self, view: Viewpoint) -> Result<u64> {
        let slot = self.warps.warp_of_lane(&mut self.machine, view)?.slot;
        result_register(&mut self.machine, slot, view.lane)
    }

    /// One register file of a lane.
    pub fn registers(&mut self, view: Viewpoint, bank: Bank) -> Result<Rc<[u32]>> {
        let slot = self.warps.warp_of_lane(&mut self.machine, view)?.slot;
        self.machine.registers(slot, view.lane, bank)
    }

    /// Writes one register of a lane.
    pub fn set_register(&mut self, view: Viewpoint, bank: Bank, index: u32, value: u32) -> Result<()> {
        let slot = self.warps.warp_of_lane(&mut self.machine, view)?.slot;
        self.machine.write_register(slot, view.lane, bank, index, value)
    }

    /// Reads up to `length` bytes, and at least one. Addresses that differ by thread are taken as `selected` sees them.
    pub fn read(&mut self, address: u64, length: usize, selected: Option<Viewpoint>) -> Result<Vec<u8>> {
        ClientMemory::new(&mut self.machine, &self.warps).read(address, length, selected)
    }

    /// Writes all of `data`.
    pub fn write(&mut self, address: u64, data: &[u8], selected: Option<Viewpoint>) -> Result<()> {
        self.watches.note_own_write();
        ClientMemory::new(&mut self.machine, &self.warps).write(address, data, selected)
    }

    /// The address at which the client finds what the lane has at `address` in a space.
    pub fn address_in(&mut self, space: AddressSpace, address: u64, view: Viewpoint) -> Result<u64> {
        ClientMemory::new(&mut self.machine, &self.warps).address_in(space, address, view)
    }

    /// The value in each live lane of a warp, or why it has none there.
    pub fn evaluate_in_lanes(&mut self, expression: &Expression, warp: Handle) -> Result<Vec<(u32, Result<String>)>> {
        let state = self.warps.warp(&mut self.machine, warp)?;
        let lanes = lanes_in(state.valid).map(|lane| Lane { warp: state.id, view: Viewpoint { warp, lane } });
        Ok(lanes.map(|lane| (lane.view.lane, evaluate_in_lane(&mut self.machine, lane, expression))).collect())
    }

    /// Summarises the array of numbers that an expression names in the focus. With no focus it can give only addresses.
    pub fn summarise_array(&mut self, expression: &Expression) -> Result<String> {
        let array = self.array_in_focus(expression)?;
        summarise(&mut self.machine, &array)
    }

    /// Writes such an array in NumPy's format, and returns the number of its elements.
    pub fn save_array(&mut self, expression: &Expression, path: &Path) -> Result<u64> {
        let array = self.array_in_focus(expression)?;
        npy::save(&mut self.machine, &array, path).map(|()| array.count())
    }

    fn array_in_focus(&mut self, expression: &Expression) -> Result<Array> {
        let lane = self.focus().map_or(Ok(Lane::none()), |view| self.warps.lane(view))?;
        locate_array(&mut self.machine, lane, expression)
    }

    /// The kernel's arguments, by name.
    pub fn arguments(&mut self, view: Viewpoint) -> Result<Vec<(String, Result<String>)>> {
        kernel_arguments(&mut self.machine, self.warps.lane(view)?)
    }

    /// A table of what matches `filter`.
    pub fn table(&mut self, table: Table, filter: Selection) -> Result<Rows> {
        tables::table(&mut self.machine, &self.warps, table, filter)
    }

    /// Describes all that the hardware knows of a lane.
    pub fn describe_lane(&mut self, view: Viewpoint) -> Result<String> {
        describe_lane(&mut self.machine, &self.warps, view)
    }

    /// Up to `count` instructions from a stable address, to the end of its function, each with its address.
    pub fn disassemble(&self, address: u64, count: usize) -> Result<Vec<(u64, String)>> {
        disassemble(&self.machine, address, count)
    }

    /// The stable addresses of the instructions at a place, in the images that exist so far.
    pub fn instructions_at(&self, place: &Place, extent: Extent) -> BTreeSet<u64> {
        self.machine.modules().images().starts_from(0).flat_map(|start| place.instructions(extent, &start)).collect()
    }

    /// The name of the source file at a stable address.
    pub fn source_file(&self, address: u64) -> Option<String> {
        Some(self.machine.modules().code(address)?.source()?.0.into())
    }

    /// The kind of the fault that has happened, if one has. The driver forgets a fault when it is resumed or detached,
    /// and the program would see success, so the fault must be raised again before the process runs on.
    pub fn fatal_fault(&self) -> Option<FaultKind> {
        self.machine.faults().current().map(|fault| fault.kind)
    }

    /// The kind of the fault that has happened, if the client has been told of it.
    pub fn reported_fault(&self) -> Option<FaultKind> {
        self.machine.faults().reported().map(|fault| fault.kind)
    }

    /// The name of the fault, if it is in this warp.
    pub fn fault_name(&mut self, warp: Handle) -> Option<String> {
        let id = self.warps.warp(&mut self.machine, warp).ok()?.id;
        fault_name(&self.machine, id)
    }

    /// Says which lanes caused the fault, if a load, store or atomic has faulted.
    pub fn culprits(&mut self) -> Option<Culprits> {
        culprits(&mut self.machine)
    }

    /// The fault's name and place, in a few lines.
    pub fn explain_fault(&mut self) -> Option<String> {
        explain_fault(&mut self.machine)
    }

    /// The instruction that caused the exception in a warp.
    pub fn error_pc(&mut self, view: Viewpoint) -> Option<u64> {
        let warp = self.warps.warp(&mut self.machine, view.warp).ok()?;
        error_pc(&mut self.machine, &warp)
    }

    /// Notes where the warps are, for [`Gpu::findings`] to compare with after they have run for a while.
    pub fn sample(&mut self) -> Result<Sample> {
        sample(&mut self.machine)
    }

    /// Describes the fault and the running kernels. To compare with an `earlier` sample, a few warps may be moved
    /// within their loops.
    pub fn findings(&mut self, earlier: Option<&Sample>) -> Result<Findings> {
        diagnose(&mut self.machine, earlier)
    }

    /// Has the driver write a core dump. A light one has no memory.
    pub fn write_dump(&mut self, path: &Path, is_light: bool) -> Result<()> {
        self.machine.write_dump(path, is_light)
    }

    /// Writes a recording with no steps: of the blocks at fault, or else of one for each place that warps are at.
    pub fn write_small_dump(&mut self, path: &Path) -> Result<u64> {
        write_small_dump(&mut self.machine, path)
    }
}
