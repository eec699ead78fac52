//! Where in the code a fault is.

use cuda_code::sass::INSTRUCTION_SIZE;

use super::frames::{CallFrame, call_stack, call_to_nowhere};
use super::register_recovery::is_call;
use crate::device::types::Warp;
use crate::modules::code::Code;
use crate::state::faults::{Fault, FaultKind};
use crate::state::machine::Machine;

/// What is known of the instruction at a fault's place.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    Culprit,
    /// It called this address, where there is no code.
    BadCall(u64),
    /// The warp stopped there, at or after the fault.
    Stop,
}

pub(super) struct FaultPlace {
    pub code: Code,
    pub role: Role,
    /// The real return addresses of the calls that led there, as far as they are known.
    pub callers: Vec<u64>,
}

pub(super) fn fault_place(machine: &mut Machine, fault: &Fault, warp: Option<&Warp>) -> Option<FaultPlace> {
    let stack = warp.and_then(|warp| call_stack(machine, CallFrame::innermost(warp, warp.leader())).ok());
    let stack = stack.unwrap_or_default();
    let stopped_in = stack.first().and_then(|&pc| machine.code_at(fault.at(pc)));
    // An assertion stops just after its call into the driver.
    let named = match stack.first() {
        Some(pc) if fault.kind == FaultKind::Assertion => Some(pc.wrapping_sub(INSTRUCTION_SIZE)),
        _ => fault.pc,
    };
    if let Some(code) = named.and_then(|pc| machine.code_at(fault.at(pc))) {
        // A warp that has run on into another function has other callers.
        let callers = stack.get(1..).filter(|_| stopped_in.is_some_and(|now| now.is_in_function_of(&code)));
        return Some(FaultPlace { code, role: Role::Culprit, callers: callers.unwrap_or_default().into() });
    }
    if let Some(code) = stopped_in {
        return Some(FaultPlace { code, role: Role::Stop, callers: stack[1..].into() });
    }
    let warp = warp?;
    let call = call_to_nowhere(machine, warp, warp.leader())?;
    let code = machine.code_at(fault.at(call))?;
    // The lane has moved on by one instruction from the address that it called.
    let target = warp.exception?.pc.unwrap_or(stack.first()?.saturating_sub(INSTRUCTION_SIZE));
    let is_bad_call = fault.kind == FaultKind::BadInstruction && code.instruction().is_some_and(is_call);
    let role = if is_bad_call { Role::BadCall(target) } else { Role::Stop };
    Some(FaultPlace { code, role, callers: stack.get(2..)?.into() })
}
