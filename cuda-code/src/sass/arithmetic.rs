//! The results of the integer instructions that addresses are made with.

use super::instruction::Instruction;
use super::opcode::Opcode;
use crate::ids::Bank;

/// The special register that is always zero.
const ZERO_SPECIAL: u64 = 255;

/// Something that an instruction reads.
#[derive(Debug, Clone, Copy)]
pub enum Input {
    /// A register, by file and index.
    Register(Bank, u32),
    /// Constant memory: a bank, an offset in it, and a size of at most 4 bytes.
    Constant(u32, u64, u32),
    /// A special register such as `SR_TID.X`, by number.
    Special(u64),
}

struct Operands<'a> {
    instruction: Instruction,
    read: &'a mut dyn FnMut(Input) -> Option<u32>,
}

impl Operands<'_> {
    fn flag(&self, bit: u32) -> bool {
        self.instruction.flag(bit)
    }

    /// Reads the register whose index starts at bit `first`. `word` picks a half of a pair.
    fn register(&mut self, first: u32, is_uniform: bool, word: u32) -> Option<u32> {
        let (bank, index) = if is_uniform {
            (Bank::Uniform, self.instruction.uniform_at(first))
        } else {
            (Bank::General, self.instruction.register_at(first))
        };
        index.map_or(Some(0), |index| (self.read)(Input::Register(bank, index + word)))
    }

    fn own_register(&mut self, first: u32, word: u32) -> Option<u32> {
        self.register(first, self.instruction.is_uniform(), word)
    }

    fn predicate(&mut self, first: u32) -> Option<bool> {
        let bank = if self.instruction.is_uniform() { Bank::UniformPredicate } else { Bank::Predicate };
        let index = self.instruction.field(first, 3) as u32;
        Some((index == bank.size() || (self.read)(Input::Register(bank, index))? != 0) != self.flag(first + 3))
    }

    fn constant(&mut self, skipped: u32, size: u32) -> Option<u32> {
        let (bank, is_ldcu) = (self.instruction.field(54, 5), self.instruction.opcode() == Opcode::LDCU);
        let offset = if is_ldcu { self.instruction.field(37, 17) } else { self.instruction.field(38, 16) };
        (self.read)(Input::Constant(bank as u32, offset + u64::from(skipped), size))
    }

    /// The second or third operand, and whether it is negated. One of the two may be other than a register.
    fn later(&mut self, is_third: bool, word: u32) -> Option<(u32, bool)> {
        let form = self.instruction.form();
        if is_third != matches!(form, 2 | 3 | 7) {
            return Some((self.own_register(64, word)?, self.flag(75)));
        }
        let value = match form {
            1 => self.own_register(32, word)?,
            2 | 4 => return (word == 0).then(|| (self.instruction.field(32, 32) as u32, false)),
            3 | 5 => self.constant(4 * word, 4)?,
            _ => self.register(32, true, word)?,
        };
        Some((value, self.flag(63)))
    }

    fn first(&mut self) -> Option<u32> {
        self.own_register(24, 0)
    }

    fn second(&mut self) -> Option<u32> {
        Some(self.later(false, 0)?.0)
    }

    fn third(&mut self) -> Option<u32> {
        Some(self.later(true, 0)?.0)
    }

    /// A term of a sum. In the upper half of a long one, the 1 that negating adds comes with the carry.
    fn term(&self, (value, is_negated): (u32, bool)) -> u64 {
        if is_negated { u64::from(!value) + u64::from(!self.flag(74)) } else { value.into() }
    }

    fn carry(&mut self, first: u32) -> Option<u64> {
        Some((self.flag(74) && self.predicate(first)?).into())
    }

    /// Computes the result. Its bits past the destination's width are the carry.
    fn compute(&mut self, opcode: Opcode, word: u32) -> Option<u128> {
        let is_signed = self.flag(73);
        let extend = |value: u32| if is_signed { i64::from(value as i32) } else { value.into() };
        let value: u64 = match opcode {
            Opcode::MOV => self.second()?.into(),
            Opcode::SEL => if self.predicate(87)? { self.first()? } else { self.second()? }.into(),
            Opcode::S2R | Opcode::S2UR => (self.read)(Input::Special(self.instruction.field(72, 8)))?.into(),
            _ if self.instruction.loads_immediate() => self.third()?.into(),
            _ if self.instruction.clears() => 0,
            // Its other forms name the bank by a register, or read global memory.
            Opcode::LDCU if self.instruction.form() != 3 => return None,
            Opcode::LDC | Opcode::ULDC | Opcode::LDCU => {
                let index = if opcode == Opcode::ULDC { 0 } else { self.first()? };
                let size = 1 << (self.instruction.field(73, 3) / 2).min(2);
                let (value, unused) = (self.constant(index.checked_add(4 * word)?, size)?, 32 - 8 * size);
                if is_signed { ((value << unused) as i32 >> unused) as u32 } else { value }.into()
            }
            Opcode::PRMT if self.instruction.field(72, 3) == 0 => self.permute()?.into(),
            Opcode::IABS => (self.second()? as i32).unsigned_abs().into(),
            Opcode::IMNMX if !self.flag(72) => {
                let pair = [self.first()?, self.second()?];
                self.extreme(pair, is_signed)?.into()
            }
            // The other bits ask for halves, a floor of zero, or a negation.
            Opcode::VIMNMX | Opcode::VIADDMNMX if self.instruction.field(73, 6) == 0 && !self.later(false, 0)?.1 => {
                let (first, second) = (self.first()?, self.second()?);
                let pair = if opcode == Opcode::VIMNMX {
                    [first, second]
                } else {
                    [first.wrapping_add(second), self.third()?]
                };
                self.extreme(pair, self.flag(72))?.into()
            }
            Opcode::VIADD if self.instruction.field(72, 2) == 0 && !self.later(false, 0)?.1 => {
                self.first()?.wrapping_add(self.second()?).into()
            }
            Opcode::IADD3 => {
                let terms = [(self.first()?, self.flag(72)), self.later(false, 0)?, self.later(true, 0)?];
                terms.map(|term| self.term(term)).iter().sum::<u64>() + self.carry(87)? + self.carry(77)?
            }
            Opcode::IADD => {
                let terms = [(self.first()?, self.flag(72)), self.later(false, 0)?];
                terms.map(|term| self.term(term)).iter().sum::<u64>() + self.carry(87)?
            }
            Opcode::LEA if !self.flag(72) => {
                let (low, is_high, addend) = (self.first()?, self.flag(80), self.later(false, 0)?);
                let high = if is_high && !is_signed { self.third()? } else { (low as i32 >> 31) as u32 };
                let shifted = (u64::from(high) << 32 | u64::from(low)) << self.instruction.field(75, 5);
                u64::from((shifted >> if is_high { 32 } else { 0 }) as u32) + self.term(addend) + self.carry(87)?
            }
            Opcode::IMAD | Opcode::IMAD_WIDE | Opcode::IMAD_HI if !self.later(false, 0)?.1 => {
                let (product, low) = (extend(self.first()?).wrapping_mul(extend(self.second()?)), self.later(true, 0)?);
                if opcode == Opcode::IMAD {
                    u64::from(product as u32) + self.term(low) + self.carry(87)?
                } else {
                    let addend = u64::from(self.later(true, 1).filter(|_| !low.1)?.0) << 32 | u64::from(low.0);
                    return Some(u128::from(product as u64) + u128::from(addend) + u128::from(self.carry(87)?));
                }
            }
            Opcode::LOP3 => {
                let (inputs, table) = ([self.first()?, self.second()?, self.third()?], self.instruction.field(72, 8));
                let row = |bit: u32| inputs.iter().fold(0, |row, input| row << 1 | input >> bit & 1);
                (0..32).map(|bit| (table >> row(bit) & 1) << bit).sum()
            }
            Opcode::P2R if !self.instruction.is_uniform() && self.instruction.field(76, 2) == 0 => {
                let mask = self.second()? & 0xff;
                let mut bits = (0..8).filter(|bit| mask >> bit & 1 == 1);
                let kept = self.first()? & !mask;
                bits.try_fold(kept, |all, bit| Some(all | (self.read)(Input::Register(Bank::Predicate, bit))? << bit))?
                    .into()
            }
            Opcode::SGXT if !self.flag(75) => {
                let (value, unused) =
                    (u64::from(self.first()?), 64 - self.second().filter(|width| (1..=32).contains(width))?);
                (if is_signed { ((value << unused) as i64 >> unused) as u64 } else { value << unused >> unused } as u32)
                    .into()
            }
            Opcode::SHF => self.shift()?.into(),
            Opcode::ISETP => {
                let order = extend(self.first()?).cmp(&extend(self.second()?));
                // The upper half of a long comparison leaves a tie to the lower half.
                let holds = if self.flag(72) && order.is_eq() {
                    self.predicate(68)?
                } else {
                    self.flag((77 + order as i32) as u32)
                };
                u64::from(self.combine(holds)?) << 32
            }
            _ => return None,
        };
        Some(value.into())
    }

    /// Joins the outcome of a comparison with the instruction's other predicate.
    fn combine(&mut self, holds: bool) -> Option<bool> {
        let other = self.predicate(87)?;
        [holds && other, holds || other, holds != other].get(self.instruction.field(74, 2) as usize).copied()
    }

    fn pair(&mut self, first: u32, is_uniform: bool) -> Option<u64> {
        Some(u64::from(self.register(first, is_uniform, 1)?) << 32 | u64::from(self.register(first, is_uniform, 0)?))
    }

    /// The second operand of an instruction that works on pairs, and whether it is negated.
    fn second_pair(&mut self) -> Option<(u64, bool)> {
        let (is_select, is_uniform) = (self.instruction.opcode() == Opcode::SEL, self.instruction.is_uniform());
        let value = match self.instruction.form() {
            1 => self.pair(32, is_uniform)?,
            3 if is_select => self.pair(32, false)?,
            6 => self.pair(32, true)?,
            // Only a sum and a choice are known to extend an immediate by the sign.
            2 if is_select => return Some((self.instruction.signed_field(32, 32) as u64, false)),
            4 if matches!(self.instruction.opcode(), Opcode::IADD | Opcode::UIADD3_64) || !self.flag(63) => {
                return Some((self.instruction.signed_field(32, 32) as u64, false));
            }
            _ => return None,
        };
        Some((value, self.flag(63)))
    }

    /// Does as [`Self::compute`] does for an instruction that works on pairs of registers.
    fn compute_pair(&mut self, opcode: Opcode) -> Option<u128> {
        let (is_uniform, is_signed) = (self.instruction.is_uniform(), self.flag(73));
        let term = |(value, is_negated): (u64, bool)| if is_negated { u128::from(!value) + 1 } else { value.into() };
        let extend = |value: u64| if is_signed { i128::from(value as i64) } else { value.into() };
        if opcode == Opcode::MOV {
            let is_immediate = self.instruction.form() == 2;
            return Some(
                if is_immediate { (self.instruction.bits >> 24) as u64 } else { self.second_pair()?.0 }.into(),
            );
        }
        let (first, second) = (self.pair(24, is_uniform)?, self.second_pair()?);
        Some(match opcode {
            Opcode::IADD if !self.flag(74) => term((first, self.flag(72))) + term(second),
            Opcode::UIADD3_64 if !self.flag(74) => {
                term((first, self.flag(72))) + term(second) + term((self.pair(64, true)?, self.flag(75)))
            }
            Opcode::SEL => if self.predicate(87)? { first } else { second.0 }.into(),
            Opcode::IMNMX if !self.flag(72) => {
                if (extend(first) < extend(second.0)) == self.predicate(87)? { first } else { second.0 }.into()
            }
            Opcode::ISETP if !self.flag(72) => {
                let order = extend(first).cmp(&extend(second.0));
                u128::from(self.combine(self.flag((77 + order as i32) as u32))?) << 64
            }
            _ => return None,
        })
    }

    /// The least or the greatest, as the instruction's predicate chooses.
    fn extreme(&mut self, [left, right]: [u32; 2], is_signed: bool) -> Option<u32> {
        let is_less = if is_signed { (left as i32) < right as i32 } else { left < right };
        Some(if is_less == self.predicate(87)? { left } else { right })
    }

    /// Each four bits of the selector pick one of eight bytes, or its sign.
    fn permute(&mut self) -> Option<u32> {
        let bytes = (u64::from(self.third()?) << 32 | u64::from(self.first()?)).to_le_bytes();
        let selector = self.second()?;
        Some(u32::from_le_bytes([0, 4, 8, 12].map(|shift| {
            let byte = bytes[(selector >> shift & 7) as usize];
            if selector >> shift & 8 == 0 { byte } else { (byte as i8 >> 7) as u8 }
        })))
    }

    fn shift(&mut self) -> Option<u32> {
        let (is_signed, width) = (!self.flag(73), if self.flag(74) { 32 } else { 64 });
        let distance = if self.flag(75) { self.second()? % width } else { self.second()?.min(width) };
        let pair = u64::from(self.third()?) << 32 | u64::from(self.first()?);
        let pair = if is_signed { i128::from(pair as i64) } else { pair.into() };
        let shifted = if self.flag(76) { pair >> distance } else { pair << distance };
        Some((shifted >> if self.flag(80) { 32 } else { 0 }) as u32)
    }
}

