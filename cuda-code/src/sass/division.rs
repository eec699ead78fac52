//! The steps in floating point by which the compiler divides integers.
//!
//! They estimate a reciprocal, which integer instructions then correct. So an estimate whose last bit differs from the
//! hardware's leads to the same quotient, but is not itself what a register held.

use super::arithmetic::Input;
use super::instruction::Instruction;
use super::logic::Domain;
use super::opcode::Opcode;

const RECIPROCAL: u64 = 4;
const UPWARDS: u64 = 2;
const TOWARDS_ZERO: u64 = 3;
/// The code for a size of 32 bits. The next is for 64.
const WORD: u64 = 2;

impl Instruction {
    /// The words that it writes, if it is such a step and its operand is known.
    pub(crate) fn division_step(self, read: &mut dyn FnMut(Input) -> Option<u32>) -> Option<Vec<u32>> {
        let low = self.second_side().filter(|_| self.form() == 4 || self.field(62, 2) == 0)?;
        let mut operand = |word: u32| if word == 0 { low } else { low.upper_word(Domain::Unsigned)? }.value(read);
        let (result_size, rounding, operand_size) = (self.field(75, 2), self.field(78, 2), self.field(84, 2));
        match self.opcode() {
            Opcode::MUFU if self.field(73, 5) == RECIPROCAL << 1 => {
                Some(vec![f32::from_bits(operand(0)?).recip().to_bits()])
            }
            Opcode::I2F | Opcode::I2F_64 | Opcode::UI2F
                if rounding == UPWARDS && result_size == WORD && operand_size >= WORD =>
            {
                let high = if operand_size > WORD { operand(1)? } else { 0 };
                let whole = u64::from(high) << 32 | u64::from(operand(0)?);
                let is_negative = self.flag(74) && whole >> if operand_size > WORD { 63 } else { 31 } != 0;
                let nearest = whole as f32;
                let rounded = if (nearest as u128) < whole.into() { nearest.next_up() } else { nearest };
                (!is_negative).then(|| vec![rounded.to_bits()])
            }
            Opcode::F2I | Opcode::F2I_64 if rounding == TOWARDS_ZERO && operand_size == WORD && !self.flag(72) => {
                let real = f32::from_bits(operand(0)?);
                let long = vec![real as u64 as u32, (real as u64 >> 32) as u32];
                (result_size >= WORD).then(|| if result_size == WORD { vec![real as u32] } else { long })
            }
            _ => None,
        }
    }
}
