//! A condition that a lane can test by itself, and the instructions that test it.

use super::assembler::Assembler;
use crate::ids::Bank;
use crate::sass::encode_data::{INPUTS, Join, Order, RZ, Special};
use crate::sass::logic::Side;
use crate::sass::{Encoder, Input};

/// 32 bits that a lane can compute with no risk of a fault.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Word {
    /// A number.
    Constant(u32),
    /// A general or a uniform register.
    Register(Bank, u32),
    /// `threadIdx` along an axis, from 0 for `x`.
    Thread(usize),
    /// `blockIdx` along an axis.
    Block(usize),
    /// The word at this offset in constant bank 0.
    InBank(u32),
    /// The word in local memory at this distance from the address in a general register.
    Local(u32, i32),
    /// An operation on two words. It wraps around.
    Binary(Operator, Box<[Word; 2]>),
    /// A word that is shifted by fewer than 32 bits.
    Shifted(Shift, Box<Word>, u32),
}

/// An operation on two words.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Operator {
    Add,
    Subtract,
    Multiply,
    And,
    Or,
    Xor,
}

/// A kind of shift.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Shift {
    Left,
    Right,
    RightWithSign,
}

/// How a comparison reads its words.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Reading {
    Signed,
    Unsigned,
    Float,
}

bitflags::bitflags! {
    /// The outcomes for which a comparison holds. The bits are those of the instruction.
    #[derive(Debug, Clone, Copy, PartialEq, Eq)]
    pub struct Outcomes: u8 {
        /// The first word is the smaller.
        const LESS = 1;
        /// They are equal.
        const EQUAL = 2;
        /// The first word is the greater.
        const GREATER = 4;
        /// One of them is a NaN.
        const UNORDERED = 8;
    }
}

/// Something that holds or fails in each lane.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Condition {
    /// A comparison of two words.
    Compare(Reading, Outcomes, [Word; 2]),
    /// Each of these holds.
    All(Vec<Condition>),
    /// At least one of these holds.
    Any(Vec<Condition>),
}

impl Word {
    /// The result of an operation on this word and another.
    pub fn with(self, operator: Operator, other: Self) -> Self {
        Self::Binary(operator, Box::new([self, other]))
    }

    /// This word after a shift.
    pub fn shifted(self, shift: Shift, distance: u32) -> Self {
        if distance == 0 { self } else { Self::Shifted(shift, Box::new(self), distance) }
    }
}

impl Condition {
    /// It holds in every lane.
    pub const ALWAYS: Self = Self::All(Vec::new());

    /// Each of `parts` holds. Those that always do are left out.
    pub fn all(parts: impl IntoIterator<Item = Self>) -> Self {
        let flat = parts.into_iter().flat_map(|part| if let Self::All(inner) = part { inner } else { vec![part] });
        Self::All(flat.collect())
    }

    /// At least one of `parts` holds. If one always does, this is [`Self::ALWAYS`].
    pub fn any(parts: impl IntoIterator<Item = Self>) -> Self {
        let parts = Vec::from_iter(parts);
        if parts.contains(&Self::ALWAYS) { Self::ALWAYS } else { Self::Any(parts) }
    }
}

/// Writes the test of a condition. Each method returns `None` if it runs out of registers.
pub(super) struct TestWriter<'a> {
    pub assembler: &'a mut Assembler,
    pub encoder: Encoder,
    pub predicate: u32,
    /// Whether the program's instructions have been waited for, so that its registers can be read.
    pub has_waited: bool,
}

