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
    pub const ZERO: Self = Self::Immediate(0);

    pub const fn register(index: u32) -> Self {
        Self::Read(Input::Register(Bank::General, index))
    }

    pub const fn uniform(index: u32) -> Self {
        Self::Read(Input::Register(Bank::Uniform, index))
    }

    /// A word of constant bank 0.
    pub const fn constant(offset: u32) -> Self {
        Self::Read(Input::Constant(0, offset as u64, 4))
    }

    /// Its word, if `read` knows what it is read from.
    pub fn value(self, read: &mut dyn FnMut(Input) -> Option<u32>) -> Option<u32> {
        match self {
            Self::Immediate(value) => Some(value),
            Self::Read(input) => read(input),
        }
    }

    /// Its register, if it can be given as one of the lane's own. That includes zero.
    pub fn plain_register(self) -> Option<u32> {
        match self {
            Self::Immediate(0) => Some(Bank::General.size()),
            Self::Read(Input::Register(Bank::General, index)) => Some(index),
            _ => None,
        }
    }

    /// Its place in constant bank 0, if it is there.
    pub fn constant_offset(self) -> Option<u32> {
        if let Self::Read(Input::Constant(0, offset, _)) = self { Some(offset as u32) } else { None }
    }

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

impl Condition {
    pub fn holds(self, read: &mut dyn FnMut(Input) -> Option<u32>) -> Option<bool> {
        let word = self.register.map_or(Some(1), |(bank, index)| read(Input::Register(bank, index)))?;
        Some((word != 0) != self.is_negated)
    }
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

    /// The three operands of arithmetic that has so many, each with whether it is negated.
    pub(crate) fn sides(self) -> [(Side, bool); 3] {
        let register = |first| self.register_side(first, self.is_uniform());
        let varied = match self.form() {
            1 => (register(32), self.flag(63)),
            2 | 4 => (Side::Immediate(self.field(32, 32) as u32), false),
            3 | 5 => (Side::Read(Input::Constant(self.field(54, 5) as u32, self.field(38, 16), 4)), self.flag(63)),
            _ => (self.register_side(32, true), self.flag(63)),
        };
        let (first, plain) = ((register(24), self.flag(72)), (register(64), self.flag(75)));
        if matches!(self.form(), 2 | 3 | 7) { [first, plain, varied] } else { [first, varied, plain] }
    }

    /// The place of the first word that a load from constant memory reads, unless a register chooses it.
    pub(crate) fn loaded_constant(self) -> Option<Side> {
        let offset = match self.opcode() {
            Opcode::ULDC if self.form() == 5 && !self.flag(91) => self.field(38, 16),
            Opcode::LDC if self.form() == 5 && !self.flag(91) && self.register_at(24).is_none() => self.field(38, 16),
            Opcode::LDCU if self.form() == 3 && self.uniform_at(24).is_none() => self.field(37, 17),
            _ => return None,
        };
        Some(Side::Read(Input::Constant(self.field(54, 5) as u32, offset, 4)))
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
