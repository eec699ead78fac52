//! Where GPU threads are, and choosing some of them by their coordinates.

use std::fmt;

use cuda_code::ids::{DeviceAddress, Dim3, lanes_in};
use cuda_code::names;

use crate::device::types::{Grid, Slot, Warp, WarpId};
use crate::error::Result;
use crate::state::lane::Handles;
use crate::state::machine::{Machine, Resident};
use crate::state::warp_list::WarpList;
use crate::view::handle::Viewpoint;

/// Where one GPU thread is, in its launch and in the hardware.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Location {
    pub kernel: u32,
    pub grid: u64,
    pub cluster: Dim3,
    pub block: Dim3,
    pub thread: Dim3,
    pub slot: Slot,
    pub lane: u32,
}

impl fmt::Display for Location {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { kernel, grid, block, thread, slot: Slot { device, sm, warp }, lane, .. } = self;
        // A grid that was launched from the device has a negative id.
        let grid = grid.cast_signed();
        write!(formatter, "kernel {kernel}, grid {grid}, block {block}, thread {thread}, ")?;
        write!(formatter, "device {device}, sm {sm}, warp {warp}, lane {lane}")
    }
}

/// Some coordinates of a GPU thread.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Selection {
    pub kernel: Option<u32>,
    pub grid: Option<u64>,
    pub cluster: Option<Dim3>,
    pub block: Option<Dim3>,
    pub thread: Option<Dim3>,
    pub device: Option<u32>,
    pub sm: Option<u32>,
    pub warp: Option<u32>,
    pub lane: Option<u32>,
}

impl Selection {
    fn matches(&self, at: &Location) -> bool {
        fn allows<T: PartialEq>(wanted: Option<T>, found: T) -> bool {
            wanted.is_none_or(|wanted| wanted == found)
        }
        allows(self.kernel, at.kernel)
            && allows(self.grid, at.grid)
            && allows(self.cluster, at.cluster)
            && allows(self.block, at.block)
            && allows(self.thread, at.thread)
            && allows(self.device, at.slot.device)
            && allows(self.sm, at.slot.sm)
            && allows(self.warp, at.slot.warp)
            && allows(self.lane, at.lane)
    }

    /// Fills in the levels above those given: `thread 3` means in this block, and `lane 3` in this warp.
    pub(super) fn within(mut self, focus: &Location) -> Self {
        let names_launch = self.kernel.is_some() || self.grid.is_some();
        let names_hardware = self.device.is_some() || self.sm.is_some() || self.warp.is_some();
        let names_place = self.cluster.is_some() || self.block.is_some() || self.thread.is_some();
        if names_launch || (names_hardware && names_place) {
            return self;
        }
        if names_place {
            self.kernel = Some(focus.kernel);
            self.block = self.block.or(self.cluster.is_none().then_some(focus.block));
        } else if self.device.is_none() {
            self.device = Some(focus.slot.device);
            if self.sm.is_none() {
                self.sm = Some(focus.slot.sm);
                self.warp.get_or_insert(focus.slot.warp);
            }
        }
        self
    }
}

/// A live GPU thread.
#[derive(Debug, Clone, Copy)]
pub(super) struct Thread<'a> {
    pub at: Location,
    pub warp: &'a Warp,
}

/// The live threads of these warps that match `filter`.
pub(super) fn threads(residents: &[Resident], filter: Selection) -> impl Iterator<Item = Thread<'_>> {
    let of_warp = Selection { thread: None, lane: None, ..filter };
    let threads = residents.iter().flat_map(move |resident @ Resident { warp, grid, .. }| {
        let first = Location::of(resident, 0);
        let lanes = lanes_in(if of_warp.matches(&first) { warp.valid } else { 0 });
        lanes.map(move |lane| Thread { at: Location { thread: warp.thread(lane, grid), lane, ..first }, warp })
    });
    threads.filter(move |thread| filter.matches(&thread.at))
}

impl Location {
    fn of(Resident { warp, grid, kernel }: &Resident, lane: u32) -> Self {
        let WarpId { block, .. } = warp.id;
        let (cluster, thread) = (grid.cluster_of(block), warp.thread(lane, grid));
        Self { kernel: *kernel, grid: warp.id.grid, cluster, block, thread, slot: warp.slot, lane }
    }
}

/// The coordinates of a lane that has not exited.
pub(crate) fn location(machine: &mut Machine, warps: &WarpList, view: Viewpoint) -> Result<Location> {
    let warp = warps.warp_of_lane(machine, view)?;
    let (grid, kernel) = (machine.grid(warp.id)?, machine.launches().number(warp.id.launch())?);
    Ok(Location::of(&Resident { warp, grid, kernel }, view.lane))
}

/// The launch that a warp belongs to, as the source would write it.
pub(crate) fn invocation(machine: &mut Machine, id: WarpId) -> Result<String> {
    let grid = machine.grid(id)?;
    Ok(format!("{}<<<{},{}>>>", kernel_name(machine, id.device, &grid), grid.grid_dim, grid.block_dim))
}

pub(crate) fn kernel_name(machine: &mut Machine, device: u32, grid: &Grid) -> String {
    let name = machine
        .code_at(DeviceAddress { device, address: grid.entry })
        .and_then(|code| Some(names::shorten(&code.function()?.name)));
    name.unwrap_or_else(|| "??".into())
}
