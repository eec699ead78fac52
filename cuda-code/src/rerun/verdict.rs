//! From the comparisons that led to a failure, to the one element of memory that is to blame.

use std::cmp::Ordering;
use std::collections::HashSet;
use std::rc::Rc;

use super::lane::Lane;
use super::reasons::Compared;
use super::words::{Origin, Word};
use crate::sass::logic::Domain;

/// A number as a comparison has read it.
#[derive(Debug, Clone, Copy, PartialEq)]
#[allow(missing_docs)]
pub enum Number {
    Whole(i128),
    Real(f32),
}

/// How a value stands to its limit.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Relation {
    Below,
    AtMost,
    Equal,
    Unequal,
    AtLeast,
    Above,
    /// One of the two is a NaN.
    Unordered,
}

/// The element of global memory that has failed a comparison.
#[derive(Debug, Clone, PartialEq)]
pub struct Culprit {
    /// Where the element is.
    pub address: u64,
    /// Its size in bytes.
    pub size: u32,
    /// The offset in constant bank 0 of the pointer that its address was computed from.
    pub pointer: Option<u64>,
    /// Its value.
    pub value: Number,
    /// What was computed from it and compared, if that is another number.
    pub computed: Option<Number>,
    /// How the compared number stands to the limit.
    pub relation: Relation,
    /// What it was compared with.
    pub limit: Number,
}

/// The element that the words of one side were computed from: its address, size, pointer and bits.
pub(super) fn element(words: &[Word]) -> Option<(u64, u32, Origin<u64>, u64)> {
    let mut all = Word::default();
    words.iter().for_each(|&word| all.absorb(word));
    let Origin::One((load, mask)) = all.loaded else { return None };
    let first = mask.trailing_zeros() as usize;
    let (address, low) = (load.address + 4 * first as u64, u64::from(load.words[first]));
    match mask >> first {
        1 => Some((address, load.size.min(4), load.pointer, low)),
        // The lower word of a sum of two neighbours comes from both, and that of one long number does not.
        3 if first.is_multiple_of(2) && words[0].loaded == Origin::One((load, 1 << first)) => {
            Some((address, 8, load.pointer, u64::from(load.words[first + 1]) << 32 | low))
        }
        _ => None,
    }
}

/// The address of the element of eight bytes that a comparison is about, if there is one.
pub(super) fn long_element(compared: &Compared) -> Option<u64> {
    compared.sides.iter().filter_map(|words| element(words)).find(|found| found.1 == 8).map(|found| found.0)
}

/// The most that is known of the first side, given the orders that the comparison tells apart.
fn relation(order: Option<Ordering>, orders: u8) -> Relation {
    let Some(order) = order else { return Relation::Unordered };
    match (if orders >> (order as i32 + 1) & 1 == 1 { orders } else { !orders } & 7, order) {
        (0b011, _) => Relation::AtMost,
        (0b101, _) => Relation::Unequal,
        (0b110, _) => Relation::AtLeast,
        (_, Ordering::Less) => Relation::Below,
        (_, Ordering::Equal) => Relation::Equal,
        (_, Ordering::Greater) => Relation::Above,
    }
}

pub(super) fn culprit_of(compared: &Compared, lane: &dyn Lane, long_elements: &HashSet<u64>) -> Option<Culprit> {
    let own = usize::from(compared.is_from_memory(1));
    let (address, size, pointer, bits) = element(&compared.sides[own]).filter(|_| !compared.is_from_memory(1 - own))?;
    let pointer = if let Origin::One(offset) = pointer { Some(offset) } else { None };
    let (number, limit) = (compared.bits(own), compared.bits(1 - own));
    let mirrored = compared.orders & 0b010 | compared.orders >> 2 & 1 | (compared.orders & 1) << 2;
    let relation = match own {
        0 => relation(compared.order(), compared.orders),
        _ => relation(compared.order().map(Ordering::reverse), mirrored),
    };
    if compared.domain == Domain::Float {
        let [value, limit] = [number, limit].map(|bits| Number::Real(f32::from_bits(bits as u32)));
        let culprit = Culprit { address, size, pointer, value, computed: None, relation, limit };
        return (size == 4 && number == bits.into()).then_some(culprit);
    }
    // The sign of a long number is tested on its upper word, which may also be a number of its own.
    if let [Word { loaded: Origin::One((load, mask @ (2 | 8))), .. }] = compared.sides[own][..]
        && compared.domain == Domain::Signed
        && (limit == 0 || limit == -1)
    {
        let low = load.words[mask.trailing_zeros() as usize - 1];
        let (address, value) = (address - 4, Number::Whole(number << 32 | i128::from(low)));
        let is_negative = long_elements.contains(&address) && number < 0 && number as u32 == bits as u32;
        let (relation, limit) = (Relation::Below, Number::Whole(0));
        return is_negative.then_some(Culprit { address, size: 8, pointer, value, computed: None, relation, limit });
    }
    let is_signed = !pointer.is_some_and(|offset| lane.points_to_unsigned(offset));
    let extend = |bits: i128, width: usize| if is_signed { bits << (128 - width) >> (128 - width) } else { bits };
    let value = extend(bits.into(), 8 * size.max(4) as usize);
    let signed = extend(number, 32 * compared.sides[own].len());
    let (number, relation, limit) = match relation {
        // One unsigned comparison tests both ends of a range.
        Relation::AtLeast | Relation::Above if signed < 0 && number > 0 => (signed, Relation::Below, 0),
        // The compiler writes `< 1000` as `<= 999`, and `>= 0` as `> -1`.
        Relation::Above if compared.has_immediate && limit != 0 => (number, Relation::AtLeast, limit + 1),
        Relation::AtMost if compared.has_immediate && limit != 0 => (number, Relation::Below, limit + 1),
        _ => (number, relation, limit),
    };
    let computed = (number != value).then_some(Number::Whole(number));
    Some(Culprit {
        address,
        size,
        pointer,
        value: Number::Whole(value),
        computed,
        relation,
        limit: Number::Whole(limit),
    })
}

/// Whether it says no more than that an index is in range, as the test does that turns off a kernel's spare threads.
fn is_mask(compared: &Compared) -> bool {
    let is_lower = match relation(compared.order(), compared.orders) {
        // The compiler writes `< 1` as `== 0`.
        Relation::Equal => compared.has_immediate && compared.bits(1) == 0,
        other => matches!(other, Relation::Below | Relation::AtMost),
    };
    compared.domain != Domain::Float && compared.bits(0) >= 0 && is_lower
}

/// Names an element only if the reasons are about no other, nor about anything else that could be the mistake.
pub(super) fn verdict(reasons: &[Rc<Compared>], lane: &dyn Lane, long_elements: &HashSet<u64>) -> Option<Culprit> {
    let telling = reasons.iter().filter(|one| one.is_from_memory(0) || one.is_from_memory(1) || !is_mask(one));
    let culprits: Vec<Culprit> = telling.map(|one| culprit_of(one, lane, long_elements)).collect::<Option<_>>()?;
    let address = culprits.first()?.address;
    let is_one = culprits.iter().all(|culprit| culprit.address == address);
    // That a label is not the one to ignore says less than its limit does.
    culprits.into_iter().filter(|_| is_one).min_by_key(|culprit| culprit.relation == Relation::Unequal)
}
