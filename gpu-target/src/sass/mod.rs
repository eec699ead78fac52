//! Just enough decoding of GPU instructions (sm_70 and later) to know where control can go, and what memory is touched.

mod access;
pub(crate) mod listing;

pub use access::{Access, Effect, Operand, Region};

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

    pub(crate) fn is_exit(self) -> bool {
        self.field(0, 9) == 0x14d
    }

    /// False only when executing it is sure to leave a general or uniform register as it is.
    pub fn may_write(self, bank: Bank, index: u32) -> bool {
        const MOVE_REGISTER: u64 = 0x202;
        const WIDEST_RESULT: u64 = 4;
        let (destination, operation) = (self.field(16, 8), self.field(0, 9));
        // The uniform unit's arithmetic, and the moves into it.
        let is_uniform = matches!(operation, 0x80..=0xcf | 0x1c3) || (operation == 0x1ac && self.architecture >= 100);
        let count = match (operation, self.access()) {
            _ if self.field(0, 12) == MOVE_REGISTER && destination == self.field(32, 8) => 0,
            _ if !matches!(self.flow(), Flow::Straight | Flow::Barrier) => 0,
            (_, Some(Access { effect: Effect::Store, .. })) => 0,
            // FSETP, ISETP, NOP, the reductions, and the fences
            (0x0b | 0x0c | 0x118 | 0x18e | 0x1a6 | 0x192 | 0x1ab, _) => 0,
            (_, Some(access)) => access.size.div_ceil(4).into(),
            // MOV, SEL, FSEL, FMNMX, IADD3, LEA, LOP3, PRMT, SHF, FMUL, FADD, FFMA, IMAD, S2R
            (0x02 | 0x07..=0x09 | 0x10..=0x12 | 0x16 | 0x19 | 0x20 | 0x21 | 0x23 | 0x24 | 0x119, _)
                if self.architecture < 120 =>
            {
                1
            }
            // IMAD.WIDE, LDC
            (0x25 | 0x182, _) => 2,
            _ => WIDEST_RESULT,
        };
        is_uniform == (bank == Bank::Uniform) && (destination..destination + count).contains(&index.into())
    }
}
