//! Saying what a fault was, for a person at a debugger.

use cuda_code::ids::Dim3;

use super::fault_place::{Role, fault_place};
use super::frames::{CallFrame, frame_code, shown_pc};
use super::post_mortem::{add_bad_value, locate_fault};
use super::rows::ranges;
use crate::device::types::{Warp, WarpId};
use crate::findings::{self, Access, CheckFinding, Frame};
use crate::modules::code::Code;
use crate::state::machine::Machine;

/// The fault's name and place, in a few lines.
pub(crate) fn explain_fault(machine: &mut Machine) -> Option<String> {
    let (fault, mut found) = (machine.faults().current().cloned()?, locate_fault(machine)?);
    if let Some(finding) = &found.check {
        return Some(check_text(finding));
    }
    add_bad_value(machine, &mut found);
    let warp = fault.warp.and_then(|id| machine.find(id).ok()?);
    let place = fault_place(machine, &fault, warp.as_ref());
    // An assertion or a trap stops inside a helper with no source. The place that matters is its caller's.
    let frame = warp.as_ref().map(|warp| CallFrame::innermost(warp, warp.leader())).filter(|_| fault.is_deliberate());
    let callers: Vec<Code> =
        (1..).map_while(|level| frame_code(machine, CallFrame { level, ..frame? }).ok()).take(4).collect();
    let culprit = place.as_ref().map(|place| &place.code);
    let code = culprit.into_iter().chain(&callers).find(|code| code.source().is_some()).or(culprit);

    let mut text = format!("CUDA Exception: {}", fault.name);
    if found.is_place_approximate || code.is_none() {
        text += "; the driver does not know at which instruction";
        text.extend(code.map(|_| ". The warp stopped"));
    }
    text.extend(code.map(|code| format!(" {} (PC {:#x})", code.describe(), code.address())));
    text += "\n";
    text.extend(found.assertion.iter().map(|assertion| format!("Assertion: {assertion}\n")));
    text.extend(found.bad_value.iter().map(|value| format!("Value: {}.\n", value.lines().join("; "))));
    text.extend(found.access.iter().map(|access| access_text(&found, access)));
    text.extend(found.why_access_is_unknown.iter().map(|reason| match reason.contains("bulk copy") {
        true => format!("The address is unknown: {reason}.\n"),
        false => format!("The lane is unknown: {reason}. `autostep` on that line finds it.\n"),
    }));
    text.extend(found.cause.iter().map(|cause| format!("Cause: {cause}.\n")));
    let Some(warp) = warp else {
        return Some(text + "The warp has exited since, so it has no callers or variables to show.\n");
    };
    let is_seen = found.access.is_some_and(|access| !access.is_inferred);
    if let Some(place) = place.filter(|place| place.role == Role::Culprit && !fault.is_deliberate() && !is_seen) {
        text += how_far_it_ran(machine, &warp, &place.code);
    }
    Some(text)
}

fn check_text(finding: &CheckFinding) -> String {
    let CheckFinding { summary, kernel, place, operands, notes, .. } = finding;
    let (block, thread) = (Dim3::from(place.block), Dim3::from(place.thread));
    let mut text = format!(
        "{} in {kernel} at {}, block {block}, thread {thread}\n{summary}.\n",
        finding.kind.title(),
        place.short()
    );
    text.extend((!operands.is_empty()).then(|| format!("Operands: {}.\n", operands.join(", "))));
    text.extend(notes.iter().map(|note| format!("Note: {note}.\n")));
    text.extend(
        finding.launched_by.first().and_then(Frame::short_place).map(|place| format!("Launched at {place}.\n")),
    );
    text + "The warp has stopped before the access.\n"
}

fn how_far_it_ran(machine: &mut Machine, warp: &Warp, culprit: &Code) -> &'static str {
    match machine.code_at(warp.place()) {
        None => "The warp ran on into code with no symbols, so it is shown at the fault, without its variables.\n",
        Some(now) if now.address() == culprit.address() => "",
        Some(now)
            if now.frames() == culprit.frames() || shown_pc(machine, warp, warp.leader()) == culprit.address() =>
        {
            "The warp ran on before it stopped. It is shown at the fault, but its values are from a later point.\n"
        }
        Some(_) => "The warp ran on before it stopped, so its frames and values are from a later point.\n",
    }
}

fn access_text(fault: &findings::Fault, access: &Access) -> String {
    let Access { effect, space, size, address, is_inferred, other_lanes, .. } = access;
    let who = match fault.lane.zip(fault.thread) {
        Some((lane, thread)) => format!("Lane {lane}, thread {},", Dim3::from(thread)),
        None => fault.lane.map_or("The warp".into(), |lane| format!("Lane {lane}")),
    };
    let verb = match effect.as_str() {
        "load" => "loaded",
        "store" => "stored",
        _ => "updated",
    };
    let space = if matches!(space.as_str(), "shared" | "local") { format!("{space} address ") } else { String::new() };
    let note = if *is_inferred { " (inferred)" } else { "" };
    let others = match other_lanes.as_slice() {
        [] => String::new(),
        lanes => format!(" Other lanes with bad addresses: {}.", ranges(lanes.iter().copied())),
    };
    format!("{who} {verb} {size} bytes at {space}{address}{note}.{others}\n")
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
