//! All that can be said of a fault. Reports, the banner at a stop and the choice of the focus all come from here.

use cuda_code::ids::{Bank, lanes_in};
use cuda_code::sass::{Effect, Region};

use super::accesses::{is_in_missing_block, satisfies};
use super::arguments::argument_name;
use super::assertions::assertion_text;
use super::bad_values::bad_value;
use super::base_pointer::base_pointer;
use super::bulk_copies::{bulk_access, misplaced_tile, starting_lane};
use super::causes::{cause, cause_in_stack_pointer};
use super::check_stops::add_finding;
use super::culprits::{Culprits, culprits, operands};
use super::disassembly::disassemble;
use super::fault_place::{FaultPlace, Role, fault_place};
use super::frames::{CallFrame, RegisterPlace, frames_at, load};
use super::pointers::{NULL_PAGES, relate_to_pointer};
use super::saved_findings::{saved_fault, saved_findings};
use super::shared_memory::relate_to_shared;
use super::source_files::source_line;
use crate::device::types::{Warp, WarpId};
use crate::findings::{self, Kernel, Nearest, Position, own_frames};
use crate::modules::code::Code;
use crate::state::faults::{Fault, FaultKind, LaneAccess};
use crate::state::machine::Machine;

/// The first bad access, and the registers whose sum its address is.
struct BadAccess {
    first: LaneAccess,
    size: u32,
    operands: Vec<(Bank, u32)>,
}

/// The fault's place, thread, access and cause. This leaves out the details that take long to find.
pub(crate) fn locate_fault(machine: &mut Machine) -> Option<findings::Fault> {
    saved_fault(machine).or_else(|| Some(examine(machine)?.0))
}

/// Everything that a report says of the fault.
pub(super) fn describe_fault(machine: &mut Machine, kernels: &[Kernel]) -> Option<findings::Fault> {
    let index_of = |device, grid| kernels.iter().position(|kernel| (kernel.device, kernel.grid) == (device, grid));
    let fault = machine.faults().current().cloned();
    let warp = fault.as_ref().and_then(|fault| machine.find(fault.warp?).ok()?);
    let place = fault.as_ref().and_then(|fault| fault_place(machine, fault, warp.as_ref()));
    let mut found = match saved_findings(machine) {
        Some(findings::Findings { fault: Some(saved), kernels: all }) => {
            let kernel = saved.kernel.and_then(|index| all.get(index)).and_then(|own| index_of(own.device, own.grid));
            findings::Fault { kernel, ..saved }
        }
        _ => {
            let (mut found, bad) = examine(machine)?;
            if let (Some(access), Some(bad), Some(place), Some(warp)) = (&mut found.access, bad, &place, &warp) {
                let is_stray = machine.grid(warp.id).is_ok_and(|grid| is_in_missing_block(bad.first, &grid));
                access.nearest = nearest(machine, warp, &place.code, bad);
                // With no argument behind it, such an address may be from a pointer to shared memory.
                if is_stray && access.nearest.is_none() && access.space == "global" {
                    access.space = "generic".into();
                }
            }
            let launch =
                fault.as_ref()?.warp.or_else(|| only_launch_of(machine, fault.as_ref()?, &place.as_ref()?.code));
            found.kernel = launch.and_then(|id| index_of(id.device, id.grid));
            found.source_line = own_frames(&found.frames).iter().find_map(|frame| source_line(machine, frame));
            found
        }
    };
    add_bad_value(machine, &mut found);
    let is_deliberate = fault.is_some_and(|fault| fault.is_deliberate());
    if let Some(place) = place.filter(|place| place.role != Role::Stop && !is_deliberate && found.instruction.is_none())
    {
        (found.instruction, found.why_instruction_is_unknown) = match disassemble(machine, place.code.address(), 1) {
            Ok(mut listing) => (listing.pop().map(|(_, text)| text), None),
            Err(error) => (None, Some(error.to_string())),
        };
    }
    Some(found)
}

