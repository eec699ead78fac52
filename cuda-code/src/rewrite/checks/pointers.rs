//! Which of a kernel's parameters an address may have been computed from.
//!
//! Only the upper word of an address is followed. A pointer reaches that word by additions and copies alone, while an
//! index gets there through a product, a shift or a carry. Which parameters really are pointers shows at the launch.

use std::collections::{BTreeSet, HashMap};

use check_layout::parameter::Pointer;

use crate::rewrite::values::{Domain, Values};
use crate::sass::logic::{Domain as Signedness, Side};
use crate::sass::{Access, Input, Instruction, Opcode};

/// A word that comes from more parameters than this is taken to be unknown.
const MOST_PARAMETERS: usize = 24;

/// What a word is the sum of.
#[derive(Debug, Default, Clone, PartialEq, Eq, Hash)]
struct Terms {
    /// The offsets of the parameters whose upper words may be added in, and of those that may be subtracted.
    added: BTreeSet<u32>,
    subtracted: BTreeSet<u32>,
    /// On some way here, no parameter is added in.
    may_lack_parameter: bool,
    /// A word from memory may be added in.
    may_have_loaded: bool,
}

/// An index into the distinct [`Terms`] of a section.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Word(u32);

/// A null pointer is never used, so it adds nothing to what an address may be from.
const ZERO: Word = Word(0);
const NUMBER: Word = Word(1);
const LOADED: Word = Word(2);

/// What is known of the pointer behind an address.
#[derive(Debug, Default, Clone, PartialEq, Eq, Hash)]
pub(super) struct Provenance {
    pub pointer: Option<Pointer>,
    /// A parameter is part of the address on every way there. So if one is a pointer, it is the base.
    pub is_binding: bool,
}

pub(super) struct Pointers {
    /// Where in constant bank 0 the parameters are.
    parameters: std::ops::Range<u32>,
    terms: Vec<Terms>,
    words: HashMap<Terms, Word>,
}

impl Pointers {
    pub fn new(parameters: std::ops::Range<u32>) -> Self {
        let mut pointers = Self { parameters, terms: Vec::new(), words: HashMap::new() };
        for (may_lack_parameter, may_have_loaded) in [(false, false), (true, false), (true, true)] {
            pointers.word(Terms { may_lack_parameter, may_have_loaded, ..Terms::default() });
        }
        pointers
    }

    fn word(&mut self, terms: Terms) -> Word {
        if terms.added.len() + terms.subtracted.len() > MOST_PARAMETERS {
            return LOADED;
        }
        *self.words.entry(terms).or_insert_with_key(|terms| {
            self.terms.push(terms.clone());
            Word(self.terms.len() as u32 - 1)
        })
    }

    /// `lacks` says whether the result may lack a parameter, given that of the two parts.
    fn unite(&mut self, one: Word, other: Word, lacks: fn(bool, bool) -> bool) -> Word {
        if one == other || [one, other].contains(&ZERO) {
            return if one == ZERO { other } else { one };
        }
        let [one, other] = [one, other].map(|word| &self.terms[word.0 as usize]);
        self.word(Terms {
            added: &one.added | &other.added,
            subtracted: &one.subtracted | &other.subtracted,
            may_lack_parameter: lacks(one.may_lack_parameter, other.may_lack_parameter),
            may_have_loaded: one.may_have_loaded || other.may_have_loaded,
        })
    }

    fn sum(&mut self, terms: &[(Side, bool)], before: &Values<Word>) -> Word {
        terms.iter().fold(ZERO, |all, &(side, is_negated)| {
            let term = self.operand(side, before);
            let term = if is_negated { self.negated(term) } else { term };
            self.unite(all, term, |one, other| one && other)
        })
    }

    fn negated(&mut self, word: Word) -> Word {
        let Terms { added, subtracted, may_have_loaded, .. } = self.terms[word.0 as usize].clone();
        // A pointer that is subtracted twice could be taken for the base, but then it is also among the subtracted.
        let subtracted = &added | &subtracted;
        self.word(Terms { added: BTreeSet::new(), subtracted, may_lack_parameter: true, may_have_loaded })
    }

