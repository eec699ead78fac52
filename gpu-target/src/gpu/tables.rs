//! The tables of `info cuda`.

use std::collections::BTreeMap;

use super::focus::Thread;
use super::{Gpu, Location, Selection};
use crate::Result;
use crate::geometry::has_lane;

/// A table. With `coalesce`, runs of neighbours that are alike share a row.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Table {
    Devices,
    Sms,
    Warps,
    Lanes,
    Kernels,
    Blocks { coalesce: bool },
    Threads { coalesce: bool },
}

/// The first and last of some threads that share a row.
struct Group<'a> {
    first: Thread<'a>,
    last: Thread<'a>,
    count: usize,
    has_focus: bool,
}

macro_rules! cells {
    ($($cell:expr),* $(,)?) => { vec![$($cell.to_string()),*] };
}

/// Groups each thread with the one before it when `joins` says so.
fn runs<'a>(
    threads: impl Iterator<Item = Thread<'a>>,
    focus: Option<Location>,
    mut joins: impl FnMut(&Thread, &Thread) -> bool,
) -> Vec<Group<'a>> {
    let mut groups: Vec<Group> = Vec::new();
    for thread in threads {
        let has_focus = Some(thread.at) == focus;
        match groups.last_mut().filter(|group| joins(&group.last, &thread)) {
            Some(group) => {
                (group.last, group.count, group.has_focus) = (thread, group.count + 1, group.has_focus || has_focus)
            }
            None => groups.push(Group { first: thread, last: thread, count: 1, has_focus }),
        }
    }
    groups
}

/// Left-aligned columns. The row with the focus is starred.
fn layout(headings: &str, rows: Vec<(bool, Vec<String>)>) -> String {
    let rows: Vec<_> = [(false, headings.split('|').map(String::from).collect())].into_iter().chain(rows).collect();
    let widths: Vec<usize> =
        (0..rows[0].1.len()).map(|column| rows.iter().map(|row| row.1[column].len()).max().unwrap_or(0)).collect();
    let line = |(has_focus, cells): &(bool, Vec<String>)| {
        let padded: Vec<_> = cells.iter().zip(&widths).map(|(cell, &width)| format!("{cell:width$}")).collect();
        format!("{} {}\n", if *has_focus { '*' } else { ' ' }, padded.join("  ").trim_end())
    };
    rows.iter().map(line).collect()
}

impl Gpu {
    /// A table of what matches `filter`. Warps default to the focused SM's, and lanes to the focused warp's.
    pub fn table(&mut self, table: Table, mut filter: Selection) -> Result<String> {
        let (census, focus) = (self.census()?, self.focus_location());
        if let Some(Location { slot, .. }) = focus {
            let is_open = Selection { lane: None, ..filter } == Selection::default();
            if is_open && matches!(table, Table::Warps | Table::Lanes) {
                (filter.device, filter.sm) = (Some(slot.device), Some(slot.sm));
                filter.warp = (table == Table::Lanes).then_some(slot.warp);
            }
        }
        let mut threads: Vec<Thread> = census.threads().filter(|thread| filter.matches(&thread.at)).collect();
        if table == Table::Devices {
            return self.device_table(&threads, focus, filter);
        }
        if threads.is_empty() {
            return Ok(if census.threads().next().is_none() {
                "No CUDA kernels.\n"
            } else {
                "No live CUDA thread matches.\n"
            }
            .into());
        }
        if matches!(table, Table::Sms | Table::Warps | Table::Lanes) {
            threads.sort_by_key(|thread| thread.at.slot);
        }

        let same_block = |one: &Thread, next: &Thread| (one.at.kernel, one.at.block) == (next.at.kernel, next.at.block);
        let groups = runs(threads.into_iter(), focus, |one, next| match table {
            Table::Devices | Table::Lanes | Table::Threads { coalesce: false } => false,
            Table::Sms => (one.at.slot.device, one.at.slot.sm) == (next.at.slot.device, next.at.slot.sm),
            Table::Warps => one.at.slot == next.at.slot,
            Table::Kernels => one.at.kernel == next.at.kernel,
            Table::Blocks { coalesce } => same_block(one, next) || (coalesce && self.follows(one, next).0),
            Table::Threads { .. } => {
                one.warp.pc(one.at.lane) == next.warp.pc(next.at.lane) && self.follows(one, next).1
            }
        });
        let rows = groups.iter().map(|group| Ok((group.has_focus, self.row(table, group)?))).collect::<Result<_>>()?;
        let headings = match table {
            Table::Devices | Table::Sms => "Device|SM|Threads",
            Table::Warps => {
                "Device|SM|Warp|Active Lanes|Divergent Lanes|Kernel|BlockIdx|First ThreadIdx|PC|Filename|Line"
            }
            Table::Lanes => "Device|SM|Warp|Lane|State|ThreadIdx|PC|Filename|Line",
            Table::Kernels => "Kernel|Device|Grid|GridDim|BlockDim|Resident Threads|Invocation",
            Table::Blocks { .. } => "Kernel|BlockIdx|To BlockIdx|Threads",
            Table::Threads { .. } => "Kernel|BlockIdx|ThreadIdx|To BlockIdx|To ThreadIdx|Count|PC|Filename|Line",
        };
        Ok(layout(headings, rows))
    }