/// Adds the value that has made an assertion fail, unless a dump has kept it.
pub(super) fn add_bad_value(machine: &mut Machine, found: &mut findings::Fault) {
    let fault = machine.faults().current().filter(|fault| fault.kind == FaultKind::Assertion);
    if let (Some(id), Some(lane), None) = (fault.and_then(|fault| fault.warp), found.lane, &found.bad_value) {
        found.bad_value = machine.find(id).ok().flatten().and_then(|warp| bad_value(machine, &warp, lane));
    }
}

fn examine(machine: &mut Machine) -> Option<(findings::Fault, Option<BadAccess>)> {
    let fault = machine.faults().current().cloned()?;
    let warp = fault.warp.and_then(|id| machine.find(id).ok()?);
    let place = fault_place(machine, &fault, warp.as_ref());
    let mut found = findings::Fault { exception: fault.name.clone(), ..Default::default() };
    if let Some(FaultPlace { code, role, callers }) = &place {
        found.frames = frames_at(machine, fault.device, code.address(), callers);
        found.is_place_approximate = *role == Role::Stop;
    }
    if let Some((warp, finding)) = warp.as_ref().zip(machine.faults().check_finding().filter(|_| fault.is_of_check)) {
        add_finding(machine, warp, finding, &mut found);
        return Some((found, None));
    }
    let bad = match (&warp, &place) {
        (Some(warp), Some(place)) if stops_at_once(&fault, place.role) => {
            let guarded = (place.role != Role::Stop).then(|| executing_lane(machine, warp, &place.code)).flatten();
            found.lane = guarded.or(Some(warp.leader()));
            None
        }
        (Some(warp), None) if fault.is_deliberate() || fault.is_named_stack_overflow() => {
            found.lane = Some(warp.leader());
            None
        }
        (Some(warp), Some(place)) if place.role == Role::Culprit && place.code.instruction()?.bulk_copy().is_some() => {
            note_bulk_copy(machine, &fault, warp, &place.code, &mut found)
        }
        _ => note_culprits(machine, &fault, &mut found),
    };
    let grid = warp.as_ref().and_then(|warp| machine.grid(warp.id).ok());
    let is_in_no_block = bad.as_ref().zip(grid).map(|(bad, grid)| is_in_missing_block(bad.first, &grid));
    found.cause = cause(&fault, place.as_ref(), is_in_no_block).or_else(|| {
        let first = bad.as_ref().filter(|_| fault.kind == FaultKind::BadAddress)?.first;
        cause_in_stack_pointer(machine, warp.as_ref()?, first)
    });
    if let Some(warp) = &warp {
        found.cause = found.cause.take().or_else(|| misplaced_tile(machine, &fault, warp, &place.as_ref()?.code));
        found.block = Some(warp.id.block.into());
        found.thread = found.lane.and_then(|lane| Some(warp.thread(lane, &machine.grid(warp.id).ok()?).into()));
        found.assertion = (fault.kind == FaultKind::Assertion).then(|| assertion_text(machine, warp)).flatten();
    }
    Some((found, bad))
}

/// Whether the lanes at fault are the active ones, because they can go no further. The check of a `-G` build for a
/// stack overflow comes with no instruction.
fn stops_at_once(fault: &Fault, role: Role) -> bool {
    fault.is_deliberate() || matches!(role, Role::BadCall(_)) || (fault.is_named_stack_overflow() && role == Role::Stop)
}

/// The first active lane that has the guard of the instruction which stopped the warp.
fn executing_lane(machine: &mut Machine, warp: &Warp, code: &Code) -> Option<u32> {
    let guard = code.instruction()?.guard();
    lanes_in(warp.active & warp.valid).find(|&lane| {
        let frame = CallFrame::innermost(warp, lane);
        satisfies(guard, &mut |bank, index| load(machine, frame, RegisterPlace::Register(bank, index))) == Ok(true)
    })
}

