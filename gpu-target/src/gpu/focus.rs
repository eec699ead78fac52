//! Coordinates, and the thread that the user is looking at.

use std::fmt;

use super::{Gpu, Handle, Viewpoint};
use crate::device::{Grid, Slot, Warp};
use crate::{Dim3, Error, Result, WARP_SIZE};
use cuda_code::ids::lanes_in;
use cuda_code::names;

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
    fn within(mut self, focus: &Location) -> Self {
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

/// The resident warps with their launches, in launch order.
pub(super) struct Census(pub Vec<(Warp, Grid, u32)>);

impl Census {
    pub fn threads(&self, filter: Selection) -> impl Iterator<Item = Thread<'_>> {
        Self::threads_of(&self.0, filter)
    }

    pub fn threads_of(warps: &[(Warp, Grid, u32)], filter: Selection) -> impl Iterator<Item = Thread<'_>> {
        let of_warp = Selection { thread: None, lane: None, ..filter };
        let threads = warps.iter().flat_map(move |(warp, grid, kernel)| {
            let first = locate(warp, grid, *kernel, 0);
            let lanes = lanes_in(if of_warp.matches(&first) { warp.valid } else { 0 });
            lanes.map(move |lane| Thread { at: Location { thread: warp.thread(lane, grid), lane, ..first }, warp })
        });
        threads.filter(move |thread| filter.matches(&thread.at))
    }
}

fn locate(warp: &Warp, grid: &Grid, kernel: u32, lane: u32) -> Location {
    Location {
        kernel,
        grid: warp.id.grid,
        cluster: grid.cluster_of(warp.id.block),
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
        self.listed.set_lane(view.warp, view.lane);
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
        self.announced.is_some_and(|(id, _)| self.listed.handle_of(id) == self.focus)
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
        let name = self.code_at(device, grid.entry).and_then(|code| Some(names::shorten(&code.function()?.name)));
        name.unwrap_or_else(|| "??".into())
    }

    /// The coordinates of the focus.
    pub fn focus_location(&mut self) -> Option<Location> {
        self.focus().and_then(|view| self.location(view).ok())
    }

    pub(super) fn census(&mut self) -> Result<Census> {
        let only = self.settings.only_device;
        let warps: Vec<Warp> =
            self.warps()?.values().filter(|warp| only.is_none_or(|only| only == warp.id.device)).cloned().collect();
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
        match census.threads(wanted).min_by_key(|thread| differences(&thread.at)) {
            Some(thread) => Ok(self.list(thread.warp.id, thread.at.lane)),
            None => Err(Error::NoSuchThread(self.explain_absence(&census, wanted)?)),
        }
    }

    fn explain_absence(&mut self, census: &Census, wanted: Selection) -> Result<String> {
        let first = |selection: Selection| census.threads(selection).next();
        if let Some(reason) = self.beyond_hardware(wanted)? {
            return Ok(reason);
        }
        if first(Selection::default()).is_none() {
            return Ok("no kernel is running on the GPU".into());
        }
        let launch = Selection { kernel: wanted.kernel, grid: wanted.grid, ..Selection::default() };
        let Some(example) = first(launch) else {
            let was_seen = self.kernels.iter().any(|(&(_, grid), &kernel)| {
                wanted.kernel.is_none_or(|it| it == kernel) && wanted.grid.is_none_or(|it| it == grid)
            });
            let state = if was_seen { "has finished" } else { "is not running" };
            return Ok(format!("that kernel {state}; see `info cuda kernels`"));
        };
        let grid = self.grid(example.warp.id)?;
        let (Grid { grid_dim, block_dim, .. }, clusters) = (grid, grid.cluster_of(grid.grid_dim));
        let block = Selection { block: wanted.block, ..launch };
        // The hardware hands blocks out in order, though nothing promises that.
        let latest = census.0.iter().filter(|found| found.2 == example.at.kernel).map(|found| found.0.id.block).max();
        let fate = |is_earlier: bool| match is_earlier {
            true => "is not resident: it has finished, since later blocks are running",
            false => "is not resident, nor is any later one: it has yet to start, unless the launch is ending",
        };
        Ok(match (wanted.cluster, wanted.block, wanted.thread) {
            (Some(index), ..) if !clusters.contains(index) => {
                format!("cluster {index} is out of range: the grid has {clusters}")
            }
            (_, Some(index), _) if !grid_dim.contains(index) => {
                format!("block {index} is out of range: the grid is {grid_dim}")
            }
            (.., Some(index)) if !block_dim.contains(index) => {
                format!("thread {index} is out of range: a block is {block_dim}")
            }
            (Some(index), ..) if first(Selection { cluster: wanted.cluster, ..launch }).is_none() => {
                format!("cluster {index} {}", fate(Some(index) < latest.map(|block| grid.cluster_of(block))))
            }
            (_, Some(index), _) if first(block).is_none() => format!("block {index} {}", fate(Some(index) < latest)),
            (.., Some(index)) if first(Selection { thread: wanted.thread, ..block }).is_none() => {
                format!("thread {index} has finished")
            }
            _ => "no live thread is at those coordinates; see `info cuda warps` and `info cuda lanes`".into(),
        })
    }

    fn beyond_hardware(&mut self, wanted: Selection) -> Result<Option<String>> {
        let devices = self.device.hardware()?;
        let Some(any) = devices.get(wanted.device.unwrap_or(0) as usize).or(devices.first()) else { return Ok(None) };
        let limits = [
            ("device", wanted.device, devices.len() as u32),
            ("sm", wanted.sm, any.sms),
            ("warp", wanted.warp, any.warps_per_sm),
            ("lane", wanted.lane, WARP_SIZE),
        ];
        let beyond = limits.into_iter().find_map(|(axis, place, count)| {
            place
                .filter(|&place| place >= count)
                .map(|place| format!("{axis} {place} is out of range: the last is {}", count.saturating_sub(1)))
        });
        let hidden = self.settings.only_device.filter(|&only| wanted.device.is_some_and(|device| device != only));
        Ok(beyond.or(hidden.map(|only| format!("only device {only} is shown; `set cuda device all` shows the others"))))
    }
}
