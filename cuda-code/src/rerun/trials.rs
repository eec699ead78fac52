//! Finding the bad element by trying other values, where a lane tests several at once.
//!
//! The compiler merges such tests in any way that it likes: by a maximum, or as bits of a sum. So the lane is run again
//! with the other elements set to 0. An element is to blame if the lane then fails with its value and with the first one
//! beyond its limit, and passes with the last one within.

use std::collections::BTreeMap;

use super::execution::Trace;
use super::lane::Lane;
use super::verdict::{Culprit, Number, Relation, culprit_of, element};
use super::words::Origin;
use crate::sass::{Instruction, Region};

/// Each suspect takes up to three runs.
const MOST_SUSPECTS: usize = 64;

/// A lane whose global memory has some other bytes.
struct Changed<'a> {
    lane: &'a mut dyn Lane,
    bytes: BTreeMap<u64, u8>,
}

impl Changed<'_> {
    fn set(&mut self, address: u64, size: u32, value: i128) {
        self.bytes.extend((address..).zip(value.to_le_bytes()).take(size as usize));
    }
}

impl Lane for Changed<'_> {
    fn instruction(&mut self, offset: u64) -> Option<(Instruction, bool)> {
        self.lane.instruction(offset)
    }

    fn constant(&mut self, bank: u32, offset: u64, size: u32) -> Option<u32> {
        self.lane.constant(bank, offset, size)
    }

    fn special(&mut self, number: u64) -> Option<u32> {
        self.lane.special(number)
    }

    fn global(&mut self, address: u64, size: u32) -> Option<Vec<u8>> {
        let real = self.lane.global(address, size)?.into_iter().zip(0..);
        Some(real.map(|(byte, offset)| *self.bytes.get(&address.wrapping_add(offset)).unwrap_or(&byte)).collect())
    }

    fn resolve(&self, generic: u64) -> Option<(Region, u64)> {
        self.lane.resolve(generic)
    }

    fn is_pointer(&self, offset: u64) -> bool {
        self.lane.is_pointer(offset)
    }

    fn points_to_unsigned(&self, offset: u64) -> bool {
        self.lane.points_to_unsigned(offset)
    }
}

/// The element's value, the first one beyond its limit and the last one within, if it is a whole number out of a range.
fn values_to_try(suspect: &Culprit) -> Option<[i128; 3]> {
    let [Number::Whole(value), Number::Whole(compared), Number::Whole(limit)] =
        [suspect.value, suspect.computed.unwrap_or(suspect.value), suspect.limit]
    else {
        return None;
    };
    let at_limit = limit + value - compared;
    match suspect.relation {
        Relation::AtLeast => Some([value, at_limit, at_limit - 1]),
        Relation::Above => Some([value, at_limit + 1, at_limit]),
        Relation::Below => Some([value, at_limit - 1, at_limit]),
        _ => None,
    }
}

/// `real` is the run that has failed, and `run` makes another.
pub(super) fn by_trials(lane: &mut dyn Lane, real: &Trace, run: impl Fn(&mut dyn Lane) -> Trace) -> Option<Culprit> {
    let &(deciding, is_taken) = real.choices.last()?;
    let compared = real.comparisons.iter().rev().filter_map(|one| culprit_of(one, lane, &real.long_elements));
    // The test of a long number's lower word comes first, and looks like that of a short one.
    let is_whole = |own: &Culprit| own.size == 8 || !real.long_elements.contains(&(own.address & !7));
    let suspects = compared.filter(is_whole).filter_map(|suspect| Some((values_to_try(&suspect)?, suspect)));
    let suspects = Vec::from_iter(suspects.take(MOST_SUSPECTS));
    suspects.into_iter().find_map(|([own, beyond, within], suspect)| {
        let mut changed = Changed { lane, bytes: BTreeMap::new() };
        for (address, size, pointer, _) in
            real.comparisons.iter().flat_map(|one| &one.sides).filter_map(|side| element(side))
        {
            let is_other = address.wrapping_sub(suspect.address) >= suspect.size.into();
            if is_other && suspect.pointer.is_some_and(|own| pointer == Origin::One(own)) {
                changed.set(address, size, 0);
            }
        }
        // With one element the reasons have already told all that can be told.
        (!changed.bytes.is_empty()).then_some(())?;
        let mut run_with = |value| {
            changed.set(suspect.address, suspect.size, value);
            run(&mut changed)
        };
        let passes = |trace: Trace| !trace.has_failed && trace.choices.contains(&(deciding, !is_taken));
        (run_with(own).has_failed && run_with(beyond).has_failed && passes(run_with(within))).then_some(suspect)
    })
}
