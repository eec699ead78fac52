//! The instructions by which lanes read each other's registers.

use super::registers::{WarpRegisters, Write};
use crate::ids::{Bank, has_lane};
use crate::sass::Instruction;

/// Makes the writes of an instruction that sets a register and a predicate, given both for each lane.
fn word_and_predicate(
    instruction: Instruction,
    lanes: u32,
    registers: &WarpRegisters,
    result: impl Fn(u32) -> Option<(u32, bool)>,
) -> Option<Vec<Write>> {
    let word = instruction.register_at(16).map(|index| (Bank::General, index));
    let predicate = Some(instruction.field(81, 3) as u32).filter(|&index| index < Bank::Predicate.size());
    let word = word.map(|place| registers.written(place, lanes, |lane| Some(result(lane)?.0)));
    let predicate =
        predicate.map(|index| registers.written((Bank::Predicate, index), lanes, |lane| Some(result(lane)?.1.into())));
    word.into_iter().chain(predicate).collect()
}

/// It does as PTX's `shfl.sync` does.
pub(super) fn shuffle(instruction: Instruction, lanes: u32, registers: &WarpRegisters) -> Option<Vec<Write>> {
    let register =
        |first, lane| instruction.register_at(first).map_or(Some(0), |index| registers.get(Bank::General, index, lane));
    word_and_predicate(instruction, lanes, registers, |lane| {
        let form = instruction.form();
        let chosen = 31 & if matches!(form, 4 | 7) { instruction.field(53, 5) as u32 } else { register(32, lane)? };
        let bounds = if matches!(form, 2 | 7) { instruction.field(40, 13) as u32 } else { register(64, lane)? };
        let segment = bounds >> 8 & 31;
        let (first, limit) = (lane & segment, lane & segment | bounds & 31 & !segment);
        let source = match instruction.field(58, 2) {
            0 => Some(first | chosen & !segment).filter(|&source| source <= limit),
            1 => lane.checked_sub(chosen).filter(|&source| source >= limit),
            2 => Some(lane + chosen).filter(|&source| source <= limit),
            _ => Some(lane ^ chosen).filter(|&source| source <= limit),
        };
        // What comes from a lane that takes no part is not defined.
        let giver = Some(source.unwrap_or(lane)).filter(|&giver| has_lane(lanes, giver))?;
        Some((register(24, giver)?, source.is_some()))
    })
}

pub(super) fn vote(instruction: Instruction, lanes: u32, registers: &WarpRegisters) -> Option<Vec<Write>> {
    let ballot = lanes & registers.lanes_with(instruction.condition(87))?;
    let (all, any) = (ballot == lanes, ballot != 0);
    let verdict = *[all, any, all || !any].get(instruction.field(72, 2) as usize)?;
    word_and_predicate(instruction, lanes, registers, |_| Some((ballot, verdict)))
}
