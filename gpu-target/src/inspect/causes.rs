//! The causes of faults that the exception's name does not give away.

use cuda_code::ids::Bank;
use cuda_code::sass::{INSTRUCTION_SIZE, Region, STACK_POINTER};

use super::fault_place::{FaultPlace, Role};
use crate::device::types::{Space, Warp};
use crate::modules::code::Code;
use crate::state::faults::{Fault, FaultKind, LaneAccess};
use crate::state::machine::Machine;

const STACK_OVERFLOW: &str = "stack overflow; recurse less, or raise the size of each thread's stack with \
    cudaDeviceSetLimit(cudaLimitStackSize, BYTES)";
const HOW_AN_INDEX_IS_ILLEGAL: &str = "an address that overshoots can land among those of other blocks' shared memory, \
    which is an illegal instruction outside a cluster. -G code can get there from any pointer, since its addresses are generic";

/// `is_in_missing_block` says whether the bad access is to the shared memory of a block that does not exist. It is
/// `None` if the access is unknown.
pub(super) fn cause(fault: &Fault, place: Option<&FaultPlace>, is_in_missing_block: Option<bool>) -> Option<String> {
    let culprit = place.filter(|place| place.role == Role::Culprit).map(|place| &place.code);
    if fault.is_named_stack_overflow() || culprit.is_some_and(|code| is_stack_overflow(fault, code)) {
        return Some(STACK_OVERFLOW.into());
    }
    let may_be_shared = match culprit.and_then(Code::instruction) {
        Some(instruction) => {
            instruction.access().is_some_and(|access| matches!(access.region, Region::Generic | Region::Shared))
        }
        None => true,
    };
    match place.map(|place| place.role) {
        Some(Role::BadCall(0)) => Some("a call to address 0x0, through a null function pointer".into()),
        Some(Role::BadCall(target)) => Some(format!("a call to address {target:#x}, where there is no code")),
        _ if fault.kind == FaultKind::BadAddress && is_in_missing_block == Some(true) => {
            Some("the address is in the shared memory of a block that the cluster does not have".into())
        }
        _ if !fault.is_illegal_instruction() => None,
        _ if is_in_missing_block == Some(true) => Some(format!("a bad index: {HOW_AN_INDEX_IS_ILLEGAL}")),
        _ if is_in_missing_block.is_none() && may_be_shared => {
            Some(format!("unknown, but it may be a bad index: {HOW_AN_INDEX_IS_ILLEGAL}"))
        }
        _ => None,
    }
}

/// Returns the cause of a bad access to local memory, if the lane's stack pointer has itself left the stack. No index
/// can do that.
pub(super) fn cause_in_stack_pointer(machine: &mut Machine, warp: &Warp, access: LaneAccess) -> Option<String> {
    const STEP: usize = 512;
    const LARGEST_STACK: u64 = 512 << 10;
    let registers = machine.registers(warp.slot, access.lane, Bank::General).ok()?;
    let pointer = u64::from(*registers.get(STACK_POINTER as usize).filter(|_| access.region == Region::Local)?);
    let mut exists = |address| machine.source().read(Space::Local(warp.slot, access.lane), address, 1).is_ok();
    // The pointer of an empty stack is just past its top. A source that leaves out local memory has no stack above.
    let has_left = !exists(pointer.checked_sub(1)?) && !exists(pointer);
    (has_left && (pointer..pointer + LARGEST_STACK).step_by(STEP).any(exists)).then(|| STACK_OVERFLOW.into())
}

/// A `-G` build checks the stack pointer and traps. Other builds fault at a fixed distance from the stack pointer,
/// which no index can have changed.
fn is_stack_overflow(fault: &Fault, code: &Code) -> bool {
    const LENGTH_OF_CHECK: u64 = 4 * INSTRUCTION_SIZE;
    match fault.kind {
        FaultKind::Trap => {
            let start =
                code.offset.saturating_sub(LENGTH_OF_CHECK).max(code.function().map_or(0, |own| own.range.start));
            code.image.cubin.instructions(start..code.offset).any(|(_, instruction)| instruction.reads_stack_limit())
        }
        FaultKind::BadAddress => {
            code.instruction().and_then(|instruction| instruction.access()).is_some_and(|access| {
                let is_on_stack = access.register.is_some_and(|register| register.index == STACK_POINTER);
                access.region == Region::Local && is_on_stack && access.uniform.is_none()
            })
        }
        _ => false,
    }
}
