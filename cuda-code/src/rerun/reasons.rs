//! The value of a predicate, with the comparisons that gave it that value.

use std::cmp::Ordering;
use std::rc::Rc;

use super::words::{Origin, Word};
use crate::sass::logic::Domain;

/// More comparisons than this explain nothing.
const MOST_REASONS: usize = 8;

/// Comparisons that together settle a value. It is `None` if something else has a part in it.
pub(super) type Reasons = Option<Vec<Rc<Compared>>>;

/// The reasons for a value that depends on several others.
pub(super) fn all_of(lists: impl IntoIterator<Item = Reasons>) -> Reasons {
    Some(lists.into_iter().collect::<Option<Vec<_>>>()?.concat()).filter(|reasons| reasons.len() <= MOST_REASONS)
}

/// A comparison that has been made.
#[derive(Debug, Clone)]
pub(super) struct Compared {
    /// The one or two words of each side, lowest first. All of them are known.
    pub sides: [Vec<Word>; 2],
    pub domain: Domain,
    /// As in [`crate::sass::logic::Comparison`].
    pub orders: u8,
    /// The second side is written in the instruction.
    pub has_immediate: bool,
}

impl Compared {
    /// The test whether a word is negative.
    pub fn sign_of(word: Word) -> Self {
        Self { sides: [vec![word], vec![Word::plain(Some(0))]], domain: Domain::Signed, orders: 1, has_immediate: true }
    }

    /// The bits of a side, extended by its sign if the comparison is signed.
    pub fn bits(&self, side: usize) -> i128 {
        let words = &self.sides[side];
        let bits = words.iter().rev().fold(0, |bits, word| bits << 32 | i128::from(word.value.unwrap_or(0)));
        let unused = 128 - 32 * words.len();
        if self.domain == Domain::Signed { bits << unused >> unused } else { bits }
    }

    /// There is none for a NaN.
    pub fn order(&self) -> Option<Ordering> {
        let [left, right] = [0, 1].map(|side| self.bits(side));
        match self.domain {
            Domain::Float => f32::from_bits(left as u32).partial_cmp(&f32::from_bits(right as u32)),
            Domain::Signed | Domain::Unsigned => Some(left.cmp(&right)),
        }
    }

    pub fn holds(&self) -> bool {
        self.orders >> self.order().map_or(3, |order| order as i32 + 1) & 1 == 1
    }

    pub fn is_from_memory(&self, side: usize) -> bool {
        self.sides[side].iter().any(|word| word.loaded != Origin::Nothing)
    }

    pub fn uses_memory(&self) -> bool {
        self.is_from_memory(0) || self.is_from_memory(1)
    }
}

#[derive(Debug, Default, Clone)]
pub(super) struct Flag {
    pub value: Option<bool>,
    pub reasons: Reasons,
}

impl Flag {
    pub fn constant(value: bool) -> Self {
        Self { value: Some(value), reasons: Some(Vec::new()) }
    }

    pub fn of(compared: Compared) -> Self {
        Self { value: Some(compared.holds()), reasons: Some(vec![Rc::new(compared)]) }
    }

    /// Applies a truth table. The reasons are those of the fewest terms that settle the outcome by themselves.
    pub fn join(terms: &[Self; 3], table: u8) -> Self {
        let bit = |term: usize| 4 >> term;
        let mask_of = |wanted: fn(&Self) -> bool| (0..3).filter(|&term| wanted(&terms[term])).map(bit).sum::<u8>();
        let (known, row) = (mask_of(|term| term.value.is_some()), mask_of(|term| term.value == Some(true)));
        let outcome = |row: u8| table >> row & 1 == 1;
        let settles = |&chosen: &u8| {
            chosen & !known == 0 && (0..8).all(|other| (other ^ row) & chosen != 0 || outcome(other) == outcome(row))
        };
        let explained = (0..8).filter(settles).map(|chosen| {
            let lists = (0..3).filter(|&term| chosen & bit(term) != 0).map(|term| terms[term].reasons.clone());
            Self { value: Some(outcome(row)), reasons: all_of(lists) }
        });
        let cost = |flag: &Self| {
            flag.reasons
                .as_ref()
                .map_or((usize::MAX, true), |all| (all.len(), !all.iter().any(|one| one.uses_memory())))
        };
        explained.min_by_key(cost).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const AND: u8 = 0xc0;
    const OR: u8 = 0xfc;

    fn is_less(left: u32, right: u32) -> Flag {
        let sides = [left, right].map(|value| vec![Word::plain(Some(value))]);
        Flag::of(Compared { sides, domain: Domain::Signed, orders: 1, has_immediate: false })
    }

    fn join(one: Flag, other: Flag, table: u8) -> (Option<bool>, Vec<i128>) {
        let flag = Flag::join(&[one, other, Flag::constant(true)], table);
        (flag.value, flag.reasons.into_iter().flatten().map(|reason| reason.bits(0)).collect())
    }

    #[test]
    fn only_the_terms_that_settle_the_outcome_are_reasons() {
        assert_eq!(join(is_less(1, 5), is_less(7, 5), AND), (Some(false), vec![7]));
        assert_eq!(join(is_less(u32::MAX, 5), is_less(7, 5), OR), (Some(true), vec![-1]));
        assert_eq!(join(is_less(1, 5), is_less(2, 5), AND), (Some(true), vec![1, 2]));
    }

    #[test]
    fn an_unknown_term_matters_only_if_it_could_change_the_outcome() {
        assert_eq!(join(Flag::default(), is_less(7, 5), AND), (Some(false), vec![7]));
        assert_eq!(join(Flag::default(), is_less(7, 5), OR), (None, vec![]));
    }
}