impl Instruction {
    /// Whether it is the `CS2R` that sets registers to zero.
    pub(crate) fn clears(self) -> bool {
        self.opcode() == Opcode::CS2R && self.field(72, 8) == ZERO_SPECIAL
    }

    /// Whether it leaves only the sign of its third operand, in the lowest bit or in all of them.
    pub(crate) fn takes_sign(self) -> bool {
        let is_by_31 = self.form() == 4 && self.field(32, 32) == 31;
        let is_rightwards = self.field(74, 3) == 0b101 && self.flag(80);
        self.opcode().ordinary(self.architecture) == Opcode::SHF && is_by_31 && is_rightwards
    }

    /// What it leaves in a register that it [may write](Self::may_write), if that can be worked out.
    pub fn result(self, bank: Bank, index: u32, read: &mut dyn FnMut(Input) -> Option<u32>) -> Option<u32> {
        let opcode =
            Some(self.opcode().ordinary(self.architecture)).filter(|_| (70..=121).contains(&self.architecture))?;
        let mut operands = Operands { instruction: self, read };
        if self.works_on_pairs() {
            let value = operands.compute_pair(opcode)?;
            return if bank.is_predicate() {
                let has_carry = matches!(opcode, Opcode::IADD | Opcode::ISETP) && self.field(81, 3) == index.into();
                has_carry.then_some((value >> 64 > 0).into())
            } else {
                let word = index.checked_sub(self.field(16, 8) as u32).filter(|&word| word < 2)?;
                Some((value >> (32 * word)) as u32)
            };
        }
        if matches!(bank, Bank::General | Bank::Uniform) {
            let word = index.checked_sub(self.field(16, 8) as u32).filter(|&word| word < 4)?;
            let shift = match opcode {
                Opcode::IMAD_WIDE => 32 * word,
                Opcode::IMAD_HI => 32,
                _ => 0,
            };
            return Some((operands.compute(opcode, word)? >> shift) as u32);
        }
        let is_first = self.field(81, 3) == index.into();
        let carry = match opcode {
            Opcode::IADD3 => operands.compute(opcode, 0)? >> 32 > u128::from(!is_first),
            Opcode::LEA | Opcode::ISETP | Opcode::IADD if is_first => operands.compute(opcode, 0)? >> 32 > 0,
            Opcode::LOP3 if is_first && !self.flag(80) && !operands.predicate(87)? => operands.compute(opcode, 0)? != 0,
            Opcode::R2P if !self.is_uniform() => match operands.second()? >> index & 1 {
                1 => operands.first()? >> (8 * self.field(76, 2) as u32 + index) & 1 == 1,
                _ => (operands.read)(Input::Register(bank, index))? != 0,
            },
            Opcode::IMAD_WIDE | Opcode::IMAD_HI if is_first => operands.compute(opcode, 0)? >> 64 > 0,
            _ => return None,
        };
        Some(carry.into())
    }
}
