//! Reading code to find where a stepped warp must stop. A *waypoint* is a place where it could leave its line, or may
//! have to wait for other warps.

use std::collections::BTreeSet;
use std::ops::Range;

use cuda_code::sass::{Flow, INSTRUCTION_SIZE};

use super::stop::Goal;
use crate::modules::code::Code;
use crate::modules::loaded::Modules;

/// A warp runs on past a barrier until it needs memory, so it has to be stopped before one.
pub(crate) fn barrier_addresses(code: &Code) -> BTreeSet<u64> {
    code.image.barriers().iter().map(|&offset| code.address_of(offset)).collect()
}

/// The one that a warp will come to if each loop turns once more, and no other branch that has a condition is taken.
/// It is worth aiming at: a warp that stops at a breakpoint instead costs the driver an extra step when it next moves.
pub(crate) fn likely_waypoint(from: &Code, waypoints: &BTreeSet<u64>) -> Option<u64> {
    const HORIZON: usize = 4096;
    let (mut offset, mut turned) = (from.offset, BTreeSet::new());
    for _ in 0..HORIZON {
        let instruction = from.image.cubin.instruction(offset)?;
        let is_certain = instruction.guard().is_none() && instruction.has_one_condition();
        let distance = match instruction.flow() {
            Flow::Branch(distance) if is_certain || (distance < 0 && turned.insert(offset)) => distance,
            _ => 0,
        };
        offset = (offset + INSTRUCTION_SIZE).checked_add_signed(distance)?;
        if waypoints.contains(&from.address_of(offset)) {
            return Some(from.address_of(offset));
        } else if from.image.cubin.instruction(offset)?.flow() == Flow::Elsewhere {
            return None;
        }
    }
    None
}

pub(super) fn is_within(ranges: &[Range<u64>], address: u64) -> bool {
    ranges.iter().any(|range| range.contains(&address))
}

/// The places where a lane could leave `ranges`, which contain `code`.
pub(super) fn exits(code: &Code, ranges: &[Range<u64>]) -> BTreeSet<u64> {
    let (cubin, base) = (&code.image.cubin, code.address_of(0));
    let Some(section) = cubin.section_at(code.offset).map(|section| &section.range) else { return BTreeSet::new() };
    let offset_of = |address: u64| {
        address.saturating_sub(base).clamp(section.start, section.end).next_multiple_of(INSTRUCTION_SIZE)
    };
    let inside: Vec<Range<u64>> = ranges.iter().map(|range| offset_of(range.start)..offset_of(range.end)).collect();
    let instructions = inside.iter().flat_map(|range| cubin.instructions(range.clone()));
    let exits = instructions.filter_map(|(offset, instruction)| match instruction.flow() {
        Flow::Straight | Flow::Converge => None,
        Flow::Branch(distance) => match (offset + INSTRUCTION_SIZE).checked_add_signed(distance) {
            Some(target) if is_within(&inside, target) => None,
            Some(target) if section.contains(&target) => Some(target),
            _ => Some(offset),
        },
        Flow::Barrier | Flow::Trap | Flow::Elsewhere => Some(offset),
    });
    let ends = inside.iter().map(|range| range.end).filter(|&end| !is_within(&inside, end));
    exits.chain(ends).filter(|offset| section.contains(offset)).map(|offset| base + offset).collect()
}

pub(super) fn has_loop(modules: &Modules, goal: &Goal) -> bool {
    let Goal::Leave(ranges) = goal else { return true };
    ranges.iter().any(|range| {
        let Some(start) = modules.code(range.start) else { return true };
        let mut instructions = start
            .image
            .cubin
            .instructions(start.offset..start.offset.saturating_add(range.end.saturating_sub(range.start)));
        instructions.any(|(_, instruction)| matches!(instruction.flow(), Flow::Branch(..0)))
    })
}
