//! Which lanes caused a memory fault, and with which addresses.

use std::collections::BTreeSet;

use cuda_code::ids::Bank;
use cuda_code::sass::{Access, Region, STACK_POINTER};

use super::accesses::{PAGE, bad_accesses, is_in_missing_block, shared_size};
use super::base_pointer::base_pointer;
use super::pointers::{NULL_PAGES, argument_words, is_mapped};
use super::register_recovery::past_addresses;
use super::saved_findings::saved_fault;
use crate::device::types::Warp;
use crate::error::Error;
use crate::findings::Fault;
use crate::modules::code::Code;
use crate::state::faults::{FaultKind, LaneAccess};
use crate::state::machine::Machine;

/// Which lanes caused a memory fault.
#[derive(Debug, Clone)]
pub enum Culprits {
    /// The lanes' addresses were checked just before the instruction.
    Seen(Access, Vec<LaneAccess>),
    /// The addresses were worked out afterwards, from the earlier instructions and the registers that are left.
    Inferred(Access, Vec<LaneAccess>),
    /// The lanes cannot be told, for this reason.
    Unknown(String),
}

impl Culprits {
    /// The lanes with their addresses, as far as they are known.
    pub fn accesses(&self) -> &[LaneAccess] {
        match self {
            Self::Seen(_, lane_accesses) | Self::Inferred(_, lane_accesses) => lane_accesses,
            Self::Unknown(_) => &[],
        }
    }

    /// The earlier name of [`Self::accesses`].
    pub fn touches(&self) -> &[LaneAccess] {
        self.accesses()
    }
}

/// Returns `None` unless a load, store or atomic has faulted.
pub(crate) fn culprits(machine: &mut Machine) -> Option<Culprits> {
    let fault = machine.faults().current().filter(|fault| !fault.is_deliberate()).cloned()?;
    let then = machine.code_at(fault.at(fault.pc?))?;
    let instruction = then.instruction()?;
    let access = instruction.access().or(instruction.mbarrier().filter(|_| fault.kind != FaultKind::BadInstruction))?;
    if let Some(seen) = machine.faults().foreseen_accesses() {
        return Some(Culprits::Seen(access, seen.into()));
    }
    let unknown = |reason: &str| Some(Culprits::Unknown(reason.into()));
    let Some(warp) = fault.warp.and_then(|id| machine.find(id).ok()?) else { return unknown("the warp has exited") };
    if let Some(Fault { why_access_is_unknown: Some(reason), .. }) = saved_fault(machine) {
        return unknown(&reason);
    }
    // A copy makes two accesses, and the exception says which kind of memory was missed.
    let access = instruction.copy_destination().filter(|_| fault.is_outside_own_memory()).unwrap_or(access);
    let lane_accesses = past_addresses(machine, &warp, &then, access)?;
    match lane_accesses.and_then(|all| blame(machine, &warp, &then, access, all, fault.kind)) {
        Ok(bad) if bad.is_empty() => unknown("every lane's address looks valid"),
        Ok(bad) => Some(Culprits::Inferred(access, bad)),
        Err(reason) => unknown(&reason),
    }
}

