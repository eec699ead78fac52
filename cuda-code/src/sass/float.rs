//! The instructions that compute floats, with the formats of their operands and results.

use super::instruction::Instruction;
use super::logic::{Domain, Side};
use super::opcode::Opcode;

/// A format of floats. A register holds one float, two of the short ones, or the upper word of a double.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum Format {
    Single,
    Double,
    Half,
    Bfloat,
}

impl Format {
    pub(crate) const ALL: [Self; 4] = [Self::Single, Self::Double, Self::Half, Self::Bfloat];

    /// The number of bytes in one number.
    pub fn size(self) -> u32 {
        [4, 8, 2, 2][self as usize]
    }

    /// A register's bits when each of its numbers is an infinity.
    pub(crate) fn infinities(self) -> u32 {
        [0x7f80_0000, 0x7ff0_0000, 0x7c00_7c00, 0x7f80_7f80][self as usize]
    }

    /// The sign bits of a register.
    pub(crate) fn signs(self) -> u32 {
        if self.size() == 2 { 0x8000_8000 } else { 0x8000_0000 }
    }

    /// Whether all the numbers in a register are finite.
    pub fn is_finite(self, word: u32) -> bool {
        (word & !self.signs()).wrapping_add(self.signs() - self.infinities()) & self.signs() == 0
    }

    /// The format that a conversion names by this code.
    fn of_conversion(code: u64) -> Option<Self> {
        [Self::Half, Self::Single, Self::Double, Self::Bfloat].get((code as usize).checked_sub(1)?).copied()
    }
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct FloatOperand {
    pub format: Format,
    /// The word that has the exponent.
    pub upper: Side,
    /// The other word of a double.
    pub lower: Side,
}

/// Arithmetic or a conversion whose result can be an infinity or a NaN.
#[derive(Debug, Clone)]
pub(crate) struct FloatOperation {
    pub result: Format,
    /// The result is a pair of registers, of which the second has the exponent.
    pub is_wide: bool,
    pub operands: Vec<FloatOperand>,
}

impl Instruction {
    /// Returns `None` for a product of matrices, and for a format that is not decoded.
    pub(crate) fn float_operation(self) -> Option<FloatOperation> {
        const RECIPROCAL_OF_UPPER_WORD: u64 = 6;
        const ROOT_OF_UPPER_WORD: u64 = 7;
        let short = if self.flag(85) { Format::Bfloat } else { Format::Half };
        // A sum has the operand that is not a register in the third place.
        let sum: &[usize] = if matches!(self.form(), 2 | 3 | 7) { &[0, 2] } else { &[0, 1] };
        let (result, format, places): (_, _, &[usize]) = match self.opcode() {
            Opcode::FADD => (Format::Single, Format::Single, sum),
            Opcode::FMUL => (Format::Single, Format::Single, &[0, 1]),
            Opcode::FFMA => (Format::Single, Format::Single, &[0, 1, 2]),
            Opcode::DADD => (Format::Double, Format::Double, &[0, 2]),
            Opcode::DMUL => (Format::Double, Format::Double, &[0, 1]),
            Opcode::DFMA => (Format::Double, Format::Double, &[0, 1, 2]),
            Opcode::HADD2 | Opcode::HMUL2 | Opcode::HFMA2 if self.architecture < 80 && self.field(78, 2) > 1 => {
                return None;
            }
            Opcode::HADD2 => (if self.flag(78) { Format::Single } else { short }, short, sum),
            Opcode::HMUL2 => (short, short, &[0, 1]),
            Opcode::HFMA2 | Opcode::HFMA2_MMA if !self.loads_immediate() && !self.flag(78) => {
                (short, short, &[0, 1, 2])
            }
            Opcode::MUFU if self.field(72, 2) == 0 => match self.field(74, 4) {
                RECIPROCAL_OF_UPPER_WORD | ROOT_OF_UPPER_WORD => (Format::Double, Format::Double, &[1]),
                _ => (Format::Single, Format::Single, &[1]),
            },
            // Its other bits choose formats of one byte, or clamp the result.
            Opcode::F2FP if self.field(72, 3) == 0 && self.field(77, 2) == 0 && self.field(81, 10) == 0 => {
                (if self.flag(76) { Format::Bfloat } else { Format::Half }, Format::Single, &[0, 1])
            }
            Opcode::F2F | Opcode::F2F_64 => {
                (Format::of_conversion(self.field(75, 3))?, Format::of_conversion(self.field(84, 3))?, &[1])
            }
            _ => return None,
        };
        let has_pairs = self.opcode() != Opcode::MUFU;
        let operand = |&place: &usize| match self.sides()[place].0 {
            lower @ Side::Read(_) if format == Format::Double && has_pairs => {
                Some(FloatOperand { format, upper: lower.upper_word(Domain::Unsigned)?, lower })
            }
            upper => Some(FloatOperand { format, upper, lower: Side::ZERO }),
        };
        let operands = places.iter().map(operand).collect::<Option<_>>()?;
        Some(FloatOperation { result, is_wide: result == Format::Double && has_pairs, operands })
    }

    /// The formats of the operands, if it is arithmetic on floats that is decoded.
    pub fn float_operands(self) -> Vec<Format> {
        self.float_operation().iter().flat_map(|found| &found.operands).map(|operand| operand.format).collect()
    }

    /// Whether it is the `-0 * 0 + constant` by which the compiler loads any constant where the integer units are busy.
    pub(crate) fn loads_immediate(self) -> bool {
        matches!(self.opcode(), Opcode::HFMA2 | Opcode::HFMA2_MMA)
            && self.form() == 2
            && [24, 64].map(|first| self.register_at(first)) == [None; 2]
    }

    /// Whether it is a `PRMT` that keeps the bytes of each half of a word together.
    pub(crate) fn moves_halves(self) -> bool {
        let is_half = |first| matches!(self.field(first, 8), 0x10 | 0x32 | 0x54 | 0x76);
        self.opcode() == Opcode::PRMT && self.form() == 4 && is_half(32) && is_half(40)
    }

    /// The format of the result of a product of matrices, and the number of registers that it fills.
    pub fn matrix_result(self) -> Option<(Format, u32)> {
        match self.opcode() {
            Opcode::HMMA => Some(if self.flag(76) { (Format::Single, 4) } else { (Format::Half, 2) }),
            Opcode::DMMA => Some((Format::Double, 4)),
            Opcode::HGMMA => {
                let columns = 8 * (self.field(53, 5) as u32 + 1);
                Some(if self.flag(75) { (Format::Single, columns / 2) } else { (Format::Half, columns / 4) })
            }
            _ => None,
        }
    }
}
