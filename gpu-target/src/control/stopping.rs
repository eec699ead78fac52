//! Choosing the lane that a stop is shown in.

use cuda_code::ids::{DeviceAddress, has_lane};
use cuda_code::sass::INSTRUCTION_SIZE;

use super::stop::Stop;
use crate::device::types::WarpId;
use crate::error::Result;
use crate::inspect::frames::{CallFrame, call_stack};
use crate::inspect::post_mortem::{locate_fault, only_launch_of};
use crate::state::faults::Fault;
use crate::state::lane::Handles;
use crate::state::machine::Machine;
use crate::state::warp_list::WarpList;
use crate::view::handle::Handle;

/// Lists a warp and makes one of its lanes the focus, for a stop that is about to be reported.
pub(crate) fn stop_in(machine: &mut Machine, warps: &mut WarpList, id: WarpId, lane: u32) -> Result<Handle> {
    let view = warps.add(id, lane);
    warps.set_focus(machine, view)?;
    machine.launches_mut().note_stop(id.launch());
    // The client takes in shadows only while it thinks the program runs. So whatever the user can look at during this
    // stop gets its shadow now: this lane's frames, and every resident kernel.
    let frame = CallFrame::innermost(&warps.warp_of_lane(machine, view)?, lane);
    let mut places: Vec<DeviceAddress> = call_stack(machine, frame)?.iter().map(|&pc| id.at(pc)).collect();
    let mut launches: Vec<WarpId> = machine.warps()?.keys().copied().collect();
    launches.dedup_by_key(|id| id.launch());
    for launch in launches {
        places.push(launch.at(machine.grid(launch)?.entry));
    }
    for place in places {
        machine.code_at(place);
    }
    Ok(view.warp)
}

/// Returns the stop for a fault that the client has not heard of.
pub(crate) fn report_fault(machine: &mut Machine, warps: &mut WarpList) -> Result<Option<Stop>> {
    let Some(Fault { warp, kind, name, .. }) = machine.faults_mut().take_unreported() else { return Ok(None) };
    let warp = match warp.map(|id| machine.find(id)).transpose()?.flatten() {
        Some(warp) => {
            let culprit = locate_fault(machine).and_then(|found| found.lane);
            let lane = culprit.filter(|&lane| has_lane(warp.valid, lane)).unwrap_or(warp.leader());
            Some(stop_in(machine, warps, warp.id, lane)?)
        }
        None => None,
    };
    Ok(Some(Stop::Fault { warp, kind, name }))
}

/// Stops the devices, and picks a warp to show if any is resident: the one at fault, the focus, or the first.
pub(crate) fn interrupt(machine: &mut Machine, warps: &mut WarpList) -> Result<Option<Stop>> {
    machine.halt()?;
    if let Some(stop) = report_fault(machine, warps)? {
        return Ok(Some(stop));
    }
    if let Some(view) = warps.focus(machine) {
        return Ok(Some(Stop::Interrupted(view.warp)));
    }
    let first = machine.residents()?.into_iter().map(|resident| resident.warp).min_by_key(|warp| !warp.trapped);
    first.map(|warp| stop_in(machine, warps, warp.id, warp.leader()).map(Stop::Interrupted)).transpose()
}

/// Lists a stand-in for the warp at fault, which has exited, so that a client can show the instruction at fault.
pub(crate) fn list_exited_culprit(machine: &mut Machine, warps: &mut WarpList) -> Option<Handle> {
    let fault = machine.faults().current()?.clone();
    let pc = machine.stable_address(fault.at(fault.pc.unwrap_or(0)));
    let code = fault.pc.and_then(|pc| machine.code_at(fault.at(pc)));
    let sibling = code.and_then(|code| only_launch_of(machine, &fault, &code)).unwrap_or_default();
    let handle = warps.add(WarpId { rank: u32::MAX, ..sibling }, 0).warp;
    warps.keep_exited(handle, pc);
    Some(handle)
}

/// Ends a step from `pc` for a warp that has exited. gdb steps a thread off a breakpoint alone, and hangs unless it
/// hears that the step ended. So the warp stays listed until the next resume.
pub(crate) fn stop_exited_warp(warps: &mut WarpList, warp: Handle, pc: u64) -> Stop {
    warps.keep_exited(warp, pc + INSTRUCTION_SIZE);
    Stop::Stepped(warp)
}
