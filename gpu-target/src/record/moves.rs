//! The two ways in which a recording moves warps: by one instruction each, and at full speed.

use std::collections::{BTreeMap, BTreeSet};

use cuda_code::sass::{Flow, INSTRUCTION_SIZE, Instruction};

use crate::control::waypoints::{barrier_addresses, likely_waypoint};
use crate::device::types::{Slot, Warp};
use crate::driver_codes::code::WARP_RESUME_NOT_POSSIBLE;
use crate::error::{Error, Result};
use crate::state::machine::Machine;

/// A warp, with the instruction that it executes next.
pub(super) type Mover = (Warp, Option<Instruction>);

pub(super) fn with_instruction(machine: &mut Machine, warp: Warp) -> Mover {
    let instruction = machine.code_at(warp.place()).and_then(|code| code.instruction());
    (warp, instruction)
}

fn flow(instruction: &Option<Instruction>) -> Option<Flow> {
    instruction.map(Instruction::flow)
}

pub(super) fn is_at_barrier((_, instruction): &Mover) -> bool {
    flow(instruction) == Some(Flow::Barrier)
}

/// Moves each warp across its instruction.
pub(super) fn step_each(machine: &mut Machine, movers: &[Mover]) -> Result<()> {
    // Warps at the same plain instruction run to the next together, which costs no more than one step. One that
    // is alone does so too: the driver's single step would not stop at a WARPSYNC that follows.
    let mut groups: BTreeMap<(u64, Option<Slot>), Vec<&Warp>> = BTreeMap::new();
    for (warp, instruction) in movers {
        let is_plain = flow(instruction) == Some(Flow::Straight) && warp.pcs.len() == 1;
        groups.entry((warp.active_pc(), (!is_plain).then_some(warp.slot))).or_default().push(warp);
    }
    for ((pc, alone), group) in groups {
        let slots: Vec<Slot> = group.iter().map(|warp| warp.slot).collect();
        match alone.is_none().then(|| machine.run_until(&slots, pc + INSTRUCTION_SIZE, false)) {
            None | Some(Err(Error::Driver { code: WARP_RESUME_NOT_POSSIBLE, .. })) => {}
            Some(result) => {
                result?;
                machine.refresh(&slots)?;
                continue;
            }
        }
        for warp in group {
            if machine.faults().current().is_none() && machine.find(warp.id)?.is_some_and(|now| now.pcs == warp.pcs) {
                machine.step_once(warp)?;
            }
        }
    }
    for (warp, _) in movers.iter().filter(|(_, instruction)| flow(instruction) == Some(Flow::Trap)) {
        machine.find(warp.id)?.inspect(|after| machine.look_for_trap(after));
    }
    // The driver names no instruction for a fault on the way to an address, but each warp went across only one.
    for (warp, _) in movers {
        machine.faults_mut().suggest_pc(warp.id, warp.active_pc());
    }
    Ok(())
}

/// Runs warps of one block until each exits, or comes to a barrier or to one of the stable addresses in `goals`. The
/// breakpoints for that stay planted. Returns false if the warps may be waiting for others.
pub(super) fn run_to_barriers(machine: &mut Machine, warps: &[Warp], goals: &BTreeSet<u64>) -> Result<bool> {
    let Some(first) = warps.first() else { return Ok(true) };
    let entry = machine.grid(first.id)?.entry;
    let kernel = machine.code_at(first.id.at(entry)).ok_or_else(|| Error::unavailable("the kernel's code"))?;
    // A warp runs on past a barrier until it needs memory, so it has to be stopped before one.
    let waypoints = goals | &barrier_addresses(&kernel);
    let places = |machine: &Machine, address| {
        machine.modules().real_addresses(address).into_iter().filter(|place| place.device == first.id.device)
    };
    machine.plant(waypoints.iter().flat_map(|&address| places(machine, address)).collect())?;

    // The driver needs an address to aim for, even if no warp will come to it.
    let likely = machine.code_at(first.place()).and_then(|code| likely_waypoint(&code, &waypoints));
    let aim = likely.into_iter().chain(kernel.last_address()).flat_map(|address| places(machine, address)).next();
    let aim = aim.ok_or_else(|| Error::unavailable("the kernel's code"))?.address;
    let slots: Vec<Slot> = warps.iter().map(|warp| warp.slot).collect();
    let in_time = match machine.run_until(&slots, aim, true) {
        Err(Error::Driver { code: WARP_RESUME_NOT_POSSIBLE, .. }) => true,
        result => result?,
    };
    let now = machine.refresh(&slots)?;
    if !in_time {
        return Ok(false);
    }
    for warp in &now {
        if !machine.planted().is_under(warp) {
            machine.look_for_trap(warp);
        }
    }
    let has_arrived = |warp: &Warp| machine.planted().is_under(warp);
    let is_as_before = |old: &Warp| now.iter().any(|new| (new.id, &new.pcs) == (old.id, &old.pcs) && !has_arrived(new));
    if !warps.iter().all(is_as_before) || machine.faults().current().is_some() {
        return Ok(true);
    }
    // The driver would not run them, or they stall at a barrier in another module. A step gets past either.
    machine.step_once(first)?;
    machine.find(first.id)?.inspect(|after| machine.look_for_trap(after));
    Ok(false)
}
