//! Finding out by many small questions what newer drivers tell at once, or by themselves.

use cuda_code::ids::lanes_in;

use super::api::Api;
use crate::device::types::{Slot, Space};
use crate::error::Result;

/// Where the device's warps are.
pub(super) fn valid_slots(api: &Api, device: u32) -> Result<Vec<Slot>> {
    let mut slots = Vec::new();
    for sm in 0..api.sm_count(device)? {
        let (valid, _) = api.warp_masks(device, sm)?;
        slots.extend((0..u64::BITS).filter(|warp| valid >> warp & 1 == 1).map(|warp| Slot { device, sm, warp }));
    }
    Ok(slots)
}

pub(super) fn faulted_sms(api: &Api, device: u32) -> Result<Vec<u32>> {
    let halves = api.faulted_sm_mask(device)?.into_iter().flat_map(|word| [word as u32, (word >> 32) as u32]);
    Ok((0..).step_by(32).zip(halves).flat_map(|(first, half)| lanes_in(half).map(move |bit| first + bit)).collect())
}

/// Whether a warp on this running device has met a breakpoint or an exception. If none has, the device runs on.
pub(super) fn has_stopped(api: &Api, device: u32) -> Result<bool> {
    // A device that cannot be suspended yet has run nothing of the program's.
    if api.suspend(device).is_err() {
        return Ok(false);
    }
    let mut has_stopped = !faulted_sms(api, device)?.is_empty();
    for sm in 0..api.sm_count(device)? {
        has_stopped = has_stopped || api.warp_masks(device, sm)?.1 != 0;
    }
    if !has_stopped {
        api.resume(device)?;
    }
    Ok(has_stopped)
}

/// The size of a block's shared memory, as the first address that the driver refuses to read. Returns `None` if it
/// refuses all of them or none.
pub(super) fn shared_size(api: &Api, slot: Slot) -> Option<u32> {
    const WORD: u32 = 4;
    const MORE_THAN_ANY: u32 = 1 << 20;
    let exists = |word: u32| api.read(Space::Shared(slot), (word * WORD).into(), WORD).is_ok();
    let (mut inside, mut outside) = (0, MORE_THAN_ANY / WORD);
    if !exists(inside) || exists(outside) {
        return None;
    }
    while outside - inside > 1 {
        let middle = inside.midpoint(outside);
        if exists(middle) { inside = middle } else { outside = middle }
    }
    Some(outside * WORD)
}
