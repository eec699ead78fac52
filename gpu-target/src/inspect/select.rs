//! Finding the thread at the coordinates that a user gave, or saying why there is none.

use cuda_code::ids::WARP_SIZE;

use super::coordinates::{Location, Selection, threads};
use super::focus::focus_location;
use crate::device::types::Grid;
use crate::error::{Error, Result};
use crate::state::machine::{Machine, Resident};
use crate::state::warp_list::WarpList;
use crate::view::handle::Viewpoint;

/// Finds the thread that fits `wanted` and is most like the focus, and lists its warp. The focus stays.
pub(crate) fn select(machine: &mut Machine, warps: &mut WarpList, wanted: Selection) -> Result<Viewpoint> {
    let (residents, focus) = (machine.residents()?, focus_location(machine, warps));
    let wanted = focus.map_or(wanted, |focus| wanted.within(&focus));
    let differences = |at: &Location| {
        focus.map(|focus| {
            (at.kernel != focus.kernel, at.block != focus.block, at.thread != focus.thread, at.lane != focus.lane)
        })
    };
    match threads(&residents, wanted).min_by_key(|thread| differences(&thread.at)) {
        Some(thread) => Ok(warps.add(thread.warp.id, thread.at.lane)),
        None => Err(Error::NoSuchThread(explain_absence(machine, &residents, wanted)?)),
    }
}

fn explain_absence(machine: &mut Machine, residents: &[Resident], wanted: Selection) -> Result<String> {
    let first = |selection: Selection| threads(residents, selection).next();
    if let Some(reason) = beyond_hardware(machine, wanted)? {
        return Ok(reason);
    }
    if first(Selection::default()).is_none() {
        return Ok("no kernel is running on the GPU".into());
    }
    let launch = Selection { kernel: wanted.kernel, grid: wanted.grid, ..Selection::default() };
    let Some(example) = first(launch) else {
        let was_seen = machine.launches().was_seen(wanted.kernel, wanted.grid);
        let state = if was_seen { "has finished" } else { "is not running" };
        return Ok(format!("that kernel {state}; see `info cuda kernels`"));
    };
    let grid = machine.grid(example.warp.id)?;
    let (Grid { grid_dim, block_dim, .. }, clusters) = (grid, grid.cluster_of(grid.grid_dim));
    let block = Selection { block: wanted.block, ..launch };
    // The hardware hands blocks out in order, though nothing promises that.
    let latest =
        residents.iter().filter(|found| found.kernel == example.at.kernel).map(|found| found.warp.id.block).max();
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
            match machine.timeline().ok().and_then(|timeline| timeline.coverage()) {
                Some(_) => format!("thread {index} is not in this part of the recording; see `info cuda threads`"),
                None => format!("thread {index} has finished"),
            }
        }
        _ => "no live thread is at those coordinates; see `info cuda warps` and `info cuda lanes`".into(),
    })
}

fn beyond_hardware(machine: &mut Machine, wanted: Selection) -> Result<Option<String>> {
    let devices = machine.source().hardware()?;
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
    let hidden = machine.only_device().filter(|&only| wanted.device.is_some_and(|device| device != only));
    Ok(beyond.or(hidden.map(|only| format!("only device {only} is shown; `set cuda device all` shows the others"))))
}
