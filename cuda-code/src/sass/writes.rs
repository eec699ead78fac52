//! What an instruction may change. Where that is not known, the answers err towards "it may".

use std::ops::Range;

use super::access::{Access, Effect};
use super::instruction::{Flow, Instruction};
use super::opcode::Opcode;
use super::registers::Registers;
use crate::ids::Bank;

/// The number of registers that an unknown instruction is taken to write.
const WIDEST_RESULT: u64 = 4;
/// The form of an instruction whose operands are all registers.
const ALL_REGISTERS: u8 = 1;

impl Instruction {
    /// Returns false only when executing the instruction is sure to leave the register as it is.
    pub fn may_write(self, bank: Bank, index: u32) -> bool {
        if self.is_uniform() != bank.is_uniform() || !matches!(self.flow(), Flow::Straight | Flow::Barrier) {
            return false;
        }
        if bank.is_predicate() {
            return self.may_write_predicate(index);
        }
        let holds = |first| (self.field(first, 8)..self.field(first, 8) + self.result_width()).contains(&index.into());
        // A load of 256 bits names the registers of each half.
        holds(16) || self.opcode() == Opcode::LDG_256 && holds(64)
    }

    /// The lane's registers and predicates that it [may write](Self::may_write).
    pub(crate) fn written(self) -> Registers {
        if self.is_uniform() || !matches!(self.flow(), Flow::Straight | Flow::Barrier) {
            return Registers::NONE;
        }
        let span = |first| Registers::span(Bank::General, self.field(first, 8) as u32, self.result_width() as u32);
        let general = if self.opcode() == Opcode::LDG_256 { span(16) | span(64) } else { span(16) };
        let predicates = (0..Bank::Predicate.size()).filter(|&index| self.may_write_predicate(index));
        predicates.fold(general, |all, index| all | Registers::span(Bank::Predicate, index, 1))
    }

    /// The registers, ordinary or uniform, that it may write from its destination on.
    pub(crate) fn destination(self) -> Option<(Bank, Range<u32>)> {
        let (bank, first) = match self.is_uniform() {
            true => (Bank::Uniform, self.uniform_at(16)?),
            false => (Bank::General, self.register_at(16)?),
        };
        let end = (first + self.result_width() as u32).min(bank.size_on(self.architecture));
        self.may_write(bank, first).then_some((bank, first..end))
    }

    /// Whether it may change memory in a way that [`Self::access`] does not describe, or let such a change complete.
    pub fn may_write_unseen(self) -> bool {
        match self.opcode() {
            Opcode::LDC => false,
            Opcode::LDGSTS | Opcode::DEPBAR | Opcode::SYNCS_UNIFORM => true,
            other => other.is_memory() && !other.is_uniform() && self.access().is_none(),
        }
    }

    fn may_write_predicate(self, index: u32) -> bool {
        // An instruction names the predicates that it writes in up to two fields.
        let fields = match self.opcode().ordinary(self.architecture) {
            Opcode::R2P => return true,
            Opcode::MOV | Opcode::SEL | Opcode::PRMT | Opcode::SHF | Opcode::VIADD | Opcode::I2FP => 0,
            Opcode::FMUL | Opcode::FADD | Opcode::FFMA | Opcode::FSEL | Opcode::P2R | Opcode::SGXT => 0,
            Opcode::MUFU | Opcode::I2F | Opcode::I2F_64 | Opcode::F2I | Opcode::F2I_64 => 0,
            Opcode::F2F | Opcode::F2F_64 | Opcode::DADD | Opcode::DMUL | Opcode::DFMA | Opcode::DEPBAR => 0,
            Opcode::HFMA2 | Opcode::HFMA2_MMA | Opcode::HADD2 | Opcode::HMUL2 | Opcode::F2FP => 0,
            Opcode::BAR | Opcode::MEMBAR | Opcode::FENCE | Opcode::ERRBAR | Opcode::CGAERRBAR | Opcode::SYNCS => 0,
            Opcode::UCGABAR_ARV | Opcode::UCGABAR_WAIT | Opcode::CCTL | Opcode::LDGDEPBAR => 0,
            Opcode::NOP | Opcode::S2R | Opcode::S2UR | Opcode::BSSY | Opcode::BMOV_READ => 0,
            Opcode::ULDC | Opcode::LDC | Opcode::LDCU | Opcode::LDL | Opcode::LDS | Opcode::LDSM | Opcode::CS2R => 0,
            Opcode::ST | Opcode::STG | Opcode::STL | Opcode::STS | Opcode::STSM | Opcode::STG_256 => 0,
            Opcode::IABS | Opcode::IMNMX | Opcode::VIADDMNMX | Opcode::FMNMX if self.architecture < 100 => 0,
            Opcode::LEA | Opcode::LOP3 | Opcode::IMAD | Opcode::IMAD_WIDE | Opcode::IMAD_HI => 1,
            Opcode::LD | Opcode::LDG | Opcode::R2UR => 1,
            _ => 2,
        };
        (0..fields).any(|field| self.field(81 + 3 * field, 3) == index.into())
    }