    fn operand(&mut self, side: Side, before: &Values<Word>) -> Word {
        match side {
            Side::Read(Input::Constant(0, offset, _)) if self.parameters.contains(&(offset as u32)) => {
                match (offset as u32 - self.parameters.start).checked_sub(4).filter(|start| start % 8 == 0) {
                    Some(start) => self.word(Terms { added: [start].into(), ..Terms::default() }),
                    None => NUMBER,
                }
            }
            // The other banks have the addresses of variables.
            Side::Read(Input::Constant(1.., ..)) => LOADED,
            Side::Immediate(0) => ZERO,
            _ => before.get(side).unwrap_or(NUMBER),
        }
    }

    /// The provenance of an address in global memory, given the operands whose upper words add up to its own.
    pub fn of_sum(&mut self, operands: &[Side], before: &Values<Word>) -> Provenance {
        let word = self.sum(&Vec::from_iter(operands.iter().map(|&side| (side, false))), before);
        let Terms { added, subtracted, may_lack_parameter, may_have_loaded } = &self.terms[word.0 as usize];
        let [added, subtracted] = [added, subtracted].map(|set| set.iter().copied().collect());
        let pointer = Pointer { added, subtracted, is_doubtful: *may_lack_parameter || *may_have_loaded };
        Provenance { pointer: Some(pointer).filter(|own| !own.added.is_empty()), is_binding: !may_lack_parameter }
    }

    pub fn of_access(&mut self, access: Access, before: &Values<Word>) -> Provenance {
        let register = access.register.filter(|own| own.is_wide).map(|own| Side::register(own.index + 1));
        let uniform = access.uniform.filter(|own| own.is_wide).map(|own| Side::uniform(own.index + 1));
        self.of_sum(&Vec::from_iter(register.into_iter().chain(uniform)), before)
    }
}

/// The same operand, so many words further on.
fn advanced(side: Side, words: u32) -> Side {
    (0..words).fold(side, |side, _| side.upper_word(Signedness::Signed).unwrap_or(side))
}

impl Domain for Pointers {
    type Value = Word;
    const UNSET: Word = ZERO;
    const UNKNOWN: Word = LOADED;

    fn join(&mut self, one: Word, other: Word) -> Word {
        self.unite(one, other, |one, other| one || other)
    }

    fn result(&mut self, _: u64, instruction: Instruction, word: u32, before: &Values<Word>) -> Word {
        if let Some(constant) = instruction.loaded_constant() {
            return self.operand(advanced(constant, word), before);
        }
        let sides = instruction.sides();
        let [first, second, third] = sides.map(|(side, is_negated)| (advanced(side, word), is_negated));
        let plain = |(side, _): (Side, bool)| (side, false);
        let is_simple = matches!(instruction.form(), 1 | 4 | 5 | 6);
        match instruction.opcode().ordinary(instruction.architecture) {
            // The loader may put the address of a variable in place of an immediate.
            Opcode::MOV if matches!(instruction.form(), 2 | 4) => NUMBER,
            Opcode::MOV => self.sum(&[plain(second)], before),
            Opcode::CS2R if instruction.clears() => ZERO,
            Opcode::R2UR | Opcode::R2UR_EARLY | Opcode::SHFL => {
                instruction.register_at(24).map_or(ZERO, |index| self.operand(Side::register(index), before))
            }
            Opcode::SEL | Opcode::FSEL | Opcode::IMNMX | Opcode::VIMNMX if is_simple => {
                let [one, other] = [first, second].map(|(side, _)| self.operand(side, before));
                self.join(one, other)
            }
            Opcode::IADD3 | Opcode::UIADD3_64 => self.sum(&[first, second, third], before),
            Opcode::IADD | Opcode::VIADD if is_simple => self.sum(&[first, second], before),
            Opcode::LOP3 => self.sum(&[first, second, third].map(plain), before),
            Opcode::LEA => self.sum(&[(Side::Immediate(1), false), second], before),
            Opcode::IMAD => match (first.0, second.0) {
                (Side::Immediate(0), _) => self.sum(&[third], before),
                (_, Side::Immediate(factor @ (1 | u32::MAX))) => self.sum(&[(first.0, factor != 1), third], before),
                _ => self.sum(&[(Side::Immediate(1), false), third], before),
            },
            Opcode::IMAD_WIDE if word == 1 => self.sum(&[(Side::Immediate(1), false), third], before),
            Opcode::S2R | Opcode::S2UR => NUMBER,
            other if other.is_memory() || other == Opcode::ULDC || other.mnemonic().is_none() => LOADED,
            _ => NUMBER,
        }
    }
}
