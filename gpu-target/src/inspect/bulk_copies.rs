//! The address and the size of a bulk copy that has faulted, and the lane that started it.

use cuda_code::ids::{Bank, lanes_in};
use cuda_code::sass::{BulkCopy, BulkPlace, Effect, Flow, INSTRUCTION_SIZE, Region};

use super::accesses::{APERTURE_SIZE, satisfies};
use super::register_recovery::{Past, RegisterRecovery};
use crate::device::types::Warp;
use crate::modules::code::Code;
use crate::state::faults::{Fault, FaultKind};
use crate::state::machine::Machine;

/// Both ends of a copy must lie at a multiple of this.
const ALIGNMENT: u64 = 16;
/// A tensor's tile must lie at a multiple of this in shared memory.
const TILE_ALIGNMENT: u64 = 128;

/// The end of a copy that is at fault.
pub(super) struct BulkAccess {
    pub region: Region,
    pub effect: Effect,
    pub address: u64,
    pub size: u32,
    /// The first of the uniform registers that hold the address.
    pub register: u32,
}

/// Returns the cause of a misaligned copy of a tensor's tile, if that is its place in shared memory.
pub(super) fn misplaced_tile(machine: &mut Machine, fault: &Fault, warp: &Warp, then: &Code) -> Option<String> {
    let copy = then.instruction()?.bulk_copy().filter(|_| fault.kind == FaultKind::Misaligned)?;
    let ([BulkPlace::Shared(index), BulkPlace::Tensor { .. }] | [BulkPlace::Tensor { .. }, BulkPlace::Shared(index)]) =
        [copy.source, copy.destination]
    else {
        return None;
    };
    let now = machine.code_at(warp.place());
    let past = Past::around(machine, warp.id.device, then, now.as_ref())?;
    let address =
        RegisterRecovery::new(machine, &past, warp, warp.leader()).register(then.offset, Bank::Uniform, index)?;
    let address = u64::from(address) % APERTURE_SIZE;
    (!address.is_multiple_of(TILE_ALIGNMENT))
        .then(|| format!("the tile is at shared address {address:#x}, which must be a multiple of {TILE_ALIGNMENT}"))
}

/// Returns `None` unless the instruction at `then` is a bulk copy. An error says why its access is unknown.
pub(super) fn bulk_access(
    machine: &mut Machine,
    fault: &Fault,
    warp: &Warp,
    then: &Code,
) -> Option<Result<BulkAccess, String>> {
    let (copy, now) = (then.instruction()?.bulk_copy()?, machine.code_at(warp.place()));
    let past = Past::around(machine, warp.id.device, then, now.as_ref())?;
    let mut recovery = RegisterRecovery::new(machine, &past, warp, warp.leader());
    let lost = |index| format!("UR{index}, which the bulk copy used, has been overwritten since");
    let mut end = |place, effect| {
        let (region, register, address) = match place {
            BulkPlace::Global(first) => (Region::Global, first, recovery.pair(then.offset, Bank::Uniform, first)),
            BulkPlace::Shared(index) => {
                let address = recovery.register(then.offset, Bank::Uniform, index);
                (Region::Shared, index, address.map(|address| u64::from(address) % APERTURE_SIZE))
            }
            BulkPlace::Tensor { .. } => return Err(tile_text(&mut recovery, then, place)),
        };
        let index = copy.size.ok_or("the size of the bulk copy is in its tensor map")?;
        let size = BulkCopy::bytes(recovery.register(then.offset, Bank::Uniform, index).ok_or_else(|| lost(index))?);
        Ok(BulkAccess { region, effect, address: address.ok_or_else(|| lost(register))?, size, register })
    };
    let mut ends = [end(copy.source, Effect::Load), end(copy.destination, copy.effect)];
    let in_shared = [copy.source, copy.destination].map(|place| matches!(place, BulkPlace::Shared(_)));
    if in_shared[0] {
        ends.reverse();
    }
    let [far, shared] = ends;
    Some(match fault.kind {
        FaultKind::BadAddress if in_shared == [true; 2] => Err("either end of the bulk copy may be at fault".into()),
        FaultKind::BadAddress if fault.is_outside_own_memory() => shared,
        FaultKind::BadAddress => far,
        _ => match (far, shared) {
            (Ok(end), _) | (_, Ok(end)) if !end.address.is_multiple_of(ALIGNMENT) => Ok(end),
            (Err(reason), _) | (_, Err(reason)) => Err(reason),
            _ => Err("both ends of the bulk copy are aligned".into()),
        },
    })
}

fn tile_text(recovery: &mut RegisterRecovery, then: &Code, place: BulkPlace) -> String {
    let mut details = || {
        let BulkPlace::Tensor { map, coordinates, dimensions } = place else { return None };
        let map = recovery.pair(then.offset, Bank::Uniform, map)?;
        let coordinate = |index| Some(recovery.register(then.offset, Bank::Uniform, index)?.cast_signed().to_string());
        let coordinates: Option<Vec<String>> = (coordinates..coordinates + dimensions).map(coordinate).collect();
        Some(format!(" at {map:#x}, and the tile is at ({})", coordinates?.join(",")))
    };
    format!("the bulk copy takes its address and size from a tensor map{}", details().unwrap_or_default())
}

/// The lane that started the copy at `then`, if only one can have.
///
/// The copy's own guard is for the whole warp. But the lane has either branched there alone, or has moved the operands
/// into uniform registers, or announced the bytes to an mbarrier, under a guard of its own.
pub(super) fn starting_lane(machine: &mut Machine, warp: &Warp, then: &Code) -> Option<u32> {
    let now = machine.code_at(warp.place());
    let past = Past::around(machine, warp.id.device, then, now.as_ref())?;
    let mut earlier = (1..).map_while(|count| {
        let offset = then.offset.checked_sub(count * INSTRUCTION_SIZE)?;
        Some((offset, past.instruction(offset).filter(|found| found.flow() == Flow::Straight)?))
    });
    let preparation = earlier.find(|(_, found)| {
        found.uniform_copy_source().is_some() || (found.mbarrier().is_some() && !found.is_uniform())
    });
    let mut lanes = lanes_in(warp.valid).filter(|&lane| {
        let mut recovery = RegisterRecovery::new(machine, &past, warp, lane);
        !recovery.has_skipped(then.offset)
            && preparation.is_none_or(|(offset, instruction)| {
                let mut register = |bank, index| recovery.register(offset, bank, index).ok_or(());
                satisfies(instruction.guard(), &mut register).unwrap_or(true)
            })
    });
    lanes.next().filter(|_| lanes.next().is_none())
}
