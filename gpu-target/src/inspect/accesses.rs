//! Which address each lane of a warp uses at an instruction, and which of those are bad.

use cuda_code::ids::{Bank, lanes_in};
use cuda_code::sass::{Instruction, Operand, Region};

use super::frames::{CallFrame, RegisterPlace, load};
use crate::device::types::{Apertures, Warp};
use crate::error::{Refusable, Result};
use crate::state::faults::LaneAccess;
use crate::state::machine::Machine;

/// The size of the shared and of the local aperture.
pub(crate) const APERTURE_SIZE: u64 = 1 << 24;

/// Works out what one lane accesses, given its registers. Returns `None` if the instruction is not for that lane, or
/// uses no memory.
pub(super) fn access_of_lane<E>(
    instruction: Instruction,
    lane: u32,
    apertures: Option<Apertures>,
    mut register: impl FnMut(Bank, u32) -> Result<u32, E>,
) -> Result<Option<LaneAccess>, E> {
    let is_skipped = match instruction.guard() {
        Some((index, wanted)) if index < Bank::Predicate.size() => (register(Bank::Predicate, index)? != 0) != wanted,
        Some((_, wanted)) => !wanted,
        None => false,
    };
    let Some(access) = instruction.access().filter(|_| !is_skipped) else { return Ok(None) };
    let mut value = |bank, operand: Option<Operand>| match operand {
        Some(Operand { index, is_wide: true }) => {
            Ok(u64::from(register(bank, index + 1)?) << 32 | u64::from(register(bank, index)?))
        }
        Some(Operand { index, .. }) => register(bank, index).map(u64::from),
        None => Ok(0),
    };
    let scaled = value(Bank::General, access.register)?.wrapping_mul(access.scale);
    let address = scaled.wrapping_add(value(Bank::Uniform, access.uniform)?).wrapping_add_signed(access.offset);
    let within = |base| address.checked_sub(base).filter(|&offset| offset < APERTURE_SIZE);
    let (region, address) = match (access.region, apertures.map(|bases| (within(bases.shared), within(bases.local)))) {
        (Region::Generic, Some((Some(offset), _))) => (Region::Shared, offset),
        (Region::Generic, Some((_, Some(offset)))) => (Region::Local, offset),
        (Region::Generic, Some(_)) => (Region::Global, address),
        // The bits above these say which block of the cluster is meant.
        (Region::Shared | Region::Local, _) => (access.region, address % APERTURE_SIZE),
        (region, _) => (region, address),
    };
    Ok(Some(LaneAccess { lane, region, address }))
}

/// What the active lanes access if they execute the instruction with the registers that they have now.
pub(crate) fn next_accesses(machine: &mut Machine, warp: &Warp, instruction: Instruction) -> Result<Vec<LaneAccess>> {
    let apertures = machine.grid(warp.id)?.apertures;
    let of_lane = |lane| {
        let frame = CallFrame::innermost(warp, lane);
        access_of_lane(instruction, lane, apertures, |bank, index| {
            load(machine, frame, RegisterPlace::Register(bank, index))
        })
        .transpose()
    };
    lanes_in(warp.active & warp.valid).filter_map(of_lane).collect()
}

/// Keeps the accesses that are misaligned, or outside all the memory that the source knows of.
pub(crate) fn bad_accesses(
    machine: &mut Machine,
    warp: &Warp,
    accesses: Vec<LaneAccess>,
    size: u32,
) -> Result<Vec<LaneAccess>> {
    // The GPU maps nothing smaller than this, and most lanes of a warp use the same page.
    const PAGE: u64 = 4096;
    let (mut bad, mut last_good_page) = (Vec::new(), None);
    for access in accesses {
        let page = Some((access.region, access.address / PAGE));
        let exists = match access.region {
            // A source that does not know the size gives no reason to blame the lane.
            Region::Shared => {
                let limit = machine.source().shared_size(warp.slot).unless_refused()?;
                limit.is_none_or(|limit| access.address + u64::from(size) <= limit.into())
            }
            Region::Global if page == last_good_page => true,
            _ => machine.source().read(access.space(warp), access.address, 1).unless_refused()?.is_some(),
        };
        if exists {
            last_good_page = page;
        }
        if !exists || access.address % u64::from(size) != 0 {
            bad.push(access);
        }
    }
    Ok(bad)
}
