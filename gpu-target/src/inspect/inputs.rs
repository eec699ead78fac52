//! What instructions read besides registers and memory: constants, and the special registers that a launch settles.

use bytes::Buf;
use cuda_code::cubin::Patches;
use cuda_code::ids::Dim3;

use crate::cubin::Cubin;
use crate::device::types::{Grid, Space, Warp};
use crate::state::machine::Machine;

// These are the numbers of the special registers whose values are known.
const SR_LANEID: u64 = 0;
const SR_TID_X: u64 = 33;
const SR_TID_Z: u64 = 35;
const SR_CTAID_X: u64 = 37;
const SR_CTAID_Z: u64 = 39;
const SR_SWINHI: u64 = 47;
const SR_CLUSTER_RANK: u64 = 136;

pub(crate) fn special_register(warp: &Warp, lane: u32, grid: &Grid, number: u64) -> Option<u32> {
    let (thread, block) = (warp.thread(lane, grid), warp.id.block);
    match number {
        SR_LANEID => Some(lane),
        SR_TID_X..=SR_TID_Z => Some([thread.x, thread.y, thread.z][(number - SR_TID_X) as usize]),
        SR_CTAID_X..=SR_CTAID_Z => Some([block.x, block.y, block.z][(number - SR_CTAID_X) as usize]),
        SR_SWINHI => Some((grid.apertures?.shared >> 32) as u32),
        // The block's rank in its cluster, from which its shared memory is found.
        SR_CLUSTER_RANK => {
            let size = grid.cluster_size();
            Some(size.flatten(Dim3::new(block.x % size.x, block.y % size.y, block.z % size.z)))
        }
        _ => None,
    }
}

/// Up to four bytes of a constant bank, as a warp in that cubin reads them.
pub(crate) fn constant(
    machine: &mut Machine,
    warp: &Warp,
    (cubin, patches): (&Cubin, &Patches),
    (bank, offset): (u32, u64),
    size: usize,
) -> Option<u32> {
    if let Some(address) = patches.bank_4.get(&(offset / 8 * 8)).filter(|_| bank == 4) {
        return Some((address >> (8 * (offset % 8))) as u32).filter(|_| size == 4);
    }
    let (id, device) = (warp.id, machine.source());
    let parameter =
        (bank == 0 && offset >= cubin.parameter_base).then(|| device.read(Space::Parameter(warp.slot), offset, size));
    let bytes = parameter.and_then(Result::ok).or_else(|| {
        let range = device.constant_bank(id.device, id.grid, bank).ok()?;
        device.read(Space::Global, range.start.checked_add(offset).filter(|at| range.contains(at))?, size).ok()
    })?;
    Some(bytes.as_slice().try_get_uint_le(size).ok()? as u32)
}