/// Keeps the accesses that are bad for certain, given that at least one is.
fn blame(
    machine: &mut Machine,
    warp: &Warp,
    then: &Code,
    access: Access,
    mut all: Vec<LaneAccess>,
    kind: FaultKind,
) -> Result<Vec<LaneAccess>, String> {
    if kind == FaultKind::Misaligned {
        all.retain(|lane_access| !lane_access.address.is_multiple_of(access.size.into()));
        return Ok(all);
    }
    if let Some(Fault { lane, access: Some(saved), .. }) = saved_fault(machine) {
        all.retain(|lane_access| Some(lane_access.lane) == lane || saved.other_lanes.contains(&lane_access.lane));
        return Ok(all);
    }
    // Where the other lanes use shared memory, an address that has overshot it is an index into it too.
    let grid = machine.grid(warp.id).ok().filter(|_| all.iter().any(|other| other.region == Region::Shared));
    if let Some((grid, apertures)) = grid.and_then(|grid| Some((grid, grid.apertures?))) {
        for stray in all.iter_mut().filter(|own| own.region == Region::Global && is_in_missing_block(**own, &grid)) {
            (stray.region, stray.address) = (Region::Shared, stray.address - apertures.shared);
        }
    }
    let text = |error: Error| error.to_string();
    let is_shared_size_known = shared_size(machine, warp).map_err(text)?.is_some();
    let mut suspects = bad_accesses(machine, warp, all.clone(), access.size).map_err(text)?;
    if suspects.is_empty() && !is_shared_size_known {
        suspects = all.iter().copied().filter(|lane_access| lane_access.region == Region::Shared).collect();
    }
    let Some(&first) = suspects.first() else { return Ok(suspects) };
    let base = match first.region {
        Region::Shared => Some(0),
        Region::Local => machine
            .registers(warp.slot, first.lane, Bank::General)
            .ok()
            .and_then(|registers| Some(u64::from(*registers.get(STACK_POINTER as usize)?))),
        Region::Global | Region::Generic => {
            base_pointer(machine, warp, then, operands(access), first).map(|base| base.value)
        }
    };

    // Memory that cannot be read is missing only if the source holds the buffer that the lanes meant.
    let has_good_lane = all.iter().any(|other| other.region == first.region && !suspects.contains(other));
    let holds_buffer = match (first.region, base) {
        (Region::Shared, _) => is_shared_size_known,
        _ if has_good_lane || machine.is_recording() => true,
        (Region::Global | Region::Generic, Some(base)) => is_mapped(machine, base),
        _ => !machine.source().omits_host_memory(),
    };
    if holds_buffer {
        return Ok(suspects);
    }
    if suspects.iter().any(is_never_valid) {
        suspects.retain(is_never_valid);
        return Ok(suspects);
    }
    let unit = if matches!(first.region, Region::Shared | Region::Local) { 1 } else { PAGE };
    let arguments: Vec<u64> = argument_words(machine, warp).iter().map(|word| word.value).collect();
    by_elimination(suspects, unit, base, &arguments).ok_or_else(|| {
        let source = match first.region {
            Region::Local => "the dump leaves out local memory",
            _ if machine.source().holds_memory() => "the memory that they meant may be pinned, and cannot be read",
            _ => "a light dump does not say which memory exists",
        };
        format!("the lanes' addresses differ, and {source}")
    })
}

/// The registers that an access adds up to its address.
pub(super) fn operands(access: Access) -> Vec<(Bank, u32)> {
    let both = [(Bank::General, access.register), (Bank::Uniform, access.uniform)];
    both.into_iter()
        .filter_map(|(bank, operand)| Some((bank, operand.filter(|operand| operand.is_wide)?.index)))
        .collect()
}

fn is_never_valid(access: &LaneAccess) -> bool {
    const MOST_SHARED_MEMORY: u64 = 1 << 20;
    const WIDEST_ADDRESS: u32 = 57;
    match access.region {
        Region::Global | Region::Generic => access.address < NULL_PAGES || access.address >> WIDEST_ADDRESS != 0,
        Region::Shared => access.address >= MOST_SHARED_MEMORY,
        Region::Local => false,
    }
}

/// Finds bad accesses from their addresses alone. Memory exists in whole units, and one of the accesses is bad.
///
/// A buffer has no holes. So if any access has left the one that `base` points into, the farthest from there has.
fn by_elimination(
    mut accesses: Vec<LaneAccess>,
    unit: u64,
    base: Option<u64>,
    arguments: &[u64],
) -> Option<Vec<LaneAccess>> {
    let mut units: BTreeSet<u64> = accesses.iter().map(|access| access.address / unit).collect();
    if units.len() > 1 {
        units.retain(|&own| !base.as_ref().map_or(arguments, std::slice::from_ref).iter().any(|at| at / unit == own));
    }
    let (&lowest, &highest) = (units.first()?, units.last()?);
    let bad = match base.map(|base| base / unit) {
        _ if lowest == highest => lowest,
        Some(base) if base < lowest => highest,
        Some(base) if base > highest => lowest,
        _ => return None,
    };
    accesses.retain(|access| access.address / unit == bad);
    Some(accesses)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn blamed(pages: &[u64], base: Option<u64>, arguments: &[u64]) -> Option<Vec<u32>> {
        let accesses =
            (0..).zip(pages).map(|(lane, page)| LaneAccess { lane, region: Region::Global, address: page * PAGE });
        let arguments: Vec<u64> = arguments.iter().map(|page| page * PAGE).collect();
        let bad = by_elimination(accesses.collect(), PAGE, base.map(|page| page * PAGE), &arguments)?;
        Some(bad.iter().map(|access| access.lane).collect())
    }

    #[test]
    fn lanes_are_named_only_where_their_addresses_settle_it() {
        assert_eq!(blamed(&[7, 7], None, &[7]), Some(vec![0, 1]));
        assert_eq!(blamed(&[7, 90, 8], Some(7), &[]), Some(vec![1]));
        assert_eq!(blamed(&[7, 2, 6], Some(7), &[]), Some(vec![1]));
        assert_eq!(blamed(&[7, 90, 7], None, &[7]), Some(vec![1]));
        assert_eq!(blamed(&[2, 90], Some(7), &[]), None);
        assert_eq!(blamed(&[8, 90], None, &[7]), None);
    }
}