impl TestWriter<'_> {
    /// Leaves the outcome in the predicate. `free` are the registers that may be overwritten.
    pub fn test(&mut self, condition: &Condition, free: &[u32]) -> Option<()> {
        self.test_and_join(condition, Join::Alone, free)
    }

    fn test_and_join(&mut self, condition: &Condition, join: Join, free: &[u32]) -> Option<()> {
        let (encoder, predicate, outcome) = (self.encoder, self.predicate, Some((self.predicate, true)));
        let (parts, later, if_empty) = match (condition, join) {
            (Condition::Compare(reading, outcomes, sides), _) => {
                let (first, second) = self.operands(sides, free)?;
                self.assembler.push(match reading {
                    Reading::Float => encoder.compare_floats(predicate, first, outcomes.bits(), second, join),
                    _ => {
                        let (orders, is_signed) =
                            ((*outcomes - Outcomes::UNORDERED).bits(), *reading == Reading::Signed);
                        encoder.compare_integers(predicate, first, orders, second, join, is_signed)
                    }
                });
                return Some(());
            }
            (Condition::All(parts), Join::Alone) => (parts, Join::And(outcome), Order::Equal),
            (Condition::Any(parts), Join::Alone) => (parts, Join::Or(outcome), Order::Unequal),
            // There is only one predicate, so the outcome so far waits in a register.
            _ => {
                let (&kept, rest) = free.split_first()?;
                self.assembler.push(encoder.select(kept, outcome, RZ, Side::Immediate(1)));
                self.test(condition, rest)?;
                self.assembler.push(encoder.compare(predicate, kept, Order::Equal, Side::ZERO, join));
                return Some(());
            }
        };
        let Some((first, others)) = parts.split_first() else {
            self.assembler.push(encoder.compare(predicate, RZ, if_empty, Side::ZERO, Join::Alone));
            return Some(());
        };
        self.test(first, free)?;
        others.iter().try_for_each(|part| self.test_and_join(part, later, free))
    }

    /// The first word in a register, and the second in a register or as an immediate.
    fn operands(&mut self, [first, second]: &[Word; 2], free: &[u32]) -> Option<(u32, Side)> {
        let first = self.in_register(first, free)?;
        let rest = free.strip_prefix(&[first]).unwrap_or(free);
        let second = match *second {
            Word::Constant(value) => Side::Immediate(value),
            _ => Side::register(self.in_register(second, rest)?),
        };
        Some((first, second))
    }

    /// Returns the register that has the word, which is the program's own or else the first of `free`.
    fn in_register(&mut self, word: &Word, free: &[u32]) -> Option<u32> {
        if matches!(word, Word::Register(..) | Word::Local(..)) && !std::mem::replace(&mut self.has_waited, true) {
            self.assembler.wait_for_program();
            self.assembler.pause();
        }
        if let &Word::Register(Bank::General, index) = word {
            return Some(index);
        }
        let (encoder, result) = (self.encoder, *free.first()?);
        let instruction = match *word {
            Word::Constant(value) => encoder.copy(result, Side::Immediate(value)),
            Word::Register(bank, index) => encoder.copy(result, Side::Read(Input::Register(bank, index))),
            Word::Thread(axis) => {
                encoder.read_special(result, *[Special::ThreadX, Special::ThreadY, Special::ThreadZ].get(axis)?)
            }
            Word::Block(axis) => {
                encoder.read_special(result, *[Special::BlockX, Special::BlockY, Special::BlockZ].get(axis)?)
            }
            Word::InBank(offset) => encoder.load_constant(result, 1, RZ, offset),
            Word::Local(base, distance) => encoder.load_local(result, 1, base, distance),
            Word::Shifted(shift, ref inner, distance) => {
                let value = self.in_register(inner, free)?;
                match shift {
                    Shift::Left => encoder.shift_left(result, value, Side::Immediate(distance)),
                    Shift::Right => encoder.shift_right(result, value, distance),
                    Shift::RightWithSign => encoder.shift_right_with_sign(result, value, distance),
                }
            }
            Word::Binary(operator, ref sides) => match (operator, self.operands(sides, free)?) {
                (Operator::Add, (first, second)) => encoder.add(result, first, second),
                (Operator::Subtract, (first, Side::Immediate(value))) => {
                    encoder.add(result, first, Side::Immediate(value.wrapping_neg()))
                }
                (Operator::Subtract, (first, second)) => encoder.subtract(result, first, second.plain_register()?),
                (Operator::Multiply, (first, second)) => encoder.multiply_add(result, first, second, Side::ZERO),
                (Operator::And, (first, second)) => encoder.and(result, first, second),
                (Operator::Or, (first, second)) => encoder.or(result, first, second),
                (Operator::Xor, (first, second)) => encoder.bitwise(result, first, second, RZ, INPUTS[0] ^ INPUTS[1]),
            },
        };
        self.assembler.push(instruction);
        Some(result)
    }
}
