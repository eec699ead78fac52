//! Finding the round of a recording in which a watched value changes.

use std::collections::BTreeSet;

use cuda_code::cubin::Storage;
use cuda_code::ids::Bank;

use crate::control::stop::Stop;
use crate::control::watches::{Subject, Watch, Watches, watched_value, writer_of};
use crate::device::types::Warp;
use crate::error::Result;
use crate::inspect::frames::{CallFrame, frame_code};
use crate::inspect::memory::ClientMemory;
use crate::inspect::variables::variable_at;
use crate::state::machine::Machine;
use crate::state::warp_list::WarpList;
use crate::view::handle::Handle;
use crate::view::window::Address;

/// How far a variable that is in no register is followed instruction by instruction.
const LONGEST_GAP: usize = 256;

/// Whether `round` comes no later than `limit`, in the direction of travel.
pub(super) fn is_within_limit(round: u32, limit: u32, is_backward: bool) -> bool {
    if is_backward { round >= limit } else { round <= limit }
}

/// Goes to round `limit`, unless a watched value changes first.
pub(super) fn pass_watches(
    machine: &mut Machine,
    warps: &mut WarpList,
    watches: &Watches,
    is_backward: bool,
    mut limit: u32,
    stepper: Option<Handle>,
) -> Result<Option<Stop>> {
    let (start, mut first) = (machine.timeline()?.now(), None);
    for watch in watches.all() {
        if let Some(round) = find_change(machine, warps, watch, is_backward, limit)? {
            (limit, first) = (round, Some(watch));
        }
        machine.seek(start)?;
    }
    let Some(watch) = first else { return machine.seek(limit).map(|()| None) };
    // The writer is found just before the write.
    let before = limit - u32::from(!is_backward);
    machine.seek(before)?;
    let mut movers: Vec<Warp> = machine.warps()?.values().cloned().collect();
    let timeline = machine.timeline()?;
    let is_unseen = timeline.follows_gap(before + 1);
    movers.retain(|warp| !is_unseen && timeline.find_move(warp.slot, before, false, &|_, _| true) == Some(before + 1));
    let writer = movers.iter().find_map(|warp| writer_of(machine, watch, warp));
    machine.seek(limit)?;
    let mut stop = watches.stop_for(machine, warps, watch, writer, stepper)?;
    if is_unseen && let Stop::Watched { note, .. } = &mut stop {
        note.push_str("That happened while warps ran without being recorded.\n");
    }
    Ok(Some(stop))
}

/// The first round, up to `limit`, in which the watched value differs from now. It leaves the time anywhere.
fn find_change(
    machine: &mut Machine,
    warps: &WarpList,
    watch: &Watch,
    is_backward: bool,
    limit: u32,
) -> Result<Option<u32>> {
    let (value, registers) = (watched_value(machine, warps, watch), registers_of(machine, warps, watch));
    let (mut gap, mut gap_start) = (0, None);
    loop {
        let place = ClientMemory::new(machine, warps).resolve(watch.address, None).ok();
        let slot = if let Subject::Lane(id, lane) = watch.subject {
            machine.find(id)?.map(|warp| (warp.slot, lane))
        } else {
            None
        };
        let timeline = machine.timeline()?;
        let next = match (place, slot, registers.as_ref().filter(|_| gap == 0 || gap > LONGEST_GAP)) {
            (Some((space, address)), ..) => {
                timeline.find_write(space, address..address.saturating_add(watch.length), is_backward)
            }
            (_, Some((slot, lane)), Some(registers)) => {
                timeline.find_register_change(slot, lane, registers, is_backward)
            }
            (_, Some((slot, _)), None) => timeline.find_move(slot, timeline.now(), is_backward, &|_, _| true),
            _ => None,
        };
        let Some(round) = next.filter(|&round| is_within_limit(round, limit, is_backward)) else {
            // Going back, a value that cannot be read from some round on was made there.
            return Ok(gap_start.map(|(round, _)| round).filter(|_| is_backward && limit == 0));
        };
        machine.seek(round)?;
        let line = line_of(machine, watch);
        match watched_value(machine, warps, watch) {
            None => (gap, gap_start) = (gap + 1, gap_start.or(Some((round, line)))),
            same if same == value => (gap, gap_start) = (0, None),
            _ => {
                return Ok(Some(
                    gap_start.filter(|start| is_backward && start.1 != line).map_or(round, |start| start.0),
                ));
            }
        }
    }
}

fn line_of(machine: &mut Machine, watch: &Watch) -> Option<u64> {
    let Subject::Lane(id, lane) = watch.subject else { return None };
    let frame = CallFrame::innermost(&machine.find(id).ok()??, lane);
    Some(frame_code(machine, frame).ok()?.source()?.1)
}

/// Every register that a watched variable is ever in. `None` if it can be elsewhere.
fn registers_of(machine: &mut Machine, warps: &WarpList, watch: &Watch) -> Option<Vec<(Bank, u32)>> {
    let Address::Frame { view, depth, offset } = Address::decode(watch.address)? else { return None };
    let frame = ClientMemory::new(machine, warps).frame_at(view, depth).ok()?.1;
    let places =
        variable_at(machine, frame, offset).ok()?.0.holdings.into_iter().map(|holding| match holding.storage {
            Storage::Register { bank, index, .. } => Some((bank, index)),
            Storage::Spilled { .. } => None,
        });
    places.collect::<Option<BTreeSet<_>>>().map(Vec::from_iter)
}
