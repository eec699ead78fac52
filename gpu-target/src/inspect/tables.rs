//! The tables of `info cuda` that list threads, warps, blocks or launches.

use cuda_code::ids::{WARP_SIZE, has_lane};

use super::coordinates::{Location, Selection, Thread, invocation, threads};
use super::focus::focus_location;
use super::inventory::{barrier_table, code_cells, context_table, device_table, managed_table};
use super::rows::{Cell, Rows};
use crate::device::types::WarpId;
use crate::error::Result;
use crate::inspect::rows::cells;
use crate::state::machine::{Machine, Resident};
use crate::state::warp_list::WarpList;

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

/// The threads in groups of one, or with `whole_warps` of a warp whose lanes are all alike. A full GPU has 270,000.
fn parts(
    residents: &[Resident],
    filter: Selection,
    focus: Option<Location>,
    whole_warps: bool,
) -> impl Iterator<Item = Group<'_>> {
    residents.chunks(1).flat_map(move |one| {
        let warp = &one[0].warp;
        let is_whole =
            whole_warps && filter.thread.is_none() && filter.lane.is_none() && warp.valid == !0 && warp.pcs.len() == 1;
        let count = if is_whole { WARP_SIZE as usize } else { 1 };
        let firsts = threads(one, filter).take(if is_whole { 1 } else { usize::MAX });
        firsts.map(move |first| {
            let lane = first.at.lane + count as u32 - 1;
            let last = Thread { at: Location { lane, thread: warp.thread(lane, &one[0].grid), ..first.at }, warp };
            let has_focus =
                focus.is_some_and(|focus| focus.slot == warp.slot && (first.at.lane..=lane).contains(&focus.lane));
            Group { first, last, count, has_focus }
        })
    })
}

/// Adds each part to the group before it when `joins` says so.
fn runs<'a>(parts: impl Iterator<Item = Group<'a>>, mut joins: impl FnMut(&Thread, &Thread) -> bool) -> Vec<Group<'a>> {
    let mut groups: Vec<Group> = Vec::new();
    for part in parts {
        match groups.last_mut().filter(|group| joins(&group.last, &part.first)) {
            Some(group) => {
                (group.last, group.count, group.has_focus) =
                    (part.last, group.count + part.count, group.has_focus || part.has_focus)
            }
            None => groups.push(part),
        }
    }
    groups
}

/// A table of what matches `filter`.
pub(crate) fn table(machine: &mut Machine, warps: &WarpList, table: Table, filter: Selection) -> Result<Rows> {
    let (residents, focus) = (machine.residents()?, focus_location(machine, warps));
    let headings = match table {
        Table::Devices => return device_table(machine, &residents, focus, filter),
        Table::Contexts => return context_table(machine, &residents, focus, filter),
        Table::Managed => return managed_table(machine, filter),
        Table::Barriers => return Ok(barrier_table(machine, &residents, focus, filter)),
        Table::Sms => "Device|SM|Threads",
        Table::Warps => "Device|SM|Warp|Active Lanes|Divergent Lanes|Kernel|BlockIdx|First ThreadIdx|PC|Filename|Line",
        Table::Lanes => "Device|SM|Warp|Lane|State|ThreadIdx|PC|Filename|Line",
        Table::Kernels => "Kernel|Device|Grid|GridDim|BlockDim|Resident Threads|Invocation",
        Table::Blocks { .. } => "Kernel|BlockIdx|To BlockIdx|Threads",
        Table::Threads { .. } => "Kernel|BlockIdx|ThreadIdx|To BlockIdx|To ThreadIdx|Count|PC|Filename|Line",
    };
    let when_empty = if residents.is_empty() { "No CUDA kernels." } else { "No live CUDA thread matches." };
    let mut residents = residents;
    if matches!(table, Table::Sms | Table::Warps | Table::Lanes) {
        residents.sort_by_key(|resident| resident.warp.slot);
    }

    let same_block = |one: &Thread, next: &Thread| (one.at.kernel, one.at.block) == (next.at.kernel, next.at.block);
    let whole_warps = !matches!(table, Table::Lanes | Table::Threads { coalesce: false });
    let groups = runs(parts(&residents, filter, focus, whole_warps), |one, next| match table {
        Table::Sms => (one.at.slot.device, one.at.slot.sm) == (next.at.slot.device, next.at.slot.sm),
        Table::Warps => one.at.slot == next.at.slot,
        Table::Kernels => one.at.kernel == next.at.kernel,
        Table::Blocks { coalesce } => same_block(one, next) || (coalesce && follows(machine, one, next).0),
        Table::Threads { coalesce: true } => {
            one.warp.pc(one.at.lane) == next.warp.pc(next.at.lane) && follows(machine, one, next).1
        }
        _ => false,
    });
    let rows = groups.iter().map(|group| Ok((group.has_focus, row(machine, table, group)?))).collect::<Result<_>>()?;
    Ok(Rows::new(headings, rows, when_empty))
}

/// Whether `next` is in the block after that of `one`, and whether it is the very next thread of the launch.
fn follows(machine: &mut Machine, one: &Thread, next: &Thread) -> (bool, bool) {
    if one.at.slot == next.at.slot {
        return (false, one.at.lane + 1 == next.at.lane);
    }
    let Some(grid) = machine.grid(one.warp.id).ok().filter(|_| one.at.kernel == next.at.kernel) else {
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

/// A grid that was launched from the device has a negative id.
fn grid_cell(grid: u64) -> Cell {
    if grid.cast_signed() < 0 { Cell::Text(grid.cast_signed().to_string()) } else { Cell::Number(grid) }
}

fn row(machine: &mut Machine, table: Table, &Group { first, last, count, .. }: &Group) -> Result<Vec<Cell>> {
    let (Location { kernel, grid, block, thread, slot, lane, .. }, warp) = (first.at, first.warp);
    let (cells, pc) = match table {
        Table::Warps => {
            let (active, divergent) = (Cell::mask(warp.active & warp.valid), Cell::mask(warp.valid & !warp.active));
            (cells![slot.device, slot.sm, slot.warp, active, divergent, kernel, block, thread], Some(warp.active_pc()))
        }
        Table::Lanes => {
            let state = if has_lane(warp.active, lane) { "active" } else { "divergent" };
            (cells![slot.device, slot.sm, slot.warp, lane, state, thread], Some(warp.pc(lane)))
        }
        Table::Kernels => {
            let launch = machine.grid(warp.id)?;
            let parent = machine.source().parent_grid(warp.id.launch()).ok().flatten().map(|grid| {
                let launch = invocation(machine, WarpId { grid, ..warp.id }).map(|launch| format!(", {launch}"));
                format!(" from grid {}{}", grid.cast_signed(), launch.unwrap_or_default())
            });
            (
                cells![
                    kernel,
                    slot.device,
                    grid_cell(grid),
                    launch.grid_dim,
                    launch.block_dim,
                    count,
                    invocation(machine, warp.id)? + &parent.unwrap_or_default()
                ],
                None,
            )
        }
        Table::Blocks { .. } => (cells![kernel, block, last.at.block, count], None),
        Table::Threads { .. } => {
            (cells![kernel, block, thread, last.at.block, last.at.thread, count], Some(warp.pc(lane)))
        }
        _ => (cells![slot.device, slot.sm, count], None),
    };
    let address = pc.map(|pc| machine.stable_address(slot.at(pc)));
    Ok(cells.into_iter().chain(address.into_iter().flat_map(|address| code_cells(machine, address))).collect())
}