    /// Whether `next` is in the block after that of `one`, and whether it is the very next thread of the launch.
    fn follows(&mut self, one: &Thread, next: &Thread) -> (bool, bool) {
        if one.at.slot == next.at.slot {
            return (false, one.at.lane + 1 == next.at.lane);
        }
        let Some(grid) = self.grid(one.warp.id).ok().filter(|_| one.at.kernel == next.at.kernel) else {
            return (false, false);
        };
        let next_block = grid.grid_dim.flatten(one.at.block).wrapping_add(1) == grid.grid_dim.flatten(next.at.block);
        let after = grid.block_dim.unflatten(grid.block_dim.flatten(one.at.thread).wrapping_add(1));
        let next_thread = if grid.block_dim.contains(after) {
            (one.at.block, after) == (next.at.block, next.at.thread)
        } else {
            next_block && next.at.thread == Default::default()
        };
        (next_block, next_thread)
    }

    fn row(&mut self, table: Table, Group { first, last, count, .. }: &Group) -> Result<Vec<String>> {
        let (Location { kernel, grid, block, thread, slot, lane }, warp) = (first.at, first.warp);
        let mask = |lanes: u32| format!("{lanes:#010x}");
        let (cells, pc) = match table {
            Table::Devices | Table::Sms => (cells![slot.device, slot.sm, count], None),
            Table::Warps => {
                let (active, divergent) = (mask(warp.active & warp.valid), mask(warp.valid & !warp.active));
                (
                    cells![slot.device, slot.sm, slot.warp, active, divergent, kernel, block, thread],
                    Some(warp.active_pc()),
                )
            }
            Table::Lanes => {
                let state = if has_lane(warp.active, lane) { "active" } else { "divergent" };
                (cells![slot.device, slot.sm, slot.warp, lane, state, thread], Some(warp.pc(lane)))
            }
            Table::Kernels => {
                let launch = self.grid(warp.id)?;
                let (grid_dim, block_dim) = (launch.grid_dim, launch.block_dim);
                let invocation = format!("{}<<<{grid_dim},{block_dim}>>>", self.kernel_name(slot.device, &launch));
                (cells![kernel, slot.device, grid, grid_dim, block_dim, count, invocation], None)
            }
            Table::Blocks { .. } => (cells![kernel, block, last.at.block, count], None),
            Table::Threads { .. } => {
                (cells![kernel, block, thread, last.at.block, last.at.thread, count], Some(warp.pc(lane)))
            }
        };
        Ok(cells.into_iter().chain(pc.into_iter().flat_map(|pc| self.code_cells(slot.device, pc))).collect())
    }

    fn code_cells(&mut self, device: u32, real: u64) -> Vec<String> {
        let code = self.code_at(device, real);
        let (file, line) = code
            .as_ref()
            .and_then(|code| code.source())
            .map_or(("-", "-".into()), |(file, line)| (file, line.to_string()));
        cells![format!("{:#x}", code.as_ref().map_or(real, |code| code.address())), file, line]
    }

    fn device_table(&mut self, threads: &[Thread], focus: Option<Location>, filter: Selection) -> Result<String> {
        let mut counts: BTreeMap<u32, usize> = BTreeMap::new();
        threads.iter().for_each(|thread| *counts.entry(thread.at.slot.device).or_default() += 1);
        let devices =
            (0..).zip(self.device.hardware()?).filter(|(device, _)| filter.device.is_none_or(|only| only == *device));
        let rows: Vec<_> = devices
            .map(|(device, found)| {
                let count = counts.get(&device).unwrap_or(&0);
                let has_focus = focus.is_some_and(|focus| focus.slot.device == device);
                (has_focus, cells![device, found.name, found.architecture, found.sms, found.warps_per_sm, count])
            })
            .collect();
        Ok(if rows.is_empty() {
            "No CUDA devices.\n".into()
        } else {
            layout("Device|Name|SM Type|SMs|Warps/SM|Resident Threads", rows)
        })
    }
}
