//! Coordinates, and the thread that the user is looking at.

use std::fmt;

use super::{Gpu, Handle, Viewpoint};
use crate::device::{Grid, Slot, Warp};
use crate::geometry::lanes_in;
use crate::shadow::names;
use crate::{Dim3, Error, Result};

/// Where one GPU thread is, in its launch and in the hardware.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Location {
    pub kernel: u32,
    pub grid: u64,
    pub block: Dim3,
    pub thread: Dim3,
    pub slot: Slot,
    pub lane: u32,
}

impl fmt::Display for Location {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { kernel, grid, block, thread, slot: Slot { device, sm, warp }, lane } = self;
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
    pub block: Option<Dim3>,
    pub thread: Option<Dim3>,
    pub device: Option<u32>,
    pub sm: Option<u32>,
    pub warp: Option<u32>,
    pub lane: Option<u32>,
}

impl Selection {
    pub(super) fn matches(&self, at: &Location) -> bool {
        fn allows<T: PartialEq>(wanted: Option<T>, found: T) -> bool {
            wanted.is_none_or(|wanted| wanted == found)
        }
        allows(self.kernel, at.kernel)
            && allows(self.grid, at.grid)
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
        if names_launch || (names_hardware && (self.block.is_some() || self.thread.is_some())) {
            return self;
        }
        if self.block.is_some() || self.thread.is_some() {
            self.kernel = Some(focus.kernel);
            self.block.get_or_insert(focus.block);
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

/// The resident warps with their launches, in launch order.
pub(super) struct Census(Vec<(Warp, Grid, u32)>);

impl Census {
    pub fn threads(&self) -> impl Iterator<Item = Thread<'_>> {
        self.0.iter().flat_map(|(warp, grid, kernel)| {
            lanes_in(warp.valid).map(move |lane| Thread { at: locate(warp, grid, *kernel, lane), warp })
        })
    }
}

fn locate(warp: &Warp, grid: &Grid, kernel: u32, lane: u32) -> Location {
    Location {
        kernel,
        grid: warp.id.grid,
        block: warp.id.block,
        thread: warp.thread(lane, grid),
        slot: warp.slot,
        lane,
    }
}

impl Gpu {
    /// The lane in view in the warp that last stopped or was chosen, if it lives.
    pub fn focus(&mut self) -> Option<Viewpoint> {
        let view = self.viewpoint(self.focus?).ok()?;
        self.lane(view).is_ok().then_some(view)
    }

    /// Makes a listed warp the focus, with the lane that it already has in view.
    pub fn focus_on_warp(&mut self, warp: Handle) {
        self.focus = Some(warp);
    }

    /// Brings a lane into view, and makes it the focus.
    pub fn set_focus(&mut self, view: Viewpoint) -> Result<()> {
        self.lane(view).map_err(|_| Error::NoSuchThread(format!("lane {} of this warp is not live", view.lane)))?;
        self.listed.entry(view.warp).and_modify(|listed| listed.lane = view.lane);
        self.focus = Some(view.warp);
        Ok(())
    }

    /// The line that tells the user of the focus, unless they have been told of this one.
    pub fn announce_focus(&mut self, even_if_known: bool) -> Option<String> {
        let view = self.focus()?;
        let focus = Some((self.warp(view.warp).ok()?.id, view.lane));
        if std::mem::replace(&mut self.announced, focus) == focus && !even_if_known {
            return None;
        }
        Some(format!("[Switching focus to CUDA {}, in {}]\n", self.location(view).ok()?, self.launch(view.warp).ok()?))
    }

    /// Whether the focus is in the warp that the user was last told of, in whichever lane.
    pub fn is_focus_in_announced_warp(&self) -> bool {
        self.announced.is_some_and(|(id, _)| self.handle_of(id) == self.focus)
    }

    /// A lane's coordinates.
    pub fn location(&mut self, view: Viewpoint) -> Result<Location> {
        let warp = self.lane(view)?;
        Ok(locate(&warp, &self.grid(warp.id)?, self.kernels[&(warp.id.device, warp.id.grid)], view.lane))
    }

    /// The launch that a warp belongs to, as the source would write it.
    pub fn launch(&mut self, warp: Handle) -> Result<String> {
        let id = self.warp(warp)?.id;
        let grid = self.grid(id)?;
        Ok(format!("{}<<<{},{}>>>", self.kernel_name(id.device, &grid), grid.grid_dim, grid.block_dim))
    }

    pub(super) fn kernel_name(&mut self, device: u32, grid: &Grid) -> String {
        let name = self.code_at(device, grid.entry).and_then(|code| Some(names::demangle(&code.function()?.name)));
        name.unwrap_or_else(|| "??".into())
    }

    pub(super) fn focus_location(&mut self) -> Option<Location> {
        self.focus().and_then(|view| self.location(view).ok())
    }

    pub(super) fn census(&mut self) -> Result<Census> {
        let warps: Vec<Warp> = self.warps()?.values().cloned().collect();
        let with_launch = |warp: Warp| {
            let (grid, kernel) = (self.grid(warp.id)?, self.kernels[&(warp.id.device, warp.id.grid)]);
            Ok((warp, grid, kernel))
        };
        warps.into_iter().map(with_launch).collect::<Result<_>>().map(Census)
    }

    /// Finds the thread that fits `wanted` and is most like the focus, and lists its warp. The focus stays.
    pub fn select(&mut self, wanted: Selection) -> Result<Viewpoint> {
        let (census, focus) = (self.census()?, self.focus_location());
        let wanted = focus.map_or(wanted, |focus| wanted.within(&focus));
        let differences = |at: &Location| {
            focus.map(|focus| {
                (at.kernel != focus.kernel, at.block != focus.block, at.thread != focus.thread, at.lane != focus.lane)
            })
        };
        match census.threads().filter(|thread| wanted.matches(&thread.at)).min_by_key(|thread| differences(&thread.at))
        {
            Some(thread) => Ok(self.list(thread.warp.id, thread.at.lane)),
            None => Err(Error::NoSuchThread(self.explain_absence(&census, wanted)?)),
        }
    }

    fn explain_absence(&mut self, census: &Census, wanted: Selection) -> Result<String> {
        let first = |selection: Selection| census.threads().find(|thread| selection.matches(&thread.at));
        if first(Selection::default()).is_none() {
            return Ok("no kernel is running on the GPU".into());
        }
        let launch = Selection { kernel: wanted.kernel, grid: wanted.grid, ..Selection::default() };
        let Some(example) = first(launch) else {
            return Ok("that kernel is not running; see `info cuda kernels`".into());
        };
        let Grid { grid_dim, block_dim, .. } = self.grid(example.warp.id)?;
        let block = Selection { block: wanted.block, ..launch };
        Ok(match (wanted.block, wanted.thread) {
            (Some(index), _) if !grid_dim.contains(index) => {
                format!("block {index} is out of range: the grid is {grid_dim}")
            }
            (_, Some(index)) if !block_dim.contains(index) => {
                format!("thread {index} is out of range: a block is {block_dim}")
            }
            (Some(index), _) if first(block).is_none() => {
                format!("block {index} is not resident: it has finished, or has not started; see `info cuda blocks`")
            }
            (_, Some(index)) if first(Selection { thread: wanted.thread, ..block }).is_none() => {
                format!("thread {index} has finished")
            }
            _ => "no live thread is at those coordinates; see `info cuda warps` and `info cuda lanes`".into(),
        })
    }
}
