//! Which address each lane of a warp uses at an instruction, and which of those are bad.

use cuda_code::ids::{Bank, has_lane, lanes_in};
use cuda_code::sass::{Access, Instruction, Operand, Region};

use super::frames::{CallFrame, RegisterPlace, load};
use crate::device::types::{Grid, Warp};
use crate::error::{Refusable, Result};
use crate::state::faults::LaneAccess;
use crate::state::machine::Machine;

/// The size of the shared and of the local aperture.
pub(crate) const APERTURE_SIZE: u64 = 1 << 24;

/// The GPU maps nothing smaller than this.
pub(super) const PAGE: u64 = 4096;

/// The addresses of a whole cluster's shared memory, from sm_90 on. Each block has an aperture in it.
const CLUSTER_APERTURE_SIZE: u64 = 1 << 32;

/// Whether an address is among those of a cluster's shared memory, but in no block that the launch has.
pub(super) fn is_in_missing_block(access: LaneAccess, grid: &Grid) -> bool {
    let offset = match access.region {
        Region::Shared => Some(access.address),
        Region::Local => None,
        Region::Global | Region::Generic => grid.apertures.and_then(|bases| access.address.checked_sub(bases.shared)),
    };
    offset.is_some_and(|offset| (APERTURE_SIZE..CLUSTER_APERTURE_SIZE).contains(&offset))
}

/// Whether a lane has the predicate that an instruction asks for.
pub(super) fn satisfies<E>(
    condition: Option<(u32, bool)>,
    register: &mut impl FnMut(Bank, u32) -> Result<u32, E>,
) -> Result<bool, E> {
    Ok(match condition {
        Some((index, wanted)) if index < Bank::Predicate.size() => (register(Bank::Predicate, index)? != 0) == wanted,
        Some((_, wanted)) => wanted,
        None => true,
    })
}

/// Works out where one lane makes an access of the instruction, given its registers. Returns `None` if the access is
/// not for that lane.
pub(crate) fn access_of_lane<E>(
    instruction: Instruction,
    access: Access,
    lane: u32,
    grid: &Grid,
    mut register: impl FnMut(Bank, u32) -> Result<u32, E>,
) -> Result<Option<LaneAccess>, E> {
    let condition = instruction.copy_condition().filter(|_| access.region == Region::Global);
    if !has_lane(instruction.addressing_lanes(), lane)
        || !satisfies(instruction.guard(), &mut register)?
        || !satisfies(condition, &mut register)?
    {
        return Ok(None);
    }
    let mut value = |bank, operand: Option<Operand>| match operand {
        Some(Operand { index, is_wide: true }) => {
            Ok(u64::from(register(bank, index + 1)?) << 32 | u64::from(register(bank, index)?))
        }
        Some(Operand { index, .. }) => register(bank, index).map(u64::from),
        None => Ok(0),
    };
    let scaled = value(Bank::General, access.register)?.wrapping_mul(access.scale);
    let address = scaled.wrapping_add(value(Bank::Uniform, access.uniform)?).wrapping_add_signed(access.offset);
    let shared_span = if instruction.architecture >= 90 { CLUSTER_APERTURE_SIZE } else { APERTURE_SIZE };
    let existing_span = shared_span.min(APERTURE_SIZE.saturating_mul(grid.blocks_in_cluster()));
    let within = |base, size| address.checked_sub(base).filter(|&offset| offset < size);
    let offsets = grid.apertures.map(|bases| (within(bases.shared, existing_span), within(bases.local, APERTURE_SIZE)));
    // The upper bits say which block of the cluster is meant. They are kept if there is no such block.
    let in_block = |address: u64| match address % shared_span {
        address if address < existing_span => address % APERTURE_SIZE,
        address => address,
    };
    let (region, address) = match (access.region, offsets) {
        (Region::Generic, Some((_, Some(offset)))) => (Region::Local, offset),
        (Region::Generic, Some((Some(offset), _))) => (Region::Shared, in_block(offset)),
        (Region::Generic, Some(_)) => (Region::Global, address),
        (Region::Shared, _) => (Region::Shared, in_block(address)),
        (Region::Local, _) => (Region::Local, address % APERTURE_SIZE),
        (region, _) => (region, address),
    };
    Ok(Some(LaneAccess { lane, region, address }))
}

/// What the active lanes access if they execute the instruction with the registers that they have now.
pub(crate) fn next_accesses(machine: &mut Machine, warp: &Warp, instruction: Instruction) -> Result<Vec<LaneAccess>> {
    let Some(access) = instruction.access() else { return Ok(Vec::new()) };
    let grid = machine.grid(warp.id)?;
    let of_lane = |lane| {
        let frame = CallFrame::innermost(warp, lane);
        access_of_lane(instruction, access, lane, &grid, |bank, index| {
            load(machine, frame, RegisterPlace::Register(bank, index))
        })
        .transpose()
    };
    lanes_in(warp.active & warp.valid).filter_map(of_lane).collect()
}

/// The size beyond which an access to shared memory faults. A recording has 0 where its source did not know it.
pub(crate) fn shared_size(machine: &mut Machine, warp: &Warp) -> Result<Option<u32>> {
    let size = machine.source().shared_size(warp.slot).unless_refused()?;
    Ok(size.filter(|&size| size != 0 || !machine.is_recording()))
}

/// Keeps the accesses that are misaligned, or outside all the memory that the source knows of.
pub(crate) fn bad_accesses(
    machine: &mut Machine,
    warp: &Warp,
    accesses: Vec<LaneAccess>,
    size: u32,
) -> Result<Vec<LaneAccess>> {
    // Most lanes of a warp use the same page.
    let (mut bad, mut last_good_page) = (Vec::new(), None);
    for access in accesses {
        let page = Some((access.region, access.address / PAGE));
        let exists = match access.region {
            // A source that does not know the size gives no reason to blame the lane.
            Region::Shared => {
                let limit = shared_size(machine, warp)?;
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