fn new_access(effect: Effect, first: LaneAccess, size: u32) -> findings::Access {
    findings::Access {
        effect: format!("{effect:?}").to_lowercase(),
        space: format!("{:?}", first.region).to_lowercase(),
        size,
        address: format!("{:#x}", first.address),
        is_inferred: true,
        other_lanes: Vec::new(),
        nearest: None,
        is_bulk: false,
    }
}

fn note_culprits(machine: &mut Machine, fault: &Fault, found: &mut findings::Fault) -> Option<BadAccess> {
    let (access, lane_accesses, is_inferred) = match culprits(machine) {
        Some(Culprits::Seen(access, lane_accesses)) => (access, lane_accesses, false),
        Some(Culprits::Inferred(access, lane_accesses)) => (access, lane_accesses, true),
        Some(Culprits::Unknown(reason)) => {
            found.why_access_is_unknown = Some(reason);
            return None;
        }
        None => {
            let reason = match fault.pc {
                Some(_) if !found.is_place_approximate => "the instruction uses memory in a way that is not decoded",
                _ => "the driver does not say which instruction faulted",
            };
            let is_about_memory = matches!(fault.kind, FaultKind::BadAddress | FaultKind::Misaligned);
            found.why_access_is_unknown = is_about_memory.then(|| reason.into());
            return None;
        }
    };
    let (&first, others) = lane_accesses.split_first()?;
    let other_lanes = others.iter().map(|other| other.lane).collect();
    found.lane = Some(first.lane);
    found.access = Some(findings::Access { is_inferred, other_lanes, ..new_access(access.effect, first, access.size) });
    Some(BadAccess { first, size: access.size, operands: operands(access) })
}

fn note_bulk_copy(
    machine: &mut Machine,
    fault: &Fault,
    warp: &Warp,
    code: &Code,
    found: &mut findings::Fault,
) -> Option<BadAccess> {
    found.lane = starting_lane(machine, warp, code);
    let end =
        bulk_access(machine, fault, warp, code)?.map_err(|reason| found.why_access_is_unknown = Some(reason)).ok()?;
    let first = LaneAccess { lane: found.lane.unwrap_or(warp.leader()), region: end.region, address: end.address };
    found.access = Some(findings::Access { is_bulk: true, ..new_access(end.effect, first, end.size) });
    Some(BadAccess { first, size: end.size, operands: vec![(Bank::Uniform, end.register)] })
}

fn nearest(machine: &mut Machine, warp: &Warp, code: &Code, bad: BadAccess) -> Option<Nearest> {
    let BadAccess { first, size, operands } = bad;
    match first.region {
        Region::Shared => relate_to_shared(machine, warp, first.address, size),
        Region::Local => None,
        Region::Global | Region::Generic => match base_pointer(machine, warp, code, operands, first) {
            Some(base) => {
                let kernel = machine.grid(warp.id).ok().and_then(|grid| machine.code_at(warp.id.at(grid.entry)))?;
                Some(relate_to_pointer(machine, argument_name(&kernel, base.number), base.value, first.address, size))
            }
            None => (first.address < NULL_PAGES).then(|| Nearest {
                name: "null pointer".into(),
                offset: first.address as i64,
                mapped_size: 0,
                distance: 0,
                position: Some(Position::NullPointer),
            }),
        },
    }
}

/// A warp of the one resident launch whose kernel holds `code`.
pub(crate) fn only_launch_of(machine: &mut Machine, fault: &Fault, code: &Code) -> Option<WarpId> {
    let mut launches: Vec<WarpId> =
        machine.warps().ok()?.keys().copied().filter(|id| id.device == fault.device).collect();
    launches.dedup_by_key(|id| id.launch());
    launches.retain(|&id| {
        let kernel = machine.grid(id).ok().and_then(|grid| machine.code_at(id.at(grid.entry)));
        kernel.is_some_and(|kernel| kernel.is_in_function_of(code))
    });
    launches.pop().filter(|_| launches.is_empty())
}
