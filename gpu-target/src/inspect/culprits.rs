//! Which lanes caused a memory fault, and with which addresses.

use cuda_code::sass::Access;

use super::accesses::bad_accesses;
use super::register_recovery::past_accesses;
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
    let access = then.instruction()?.access()?;
    if let Some(seen) = machine.faults().foreseen_accesses() {
        return Some(Culprits::Seen(access, seen.into()));
    }
    let unknown = |reason: &str| Some(Culprits::Unknown(reason.into()));
    let Some(warp) = fault.warp.and_then(|id| machine.find(id).ok()?) else { return unknown("the warp has exited") };
    let lane_accesses = match past_accesses(machine, &warp, &then)? {
        Ok(lane_accesses) => lane_accesses,
        Err(reason) => return unknown(&reason),
    };
    let mut bad = match bad_accesses(machine, &warp, lane_accesses, access.size) {
        Ok(bad) => bad,
        Err(error) => return unknown(&error.to_string()),
    };
    if fault.kind == FaultKind::Misaligned {
        bad.retain(|lane_access| lane_access.address % u64::from(access.size) != 0);
    } else if !machine.source().holds_memory() && !machine.is_recording() {
        return unknown("a light dump does not say which memory exists");
    }
    if bad.is_empty() { unknown("every lane's address looks valid") } else { Some(Culprits::Inferred(access, bad)) }
}
