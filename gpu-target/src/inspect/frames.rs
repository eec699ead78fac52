//! A lane's call stack, and the registers of each of its frames.

use std::rc::Rc;

use cuda_code::cubin::Rule;
use cuda_code::ids::{Bank, DeviceAddress, has_lane};
use cuda_code::sass::INSTRUCTION_SIZE;

use crate::device::types::{Slot, Space, Warp};
use crate::error::{Error, Result};
use crate::findings;
use crate::modules::code::Code;
use crate::state::faults::FaultKind;
use crate::state::lane::Handles;
use crate::state::machine::Machine;
use crate::state::unwinding::MOST_CALLERS;
use crate::state::warp_list::WarpList;
use crate::view::handle::{Handle, Viewpoint};
use crate::view::window::{self, MAX_DEPTH};

/// Functions return their results from this register up.
const FIRST_RESULT_REGISTER: usize = 4;

const ZERO_REGISTER: u32 = 255;

/// What a warp shows in the host's registers.
#[derive(Debug, Clone, Copy)]
#[allow(missing_docs)]
pub struct HostRegisters {
    pub pc: u64,
    pub stack_pointer: u64,
    pub frame_pointer: u64,
}

/// Where a frame's value of a register is now.
#[derive(Debug, Clone, Copy)]
pub(crate) enum RegisterPlace {
    Register(Bank, u32),
    Local(u64),
    Computed(u32),
}

/// One frame of a lane's call stack. `level` counts calls outwards from the innermost frame.
#[derive(Debug, Clone, Copy)]
pub(crate) struct CallFrame {
    pub slot: Slot,
    pub lane: u32,
    /// The lane's real PC.
    pub pc: u64,
    pub level: usize,
}

impl CallFrame {
    pub fn innermost(warp: &Warp, lane: u32) -> Self {
        Self { slot: warp.slot, lane, pc: warp.pc(lane), level: 0 }
    }
}

fn lost() -> Error {
    Error::unavailable("a register that an inner frame has overwritten")
}

/// The registers by which the client finds a lane's frames and variables.
pub(crate) fn host_registers(machine: &mut Machine, warps: &WarpList, view: Viewpoint) -> Result<HostRegisters> {
    let (pc, depth) = match warps.exited_pc(view.warp) {
        Some(pc) => (pc, 0),
        None => {
            let warp = warps.warp_of_lane(machine, view)?;
            let depth = innermost_depth(machine, view, CallFrame::innermost(&warp, view.lane))?;
            let hidden = usize::from(call_to_nowhere(machine, &warp, view.lane).is_some());
            (shown_pc(machine, &warp, view.lane), depth.saturating_sub(hidden))
        }
    };
    let (stack_pointer, frame_pointer) = (window::stack_pointer(view.warp, depth), window::frame_pointer(view, depth));
    Ok(HostRegisters { pc, stack_pointer, frame_pointer })
}

/// The 64 bits in which a function that has just returned left a scalar result.
pub(crate) fn result_register(machine: &mut Machine, slot: Slot, lane: u32) -> Result<u64> {
    match machine.registers(slot, lane, Bank::General)?.get(FIRST_RESULT_REGISTER..) {
        Some(&[low, high, ..]) => Ok(u64::from(high) << 32 | u64::from(low)),
        _ => Err(Error::unavailable("the result")),
    }
}

/// The real address of the call that has taken a faulted lane out of all known code.
pub(super) fn call_to_nowhere(machine: &mut Machine, warp: &Warp, lane: u32) -> Option<u64> {
    let is_code = |machine: &Machine, pc| machine.modules().is_code(warp.id.at(pc));
    if is_code(machine, warp.pc(lane)) || warp.exception?.pc.is_some_and(|pc| is_code(machine, pc)) {
        return None;
    }
    let call = call_stack(machine, CallFrame::innermost(warp, lane)).ok()?.get(1)?.checked_sub(INSTRUCTION_SIZE)?;
    is_code(machine, call).then_some(call)
}

/// The stable PC to show for a lane. That is its own, unless a client would then show another place than a report does.
pub(crate) fn shown_pc(machine: &mut Machine, warp: &Warp, lane: u32) -> u64 {
    let real = call_to_nowhere(machine, warp, lane).or_else(|| pc_of_fault(machine, warp, lane));
    machine.stable_address(warp.id.at(real.unwrap_or(warp.pc(lane))))
}

/// The instruction at fault, if the lane has run on from it to another line of the same function, or into code that the
/// driver patched in. A client cannot show it in a function that has returned.
fn pc_of_fault(machine: &mut Machine, warp: &Warp, lane: u32) -> Option<u64> {
    let fault = machine.faults().current().filter(|fault| fault.warp == Some(warp.id) || warp.exception.is_some())?;
    let pc = match (fault.kind, warp.exception) {
        _ if fault.is_of_check => None,
        // The lane stops just after its call into the driver, or its trap.
        (FaultKind::Assertion | FaultKind::Trap, _) => warp.pc(lane).checked_sub(INSTRUCTION_SIZE),
        (_, Some(exception)) => exception.pc,
        (_, None) => fault.pc,
    }?;
    let then = machine.code_at(warp.id.at(pc))?;
    let Some(now) = machine.code_at(warp.id.at(warp.pc(lane))) else { return Some(pc) };
    // In a replay the user steps back from the lane's real place.
    let is_replay = machine.timeline().is_ok_and(|timeline| timeline.has_steps());
    let has_moved = then.is_in_function_of(&now) && then.frames() != now.frames();
    (has_lane(warp.active, lane) && has_moved && !is_replay).then_some(pc)
}

