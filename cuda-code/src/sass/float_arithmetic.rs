//! The results of the instructions on `float` that IEEE 754 defines to the last bit.

use std::cmp::Ordering;

use super::arithmetic::Input;
use super::instruction::Instruction;
use super::opcode::Opcode;
use crate::ids::Bank;

/// The one NaN that arithmetic gives.
const CANONICAL_NAN: u32 = 0x7fff_ffff;
const FLUSHES_TO_ZERO: u32 = 80;
const SATURATES: u32 = 77;
/// With it, a product by zero is zero whatever the other factor is.
const ZERO_WINS: u32 = 76;
/// The code by which a product is neither halved nor doubled.
const UNSCALED: u64 = 4;
/// The code for a size of 32 bits in a conversion.
const WORD: u64 = 2;

// The codes for rounding.
const NEAREST: u64 = 0;
const DOWNWARDS: u64 = 1;
const UPWARDS: u64 = 2;

struct Operands<'a> {
    instruction: Instruction,
    read: &'a mut dyn FnMut(Input) -> Option<u32>,
}

impl Operands<'_> {
    /// The operand in one of the three places, with its sign as the instruction changes it.
    fn float(&mut self, place: usize) -> Option<f32> {
        let (instruction, form) = (self.instruction, self.instruction.form());
        let (side, is_negated) = instruction.sides()[place];
        let is_absolute = match (place, matches!(form, 2 | 3 | 7)) {
            (0, _) => instruction.flag(73),
            (1, true) | (2, false) => instruction.flag(74),
            _ => !matches!(form, 2 | 4) && instruction.flag(62),
        };
        let value = f32::from_bits(side.value(self.read)?);
        let value =
            if value.is_subnormal() && instruction.flag(FLUSHES_TO_ZERO) { 0f32.copysign(value) } else { value };
        let value = if is_absolute { value.abs() } else { value };
        Some(if is_negated { -value } else { value })
    }

    fn condition(&mut self) -> Option<bool> {
        self.instruction.condition(87).holds(self.read)
    }

    fn arithmetic(&mut self) -> Option<u32> {
        let instruction = self.instruction;
        (instruction.field(78, 2) == NEAREST && !instruction.flag(ZERO_WINS)).then_some(())?;
        let result = match instruction.opcode() {
            Opcode::FADD => self.float(0)? + self.float(if matches!(instruction.form(), 2 | 3 | 7) { 2 } else { 1 })?,
            Opcode::FMUL if instruction.field(84, 3) == UNSCALED => self.float(0)? * self.float(1)?,
            Opcode::FFMA => self.float(0)?.mul_add(self.float(1)?, self.float(2)?),
            _ => return None,
        };
        match result {
            // Whether such a result is flushed depends on when it is rounded.
            _ if instruction.flag(FLUSHES_TO_ZERO) && result != 0.0 && result.abs() <= f32::MIN_POSITIVE => None,
            _ if instruction.flag(SATURATES) => Some(if result > 0.0 { result.min(1.0).to_bits() } else { 0 }),
            _ => Some(if result.is_nan() { CANONICAL_NAN } else { result.to_bits() }),
        }
    }

    fn choice(&mut self) -> Option<u32> {
        let (first, second) = (self.float(0)?, self.float(1)?);
        let is_first = match self.instruction.opcode() {
            Opcode::FSEL => self.condition()?,
            _ => first.total_cmp(&second).is_lt() == self.condition()?,
        };
        // Its modifiers say what becomes of a NaN and of the sign.
        (!first.is_nan() && !second.is_nan() && self.instruction.field(81, 2) == 0)
            .then_some(if is_first { first } else { second }.to_bits())
    }

    fn comparison(&mut self, index: u32) -> Option<u32> {
        let order = self.float(0)?.partial_cmp(&self.float(1)?);
        let orders = [Some(Ordering::Less), Some(Ordering::Equal), Some(Ordering::Greater), None];
        let holds = self.instruction.flag(76 + orders.iter().position(|&own| own == order)? as u32);
        // The second predicate gets the opposite outcome.
        let (own, other) = (holds == (self.instruction.field(81, 3) == index.into()), self.condition()?);
        [own && other, own || other, own != other].get(self.instruction.field(74, 2) as usize).copied().map(u32::from)
    }

    fn conversion_to_float(&mut self) -> Option<u32> {
        let word = self.instruction.second_side()?.value(self.read)?;
        let exact = if self.instruction.flag(74) { f64::from(word.cast_signed()) } else { f64::from(word) };
        let nearest = exact as f32;
        let rounded = match self.instruction.field(78, 2) {
            NEAREST => nearest,
            UPWARDS if f64::from(nearest) < exact => nearest.next_up(),
            UPWARDS => nearest,
            _ => return None,
        };
        Some(rounded.to_bits())
    }

    fn conversion_to_integer(&mut self) -> Option<u32> {
        let value = self.float(1).filter(|value| !value.is_nan())?;
        let whole = match self.instruction.field(78, 2) {
            NEAREST => value.round_ties_even(),
            DOWNWARDS => value.floor(),
            UPWARDS => value.ceil(),
            _ => value.trunc(),
        };
        Some(if self.instruction.flag(72) { (whole as i32).cast_unsigned() } else { whole as u32 })
    }
}

impl Instruction {
    /// Does as [`Self::result`] does, for an instruction on `float`.
    pub(crate) fn float_result(
        self,
        bank: Bank,
        index: u32,
        read: &mut dyn FnMut(Input) -> Option<u32>,
    ) -> Option<u32> {
        let mut operands = Operands { instruction: self, read };
        let converts_words = self.field(75, 2) == WORD && self.field(84, 3) == WORD;
        match (self.opcode(), bank) {
            (Opcode::FSETP, Bank::Predicate) => operands.comparison(index),
            (Opcode::FADD | Opcode::FMUL | Opcode::FFMA, Bank::General) => operands.arithmetic(),
            (Opcode::FSEL | Opcode::FMNMX, Bank::General) => operands.choice(),
            (Opcode::I2F | Opcode::I2FP, Bank::General) if converts_words && !self.flag(77) => {
                operands.conversion_to_float()
            }
            (Opcode::F2I, Bank::General) if converts_words => operands.conversion_to_integer(),
            _ => None,
        }
    }
}
