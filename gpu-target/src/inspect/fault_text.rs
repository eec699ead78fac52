//! Saying what a fault was, for a person at a debugger.

use cuda_code::sass::{Effect, Region};

use super::culprits::{Culprits, culprits};
use super::frames::{CallFrame, frame_code};
use super::rows::ranges;
use crate::device::types::{Warp, WarpId};
use crate::modules::code::Code;
use crate::state::faults::LaneAccess;
use crate::state::machine::Machine;

/// The fault's name and place, in a few lines.
pub(crate) fn explain_fault(machine: &mut Machine) -> Option<String> {
    let fault = machine.faults().current().cloned()?;
    let warp = fault.warp.and_then(|id| machine.find(id).ok()?);
    // An assertion or a trap stops inside a helper with no source. The place that matters is its caller's.
    let frame = warp.as_ref().map(|warp| CallFrame::innermost(warp, warp.leader()));
    let callers: Vec<Code> =
        (1..).map_while(|level| frame_code(machine, CallFrame { level, ..frame? }).ok()).take(4).collect();
    let culprit = fault.pc.or(frame.map(|frame| frame.pc)).and_then(|pc| machine.code_at(fault.at(pc)));
    let is_exact = fault.is_deliberate();
    let with_source = culprit.iter().chain(callers.iter().filter(|_| is_exact)).find(|code| code.source().is_some());

    let mut text = format!("CUDA Exception: {}", fault.name);
    match with_source.or(culprit.as_ref()).filter(|_| is_exact || fault.pc.is_some()) {
        Some(code) => text += &format!(" {} (PC {:#x})\n", code.describe(), code.address()),
        None => text += "; the driver does not know at which instruction\n",
    }
    let culprits = culprits(machine);
    text.extend(culprits.as_ref().map(|culprits| describe_culprits(machine, culprits, warp.as_ref())));
    match frame {
        Some(_) if matches!(culprits, Some(Culprits::Seen(..))) => {}
        Some(frame) if culprit.is_some() && !machine.modules().is_code(fault.at(frame.pc)) => {
            text += "The warp ran on into code with no symbols, so it is shown at the fault, without its variables.\n";
        }
        None => text += "The warp has exited since, so it has no frames to show.\n",
        Some(frame) if !is_exact && fault.pc.is_some_and(|pc| pc != frame.pc) => {
            text += "The warp ran on before it stopped, so its frames and values are from a later point.\n";
        }
        Some(_) => {}
    }
    Some(text)
}

fn describe_culprits(machine: &mut Machine, culprits: &Culprits, warp: Option<&Warp>) -> String {
    let (access, lane_accesses, note) = match culprits {
        Culprits::Seen(access, lane_accesses) => (access, lane_accesses, ""),
        Culprits::Inferred(access, lane_accesses) => (access, lane_accesses, " (inferred)"),
        Culprits::Unknown(reason) => {
            return format!("The lane is unknown: {reason}. `autostep` on that line finds it.\n");
        }
    };
    let LaneAccess { lane, region, address } = lane_accesses[0];
    let thread = warp.and_then(|warp| Some(format!(", thread {},", warp.thread(lane, &machine.grid(warp.id).ok()?))));
    let verb = match access.effect {
        Effect::Load => "loaded",
        Effect::Store => "stored",
        Effect::Atomic => "updated",
    };
    let space = match region {
        Region::Shared => "shared address ",
        Region::Local => "local address ",
        Region::Global | Region::Generic => "",
    };
    let others = match lane_accesses.len() {
        1 => String::new(),
        _ => format!(
            " Other lanes with bad addresses: {}.",
            ranges(lane_accesses[1..].iter().map(|lane_access| lane_access.lane))
        ),
    };
    format!(
        "Lane {lane}{} {verb} {} bytes at {space}{address:#x}{note}.{others}\n",
        thread.unwrap_or_default(),
        access.size
    )
}

/// The name of the fault, if it is in this warp.
pub(crate) fn fault_name(machine: &Machine, warp: WarpId) -> Option<String> {
    machine.faults().current().filter(|fault| fault.warp == Some(warp)).map(|fault| fault.name.clone())
}

/// The instruction that caused the exception in a warp.
pub(crate) fn error_pc(machine: &mut Machine, warp: &Warp) -> Option<u64> {
    let own_fault = machine.faults().current().filter(|fault| fault.warp == Some(warp.id));
    let pc = own_fault.map_or(warp.exception.and_then(|exception| exception.pc), |fault| fault.pc)?;
    Some(machine.stable_address(warp.id.at(pc)))
}