/// The real PC and return addresses of a lane that has not exited.
pub(crate) fn call_stack(machine: &mut Machine, frame: CallFrame) -> Result<Rc<[u64]>> {
    if let Some(pcs) = &machine.stack(frame.slot, frame.lane).pcs {
        return Ok(pcs.clone());
    }
    // The driver gives 0 for a caller that it cannot find, as when the stack has overflowed.
    let callers = machine.source().return_addresses(frame.slot, frame.lane)?.into_iter();
    let callers = callers.take_while(|&address| address != 0).take(MOST_CALLERS);
    Ok(machine.stack(frame.slot, frame.lane).pcs.insert([frame.pc].into_iter().chain(callers).collect()).clone())
}

/// The depth that the innermost frame has in window addresses. A condition looks at no other, so any will do.
pub(crate) fn innermost_depth(machine: &mut Machine, view: Viewpoint, frame: CallFrame) -> Result<usize> {
    if view.warp == Handle::UNLISTED { Ok(0) } else { Ok(MAX_DEPTH.min(call_stack(machine, frame)?.len() - 1)) }
}

/// The instruction that a frame is at. In an outer frame that is the call.
pub(crate) fn frame_code(machine: &mut Machine, frame: CallFrame) -> Result<Code> {
    let pc = match frame.level {
        0 => frame.pc,
        level => call_stack(machine, frame)?.get(level).ok_or_else(lost)?.saturating_sub(INSTRUCTION_SIZE),
    };
    machine.code_at(frame.slot.at(pc)).ok_or_else(|| Error::unavailable("code outside every module"))
}

/// The canonical frame address, as an offset in local memory.
pub(crate) fn frame_address(machine: &mut Machine, frame: CallFrame) -> Result<u64> {
    for level in machine.stack(frame.slot, frame.lane).unwound.len()..=frame.level {
        let inner = CallFrame { level, ..frame };
        let code = frame_code(machine, inner)?;
        let row = code.image.cubin.call_frames.row_at(code.offset).ok_or_else(lost)?;
        let (base, offset) = row.cfa.ok_or_else(lost)?;
        let place = locate(machine, inner, Bank::General, base)?;
        let address = u64::from(load(machine, inner, place)?).wrapping_add_signed(offset);
        machine.stack(frame.slot, frame.lane).unwound.push((row, address));
    }
    Ok(machine.stack(frame.slot, frame.lane).unwound[frame.level].1)
}

/// Follows a frame's register through the frames that it called.
pub(crate) fn locate(machine: &mut Machine, frame: CallFrame, mut bank: Bank, mut index: u32) -> Result<RegisterPlace> {
    if (bank, index) == (Bank::General, ZERO_REGISTER) {
        return Ok(RegisterPlace::Computed(0));
    }
    if let Some(level) = frame.level.checked_sub(1) {
        frame_address(machine, CallFrame { level, ..frame })?;
    }
    for (row, address) in machine.stack(frame.slot, frame.lane).unwound[..frame.level].iter().rev() {
        // A callee's frame address is its caller's stack pointer.
        if bank == Bank::General && row.cfa.is_some_and(|(base, _)| base == index) {
            return Ok(RegisterPlace::Computed(*address as u32));
        }
        (bank, index) = match row.rule(bank, index) {
            Rule::Lost => return Err(lost()),
            Rule::Saved(offset) => return Ok(RegisterPlace::Local(address.wrapping_add_signed(offset))),
            Rule::InRegister(bank, index) => (bank, index),
        };
    }
    Ok(RegisterPlace::Register(bank, index))
}

/// Reads the value at a place that [`locate`] has found.
pub(crate) fn load(machine: &mut Machine, frame: CallFrame, place: RegisterPlace) -> Result<u32> {
    match place {
        RegisterPlace::Computed(value) => Some(value),
        RegisterPlace::Register(bank, index) => machine.register(frame.slot, frame.lane, bank, index)?,
        RegisterPlace::Local(address) => {
            let bytes = machine.source().read(Space::Local(frame.slot, frame.lane), address, 4)?;
            bytes.first_chunk().copied().map(u32::from_le_bytes)
        }
    }
    .ok_or_else(|| Error::unavailable("that register"))
}

/// Writes the value at a place that [`locate`] has found.
pub(crate) fn store(machine: &mut Machine, frame: CallFrame, place: RegisterPlace, value: u32) -> Result<()> {
    match place {
        RegisterPlace::Computed(_) => Err(Error::unavailable("a place to store that value")),
        RegisterPlace::Register(bank, index) => machine.write_register(frame.slot, frame.lane, bank, index, value),
        RegisterPlace::Local(address) => {
            machine.write(Space::Local(frame.slot, frame.lane), address, &value.to_le_bytes())
        }
    }
}

/// The frames at a stable address, and those of the calls that return to these real ones.
pub(crate) fn frames_at(machine: &mut Machine, device: u32, address: u64, callers: &[u64]) -> Vec<findings::Frame> {
    let calls = callers
        .iter()
        .map(|&real| machine.stable_address(DeviceAddress { device, address: real.saturating_sub(INSTRUCTION_SIZE) }));
    let addresses: Vec<u64> = [address].into_iter().chain(calls).collect();
    let unknown = || vec![findings::Frame { function: "??".into(), ..Default::default() }];
    addresses
        .into_iter()
        .flat_map(|address| machine.modules().code(address).map_or_else(unknown, |code| code.frames()))
        .collect()
}
