//! The instructions that set predicates: what they compare, and how they join the outcome with other predicates.

use super::arithmetic::Input;
use super::instruction::Instruction;
use super::opcode::Opcode;
use crate::ids::Bank;

/// One side of a comparison.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Side {
    Immediate(u32),
    Read(Input),
}

impl Side {
    /// The word that follows, in an operand of 64 bits. An immediate is extended by its sign, if that is known to be so.
    pub fn upper_word(self, domain: Domain) -> Option<Self> {
        match self {
            Self::Immediate(value) if value.cast_signed() >= 0 => Some(Self::Immediate(0)),
            Self::Immediate(_) => (domain == Domain::Signed).then_some(Self::Immediate(u32::MAX)),
            Self::Read(Input::Register(bank, index)) => Some(Self::Read(Input::Register(bank, index + 1))),
            Self::Read(Input::Constant(bank, offset, size)) => {
                Some(Self::Read(Input::Constant(bank, offset + 4, size)))
            }
            Self::Read(Input::Special(_)) => None,
        }
    }
}

/// How a comparison reads the bits of its sides.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Domain {
    Signed,
    Unsigned,
    Float,
}

/// A predicate that an instruction reads. One with no register is true, unless it is negated.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Condition {
    pub register: Option<(Bank, u32)>,
    pub is_negated: bool,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Comparison {
    pub sides: [Side; 2],
    pub domain: Domain,
    /// It holds for these orders: bit 0 is for less, then come equal, greater and unordered.
    pub orders: u8,
    /// Each side has two words.
    pub is_wide: bool,
    /// In the upper half of a long comparison, this is the outcome of the lower half.
    pub lower_half: Option<Condition>,
}

#[derive(Debug, Clone, Copy)]
pub(crate) enum Term {
    Comparison(Comparison),
    Condition(Condition),
}

/// A function of three terms. The first term is the highest bit of an index into a truth table.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Logic {
    pub terms: [Term; 3],
    /// The predicates that it sets, each with its truth table.
    pub outcomes: [(u32, u8); 2],
}

const TRUE: Term = Term::Condition(Condition { register: None, is_negated: false });
const FIRST_TERM: u8 = 0xf0;
const SECOND_TERM: u8 = 0xcc;

impl Instruction {
    pub(crate) fn predicate_bank(self) -> Bank {
        if self.is_uniform() { Bank::UniformPredicate } else { Bank::Predicate }
    }

    /// The predicate whose index starts at bit `first`.
    pub(crate) fn condition(self, first: u32) -> Condition {
        let index = Some(self.field(first, 3) as u32).filter(|&index| index != Bank::Predicate.size());
        Condition { register: index.map(|index| (self.predicate_bank(), index)), is_negated: self.flag(first + 3) }
    }

    /// Returns `None` unless it is a comparison or a function of predicates.
    pub(crate) fn logic(self) -> Option<Logic> {
        let [first, second] = [81, 84].map(|at| self.field(at, 3) as u32);
        let opcode = self.opcode().ordinary(self.architecture);
        if opcode == Opcode::PLOP3 {
            let mut third = self.condition(68);
            third.register = third.register.map(|(bank, index)| match self.flag(67) {
                true => (Bank::UniformPredicate, index),
                false => (bank, index),
            });
            let tables = [self.field(72, 5) << 3 | self.field(64, 3), self.field(16, 8)];
            let terms = [self.condition(87), self.condition(77), third].map(Term::Condition);
            return Some(Logic { terms, outcomes: [(first, tables[0] as u8), (second, tables[1] as u8)] });
        }
        let comparison = Term::Comparison(self.comparison(opcode)?);
        let join = |own: u8| {
            [own & SECOND_TERM, own | SECOND_TERM, own ^ SECOND_TERM].get(self.field(74, 2) as usize).copied()
        };
        let outcomes = [(first, join(FIRST_TERM)?), (second, join(!FIRST_TERM)?)];
        Some(Logic { terms: [comparison, Term::Condition(self.condition(87)), TRUE], outcomes })
    }

    /// The operands of a `LOP3`, and its truth table.
    pub(crate) fn bitwise(self) -> Option<([Side; 3], u8)> {
        let [first, third] = [24, 64].map(|at| self.register_side(at, self.is_uniform()));
        let is_bitwise = self.opcode().ordinary(self.architecture) == Opcode::LOP3;
        is_bitwise.then_some(([first, self.second_side()?, third], self.field(72, 8) as u8))
    }

    fn comparison(self, opcode: Opcode) -> Option<Comparison> {
        let sides = [self.register_side(24, self.is_uniform()), self.second_side()?];
        match opcode {
            Opcode::ISETP if !(self.works_on_pairs() && self.flag(72)) => Some(Comparison {
                sides,
                domain: if self.flag(73) { Domain::Signed } else { Domain::Unsigned },
                orders: self.field(76, 3) as u8,
                is_wide: self.works_on_pairs(),
                lower_half: self.flag(72).then(|| self.condition(68)),
            }),
            // These bits negate a side, or take its magnitude.
            Opcode::FSETP if self.field(72, 2) == 0 && (self.form() == 4 || self.field(62, 2) == 0) => {
                Some(Comparison {
                    sides,
                    domain: Domain::Float,
                    orders: self.field(76, 4) as u8,
                    is_wide: false,
                    lower_half: None,
                })
            }
            _ => None,
        }
    }

    pub(crate) fn register_side(self, first: u32, is_uniform: bool) -> Side {
        let register = match is_uniform {
            true => self.uniform_at(first).map(|index| Input::Register(Bank::Uniform, index)),
            false => self.register_at(first).map(|index| Input::Register(Bank::General, index)),
        };
        register.map_or(Side::Immediate(0), Side::Read)
    }

    /// The second operand of an instruction that has no third.
    pub(crate) fn second_side(self) -> Option<Side> {
        Some(match self.form() {
            1 => self.register_side(32, self.is_uniform()),
            4 => Side::Immediate(self.field(32, 32) as u32),
            5 => Side::Read(Input::Constant(self.field(54, 5) as u32, self.field(38, 16), 4)),
            6 => self.register_side(32, true),
            _ => return None,
        })
    }
}
