//! All that can be said of a fault, for a report.

use cuda_code::ids::Bank;
use cuda_code::sass::INSTRUCTION_SIZE;

use super::culprits::{Culprits, culprits};
use super::frames::{CallFrame, call_stack, frames_at};
use super::lane_details::disassemble;
use super::pointers::nearest_memory;
use super::register_recovery::{Past, RegisterRecovery};
use super::source_files::source_line;
use crate::device::types::{Space, Warp};
use crate::findings::{self, Kernel};
use crate::modules::code::Code;
use crate::state::faults::FaultKind;
use crate::state::machine::Machine;

use super::memory::read_what_there_is;

pub(crate) fn describe_fault(machine: &mut Machine, kernels: &[Kernel]) -> Option<findings::Fault> {
    let fault = machine.faults().current().cloned()?;
    let warp = fault.warp.and_then(|id| machine.find(id).ok()?);
    let is_exact = fault.is_deliberate();
    let stack = warp
        .as_ref()
        .and_then(|warp| call_stack(machine, CallFrame::innermost(warp, warp.leader())).ok())
        .unwrap_or_default();
    let stopped_in = stack.first().and_then(|&pc| machine.code_at(fault.at(pc)));
    // An assertion stops just after its call into the driver.
    let real = if fault.kind == FaultKind::Assertion {
        stack.first().map(|pc| pc.wrapping_sub(INSTRUCTION_SIZE))
    } else {
        fault.pc
    };
    let code = real.and_then(|real| machine.code_at(fault.at(real)));

    let mut found = findings::Fault { exception: fault.name.clone(), ..Default::default() };
    if let Some(code) = &code {
        // A warp that has run on into another function has other callers.
        let start = |code: &Code| code.function().map(|function| code.address_of(function.range.start));
        let callers = stack.get(1..).filter(|_| stopped_in.as_ref().and_then(start) == start(code));
        found.frames = frames_at(machine, fault.device, code.address(), callers.unwrap_or_default());
        found.instruction = disassemble(machine, code.address(), 1)
            .ok()
            .filter(|_| !is_exact)
            .and_then(|mut listing| Some(listing.pop()?.1));
        found.source_line = found.frames.iter().find_map(|frame| source_line(machine, frame));
    }
    let mut lane = warp.as_ref().filter(|_| is_exact).map(Warp::leader);
    match culprits(machine) {
        Some(Culprits::Unknown(reason)) => found.why_access_is_unknown = Some(reason),
        Some(
            ref culprits @ (Culprits::Seen(access, ref lane_accesses) | Culprits::Inferred(access, ref lane_accesses)),
        ) => {
            lane = Some(lane_accesses[0].lane);
            found.access = Some(findings::Access {
                effect: format!("{:?}", access.effect).to_lowercase(),
                space: format!("{:?}", lane_accesses[0].region).to_lowercase(),
                size: access.size,
                address: format!("{:#x}", lane_accesses[0].address),
                is_inferred: matches!(culprits, Culprits::Inferred(..)),
                other_lanes: lane_accesses[1..].iter().map(|lane_access| lane_access.lane).collect(),
                nearest: warp.as_ref().and_then(|warp| nearest_memory(machine, warp, lane_accesses[0])),
            });
        }
        None => {}
    }
    if let Some(warp) = &warp {
        found.kernel = kernels.iter().position(|kernel| (kernel.device, kernel.grid) == (warp.id.device, warp.id.grid));
        found.block = Some(warp.id.block.into());
        found.thread = lane.and_then(|lane| Some(warp.thread(lane, &machine.grid(warp.id).ok()?).into()));
        let mut calls = stack.iter().take(2).filter(|_| fault.kind == FaultKind::Assertion);
        found.assertion = calls.find_map(|&after| assertion_at(machine, warp, after.wrapping_sub(INSTRUCTION_SIZE)));
    }
    Some(findings::Fault { lane, ..found })
}

/// The text of the assertion that is reported by the call at this real address, from the call's arguments.
fn assertion_at(machine: &mut Machine, warp: &Warp, call: u64) -> Option<String> {
    let code = machine.code_at(warp.id.at(call))?;
    let past = Past::around(machine, warp.id.device, &code, None)?;
    let mut recovery = RegisterRecovery::new(machine, &past, warp, warp.leader());
    let words: Option<Vec<u32>> = (4..=8).map(|index| recovery.register(code.offset, Bank::General, index)).collect();
    let words = words?;
    let [text, file] = [0, 2].map(|first| {
        let bytes = read_what_there_is(
            machine,
            Space::Global,
            u64::from(words[first + 1]) << 32 | u64::from(words[first]),
            1024,
        )
        .ok()?;
        Some(String::from_utf8_lossy(bytes.split(|&byte| byte == 0).next()?).into_owned())
    });
    Some(format!("{} ({}:{})", text?, file?, words[4]))
}
