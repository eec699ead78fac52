//! Reading a recorded variable in all of a warp's lanes at once.
//!
//! A condition asks for the same variable in each active lane, and finding it costs far more than reading it. Those lanes
//! are at one PC, so it is found once. A live GPU gains nothing by this, since its driver reads one lane at a time.

use cuda_code::cubin::Storage;
use cuda_code::ids::{WARP_SIZE, has_lane};

use super::frames::CallFrame;
use super::variables::variable_at;
use crate::device::types::WarpId;
use crate::state::machine::Machine;
use crate::state::snapshot::LaneValues;

/// The `length` bytes at `offset` in the window of a lane's innermost frame. Returns `None` if they must be read in the
/// general way.
pub(super) fn read_with_other_lanes(
    machine: &mut Machine,
    warp: WarpId,
    lane: u32,
    offset: u64,
    length: usize,
) -> Option<Vec<u8>> {
    let known = machine.lane_values(warp).iter().position(|values| values.offset == offset);
    let index = known.unwrap_or_else(|| {
        let values = gather(machine, warp, offset).unwrap_or(LaneValues { offset, ..LaneValues::default() });
        let all = machine.lane_values(warp);
        all.push(values);
        all.len() - 1
    });
    let values = &machine.lane_values(warp)[index];
    has_lane(values.lanes, lane).then(|| values.bits[lane as usize].to_le_bytes()[..values.size.min(length)].to_vec())
}

/// Serves a number that is wholly in registers. A pointer is left out, since it may need a window of its lane's own.
fn gather(machine: &mut Machine, id: WarpId, offset: u64) -> Option<LaneValues> {
    if !machine.is_recording() {
        return None;
    }
    let warp = machine.find(id).ok()??;
    let (variable, pc) = variable_at(machine, CallFrame::innermost(&warp, warp.leader()), offset).ok()?;
    if variable.is_pointer || !(1..=size_of::<u64>()).contains(&variable.size) {
        return None;
    }
    let mut bits = [0; WARP_SIZE as usize];
    for word in variable.words() {
        let Storage::Register { bank, index, shift } = variable.places(word, pc).next()? else { return None };
        let register = machine.timeline().ok()?.register(warp.slot, bank, index)?;
        bits.iter_mut().zip(register).for_each(|(bits, value)| *bits |= u64::from(value >> shift) << (32 * word));
    }
    let together = (0..WARP_SIZE).filter(|&lane| warp.pc(lane) == warp.active_pc());
    let lanes = together.fold(0, |lanes, lane| lanes | 1 << lane) & warp.valid;
    Some(LaneValues { offset, size: variable.size, lanes, bits })
}
