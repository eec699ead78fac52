//! The tables of `info cuda`.

use super::focus::Thread;
use super::{Gpu, Location, Selection};
use crate::geometry::has_lane;
use crate::rows::{Cell, Rows};
use crate::{Result, cells};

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
    Contexts,
    Managed,
    Barriers,
}

/// The first and last of some threads that share a row.
struct Group<'a> {
    first: Thread<'a>,
    last: Thread<'a>,
    count: usize,
    has_focus: bool,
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

impl Gpu {
    /// A table of what matches `filter`.
    pub fn table(&mut self, table: Table, filter: Selection) -> Result<Rows> {
        let (census, focus) = (self.census()?, self.focus_location());
        let headings = match table {
            Table::Devices => return self.device_table(&census, focus, filter),
            Table::Contexts => return self.context_table(&census, focus, filter),
            Table::Managed => return self.managed_table(filter),
            Table::Barriers => return Ok(self.barrier_table(&census, focus, filter)),
            Table::Sms => "Device|SM|Threads",
            Table::Warps => {
                "Device|SM|Warp|Active Lanes|Divergent Lanes|Kernel|BlockIdx|First ThreadIdx|PC|Filename|Line"
            }
            Table::Lanes => "Device|SM|Warp|Lane|State|ThreadIdx|PC|Filename|Line",
            Table::Kernels => "Kernel|Device|Grid|GridDim|BlockDim|Resident Threads|Invocation",
            Table::Blocks { .. } => "Kernel|BlockIdx|To BlockIdx|Threads",
            Table::Threads { .. } => "Kernel|BlockIdx|ThreadIdx|To BlockIdx|To ThreadIdx|Count|PC|Filename|Line",
        };
        let when_empty = if census.0.is_empty() { "No CUDA kernels." } else { "No live CUDA thread matches." };
        let mut census = census;
        if matches!(table, Table::Sms | Table::Warps | Table::Lanes) {
            census.0.sort_by_key(|(warp, ..)| warp.slot);
        }

        let same_block = |one: &Thread, next: &Thread| (one.at.kernel, one.at.block) == (next.at.kernel, next.at.block);
        let groups = runs(census.threads(filter), focus, |one, next| match table {
            Table::Sms => (one.at.slot.device, one.at.slot.sm) == (next.at.slot.device, next.at.slot.sm),
            Table::Warps => one.at.slot == next.at.slot,
            Table::Kernels => one.at.kernel == next.at.kernel,
            Table::Blocks { coalesce } => same_block(one, next) || (coalesce && self.follows(one, next).0),
            Table::Threads { coalesce: true } => {
                one.warp.pc(one.at.lane) == next.warp.pc(next.at.lane) && self.follows(one, next).1
            }
            _ => false,
        });
        let rows = groups.iter().map(|group| Ok((group.has_focus, self.row(table, group)?))).collect::<Result<_>>()?;
        Ok(Rows::new(headings, rows, when_empty))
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

    fn row(&mut self, table: Table, &Group { first, last, count, .. }: &Group) -> Result<Vec<Cell>> {
        let (Location { kernel, grid, block, thread, slot, lane, .. }, warp) = (first.at, first.warp);
        let (cells, pc) = match table {
            Table::Warps => {
                let (active, divergent) = (Cell::mask(warp.active & warp.valid), Cell::mask(warp.valid & !warp.active));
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
            _ => (cells![slot.device, slot.sm, count], None),
        };
        let address = pc.map(|pc| self.stable_address(slot.device, pc));
        Ok(cells.into_iter().chain(address.into_iter().flat_map(|address| self.code_cells(address))).collect())
    }
}