    /// The number of registers that it may write, counted from its destination.
    fn result_width(self) -> u64 {
        let moves_to_itself =
            self.opcode() == Opcode::MOV && self.form() == ALL_REGISTERS && self.field(16, 8) == self.field(32, 8);
        match (self.opcode().ordinary(self.architecture), self.access()) {
            _ if moves_to_itself => 0,
            (_, Some(Access { effect: Effect::Store, .. })) | (Opcode::LDGSTS, _) => 0,
            _ if self.bulk_copy().is_some() => 0,
            (Opcode::FSETP | Opcode::ISETP | Opcode::PLOP3 | Opcode::R2P | Opcode::SYNCS_TEST, _) => 0,
            (Opcode::NOP | Opcode::BAR | Opcode::BSSY | Opcode::YIELD | Opcode::NANOSLEEP, _) => 0,
            (Opcode::DSETP | Opcode::DEPBAR | Opcode::BREAK | Opcode::WARPGROUP | Opcode::UTMACMDFLUSH, _) => 0,
            (Opcode::VOTE | Opcode::SHFL | Opcode::HADD2 | Opcode::HMUL2 | Opcode::HMNMX2, _) => 1,
            (Opcode::F2FP | Opcode::F2F, _) => 1,
            (Opcode::DADD | Opcode::DMUL | Opcode::DFMA, _) => 2,
            (Opcode::RED | Opcode::REDG | Opcode::REDG_FLOAT, _) => 0,
            (Opcode::MEMBAR | Opcode::ERRBAR | Opcode::CGAERRBAR, _) => 0,
            (Opcode::UCGABAR_ARV | Opcode::UCGABAR_WAIT | Opcode::CCTL | Opcode::FENCE | Opcode::LDGDEPBAR, _) => 0,
            (Opcode::HGMMA, _) => self.matrix_result().map_or(WIDEST_RESULT, |(_, count)| count.into()),
            (Opcode::LDSM, _) => 1 << self.field(72, 2),
            (_, Some(access)) => access.size.div_ceil(4).min(4).into(),
            _ if self.works_on_pairs() => 2,
            (Opcode::MOV | Opcode::SEL | Opcode::PRMT | Opcode::SHF | Opcode::S2R | Opcode::P2R, _) => 1,
            (Opcode::IADD | Opcode::IADD3 | Opcode::LEA | Opcode::LOP3 | Opcode::IMAD, _) => 1,
            (Opcode::FSEL | Opcode::FMNMX | Opcode::FMUL | Opcode::FADD | Opcode::FFMA, _) => 1,
            (Opcode::IABS | Opcode::IMNMX | Opcode::IMAD_HI | Opcode::HFMA2 | Opcode::HFMA2_MMA, _) => 1,
            (Opcode::SGXT, _) => 1,
            (Opcode::VIADD | Opcode::I2FP | Opcode::VIADDMNMX | Opcode::VIMNMX, _) => 1,
            (Opcode::R2UR | Opcode::R2UR_EARLY | Opcode::S2UR, _) => 1,
            (Opcode::LDCU, _) if self.form() != 3 => WIDEST_RESULT,
            (Opcode::ULDC | Opcode::LDC | Opcode::LDCU, _) => 1 << self.field(73, 3).saturating_sub(4),
            (Opcode::MUFU | Opcode::I2F | Opcode::UI2F | Opcode::F2I | Opcode::FLO | Opcode::POPC, _) => 1,
            (Opcode::I2F_64 | Opcode::F2I_64 | Opcode::F2F_64, _) => 1 + u64::from(self.field(75, 2) == 3),
            (Opcode::IMAD_WIDE | Opcode::LEPC, _) => 2,
            (Opcode::CS2R, _) => 1 + self.field(80, 1),
            _ => WIDEST_RESULT,
        }
    }
}
