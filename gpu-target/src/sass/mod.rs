//! Just enough decoding of GPU instructions (sm_70 and later) to know where control can go, and what memory is touched.

mod access;
mod arithmetic;
pub(crate) mod listing;

pub use access::{Access, Effect, Operand, Region};

pub(crate) use arithmetic::Input;

use crate::device::Bank;

/// Every instruction has this many bytes.
pub const INSTRUCTION_SIZE: u64 = 16;

/// What an instruction does to the flow of control.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Flow {
    /// The next instruction follows.
    Straight,
    /// It may jump by this many bytes, counted from the next instruction.
    Branch(i64),
    /// It may wait for the other lanes of its warp.
    Converge,
    /// It may wait for the other warps of its block or cluster.
    Barrier,
    /// A trap, as `__trap()` and the stack overflow check compile to.
    Trap,
    /// A call, return, exit, indirect jump or unknown control instruction: only stepping it shows where it leads.
    Elsewhere,
}

/// One instruction.
#[derive(Debug, Clone, Copy)]
pub struct Instruction {
    /// Its bits.
    pub bits: u128,
    /// The architecture it is for, such as 90.
    pub architecture: u32,
}

impl Instruction {
    fn field(self, first: u32, count: u32) -> u64 {
        (self.bits >> first) as u64 & ((1 << count) - 1)
    }

    /// Its effect on control.
    pub fn flow(self) -> Flow {
        // The three bits above these choose the kinds of operand.
        match self.field(0, 9) {
            0x147 => Flow::Branch(self.branch_distance()),
            // BSYNC, WARPSYNC
            0x141 | 0x148 => Flow::Converge,
            // BAR, UCGABAR_WAIT
            0x11d => Flow::Barrier,
            0x1c7 if self.field(9, 3) == 6 => Flow::Barrier,
            0x15c => Flow::Trap,
            // BREAK, BSSY, YIELD, LEPC, BMOV, NANOSLEEP
            0x142 | 0x145 | 0x146 | 0x14e | 0x155..=0x157 | 0x15d => Flow::Straight,
            0x140..=0x15f => Flow::Elsewhere,
            _ => Flow::Straight,
        }
    }

    fn branch_distance(self) -> i64 {
        let high = (self.field(34, 48) as i64) << 16 >> 16;
        4 * if self.architecture >= 90 { high << 8 | self.field(16, 8) as i64 } else { high }
    }

    pub(crate) fn with_immediate(self, value: u32) -> Self {
        Self { bits: self.bits & !(u128::from(u32::MAX) << 32) | u128::from(value) << 32, ..self }
    }

    /// Whether a branch depends on nothing but its guard.
    pub(crate) fn has_one_condition(self) -> bool {
        self.field(87, 4) == 7 && self.field(32, 2) == 0
    }

    pub(crate) fn is_exit(self) -> bool {
        self.field(0, 9) == 0x14d
    }

    /// Whether its results go to uniform registers.
    pub(crate) fn is_uniform(self) -> bool {
        matches!(self.field(0, 9), 0x80..=0xcf | 0x1c2 | 0x1c3)
            || (self.field(0, 9) == 0x1ac && self.architecture >= 100)
    }

    /// False only when executing it is sure to leave a register as it is.
    pub fn may_write(self, bank: Bank, index: u32) -> bool {
        const MOVE_REGISTER: u64 = 0x202;
        const WIDEST_RESULT: u64 = 4;
        let (destination, operation) = (self.field(16, 8), self.plain_operation());
        if self.is_uniform() != matches!(bank, Bank::Uniform | Bank::UniformPredicate)
            || !matches!(self.flow(), Flow::Straight | Flow::Barrier)
        {
            return false;
        }
        if matches!(bank, Bank::Predicate | Bank::UniformPredicate) {
            // R2P writes any of them. MOV, SEL, PRMT, SHF, FMUL, FADD, FFMA, VIADD, I2FP, ULDC, NOP, S2R, BSSY, LDC and
            // S2UR write none, nor do stores. The others name them in two fields, if at all.
            let writes_none = matches!(
                operation,
                0x02 | 0x07 | 0x16 | 0x19 | 0x20 | 0x21 | 0x23 | 0x36 | 0x45 | 0xb9 | 0x118 | 0x119 | 0x145 | 0x182
                    ..=0x188 | 0x1c3
            );
            // IABS, IMNMX and VIADDMNMX
            let writes_none = writes_none || (matches!(operation, 0x13 | 0x17 | 0x46) && self.architecture < 100);
            let fields = if matches!(operation, 0x11 | 0x12 | 0x24 | 0x25 | 0x27 | 0x180 | 0x181) { 1 } else { 2 };
            return operation == 0x04
                || (!writes_none && (0..fields).any(|field| self.field(81 + 3 * field, 3) == index.into()));
        }
        let count = match (operation, self.access()) {
            _ if self.field(0, 12) == MOVE_REGISTER && destination == self.field(32, 8) => 0,
            (_, Some(Access { effect: Effect::Store, .. })) => 0,
            // FSETP, ISETP, PLOP3, NOP, BAR, BSSY, YIELD, NANOSLEEP, the reductions, and the fences
            (0x0b | 0x0c | 0x1c | 0x118 | 0x11d | 0x145 | 0x146 | 0x15d | 0x18e | 0x1a6 | 0x192 | 0x1ab, _) => 0,
            (_, Some(access)) => access.size.div_ceil(4).into(),
            // MOV, SEL, FSEL, FMNMX, IADD3, LEA, LOP3, PRMT, SHF, FMUL, FADD, FFMA, IMAD, S2R
            (0x02 | 0x07..=0x09 | 0x10..=0x12 | 0x16 | 0x19 | 0x20 | 0x21 | 0x23 | 0x24 | 0x119, _)
                if self.architecture < 120 =>
            {
                1
            }
            // IABS, IMNMX, IMAD.HI, HFMA2, VIADD, I2FP, VIADDMNMX, VIMNMX, R2UR, S2UR
            (0x13 | 0x17 | 0x27 | 0x35 | 0x36 | 0x45 | 0x46 | 0x48 | 0xca | 0x1c2 | 0x1c3, _)
                if self.architecture < 100 =>
            {
                1
            }
            // ULDC, LDC
            (0xb9 | 0x182, _) if self.field(73, 3) <= 4 => 1,
            // Those two, IMAD.WIDE and LEPC
            (0xb9 | 0x182 | 0x25 | 0x14e, _) => 2,
            _ => WIDEST_RESULT,
        };
        (destination..destination + count).contains(&index.into())
    }
}
