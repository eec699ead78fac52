//! One instruction: its fields, its guard and its effect on control.

use super::opcode::Opcode;

/// The guard of an instruction that every lane executes.
pub(super) const ALWAYS: u64 = 7;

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
    /// The `count` bits that start at bit `first`.
    pub(crate) fn field(self, first: u32, count: u32) -> u64 {
        (self.bits >> first) as u64 & ((1 << count) - 1)
    }

    /// The same bits as a signed number.
    pub(crate) fn signed_field(self, first: u32, count: u32) -> i64 {
        (self.field(first, count) as i64) << (64 - count) >> (64 - count)
    }

    /// Whether one bit is set.
    pub(crate) fn flag(self, bit: u32) -> bool {
        self.field(bit, 1) == 1
    }

    /// The register whose index starts at bit `first`, or `None` for the one that is always zero.
    pub(crate) fn register_at(self, first: u32) -> Option<u32> {
        Some(self.field(first, 8) as u32).filter(|&index| index != 255)
    }

    /// The same for a uniform register, whose index grew by two bits in sm_100.
    pub(crate) fn uniform_at(self, first: u32) -> Option<u32> {
        let width = if self.architecture >= 100 { 8 } else { 6 };
        Some(self.field(first, width) as u32).filter(|&index| index != (1 << width) - 1)
    }

    /// The predicate at bit `first`, and the value that it must have. `None` stands for one that always holds.
    pub(crate) fn predicate_at(self, first: u32) -> Option<(u32, bool)> {
        (self.field(first, 4) != ALWAYS).then(|| (self.field(first, 3) as u32, !self.flag(first + 3)))
    }

    /// What it does, whatever its operands are.
    pub fn opcode(self) -> Opcode {
        Opcode::decode(self.field(0, 9) as u16, self.form(), self.architecture)
    }

    /// The number that says which kinds of operand it has: registers, immediates or constants.
    pub(crate) fn form(self) -> u8 {
        self.field(9, 3) as u8
    }

    /// The predicate that a lane must have, and with which value, to execute it. `None` if every lane does.
    pub fn guard(self) -> Option<(u32, bool)> {
        self.predicate_at(12)
    }

    /// Its effect on control.
    pub fn flow(self) -> Flow {
        match self.opcode() {
            Opcode::BRA => Flow::Branch(self.branch_distance()),
            Opcode::BSYNC | Opcode::WARPSYNC => Flow::Converge,
            Opcode::BAR | Opcode::UCGABAR_WAIT => Flow::Barrier,
            Opcode::BPT => Flow::Trap,
            Opcode::BREAK | Opcode::BSSY | Opcode::YIELD | Opcode::LEPC | Opcode::NANOSLEEP => Flow::Straight,
            Opcode::BMOV_READ | Opcode::BMOV_WRITE | Opcode::BMOV_WRITE_64 => Flow::Straight,
            other if other.is_control() => Flow::Elsewhere,
            _ => Flow::Straight,
        }
    }

    /// How far from the next instruction the target of a `BRA`, a `BSSY` or a relative `CALL` lies, in bytes.
    pub(crate) fn branch_distance(self) -> i64 {
        if self.opcode() == Opcode::BSSY {
            return i64::from(self.field(32, 32) as i32 & !3);
        }
        let high = self.signed_field(34, 48);
        4 * if self.architecture >= 90 { high << 8 | self.field(16, 8) as i64 } else { high }
    }

    /// The same instruction with another 32-bit immediate operand.
    pub fn with_immediate(self, value: u32) -> Self {
        Self { bits: self.bits & !(u128::from(u32::MAX) << 32) | u128::from(value) << 32, ..self }
    }

    /// Whether a branch depends on nothing but its guard.
    pub fn has_one_condition(self) -> bool {
        self.field(87, 4) == ALWAYS && self.field(32, 2) == 0
    }

    /// Whether it ends the lanes that execute it.
    pub fn is_exit(self) -> bool {
        // A whole library is scanned with this, so it avoids the table.
        self.field(0, 9) == Opcode::EXIT.number().into()
    }

    /// Whether a lane that reaches it can go on to the next instruction.
    pub fn may_fall_through(self) -> bool {
        let is_final = match self.opcode() {
            Opcode::EXIT => self.field(84, 3) == 0 && self.field(87, 4) == ALWAYS,
            // The other form tests a uniform register or predicate.
            Opcode::BRA => self.has_one_condition() && self.field(91, 1) == 0,
            Opcode::RET | Opcode::BRX => self.field(87, 4) == ALWAYS,
            Opcode::BRXU => self.has_one_condition(),
            _ => false,
        };
        !is_final || self.guard().is_some()
    }

    /// Whether it is the 64-bit form of an integer instruction, such as `IADD.64`. Most of these came with sm_120.
    pub(crate) fn works_on_pairs(self) -> bool {
        match self.opcode().ordinary(self.architecture) {
            Opcode::UIADD3_64 => true,
            _ if self.architecture < 100 => false,
            Opcode::IADD => self.flag(73),
            Opcode::MOV => self.flag(80) || self.form() == 2,
            Opcode::SEL if self.is_uniform() => matches!(self.form(), 2 | 6),
            Opcode::SEL => matches!(self.form(), 2 | 3 | 7),
            Opcode::ISETP => self.flag(80),
            Opcode::IMNMX => self.flag(74),
            _ => false,
        }
    }

    /// Whether it is a `WARPSYNC.COLLECTIVE`, whose lanes run together up to the next `ENDCOLLECTIVE`.
    pub fn starts_collective(self) -> bool {
        self.opcode() == Opcode::WARPSYNC && self.architecture >= 90 && self.field(86, 1) == 1
    }

    /// Whether it starts a run of `wgmma` instructions, or is one that does not end its run.
    pub fn continues_warpgroup(self) -> bool {
        match self.opcode() {
            Opcode::WARPGROUP => self.field(47, 1) == 0,
            // The last of a run names a scoreboard of the group.
            other => other.is_warpgroup() && self.field(84, 3) == 7,
        }
    }

    /// The lane's register that it copies to a uniform one, if it does that.
    pub fn uniform_copy_source(self) -> Option<u32> {
        self.register_at(24).filter(|_| matches!(self.opcode(), Opcode::R2UR | Opcode::R2UR_EARLY))
    }

    /// Whether it reads the lowest address that the stack may reach, as the check for an overflow does.
    pub fn reads_stack_limit(self) -> bool {
        const SR_LMEMHIOFF: u64 = 55;
        self.opcode() == Opcode::S2R && self.field(72, 8) == SR_LMEMHIOFF
    }

    /// Whether it may find the shared memory that the driver reserves, as large tiles of cooperative groups do.
    pub(crate) fn finds_reserved_memory(self) -> bool {
        const RESERVED_OFFSET: u64 = 0x6c;
        matches!(self.form(), 3 | 5) && self.field(54, 5) == 0 && self.field(38, 16) == RESERVED_OFFSET
    }

    /// Whether its results go to uniform registers.
    pub fn is_uniform(self) -> bool {
        self.opcode().is_uniform()
    }
}
