//! Makes instructions. Each has the scheduling fields that nvcc gives it when it depends on nothing.

use super::instruction::{ALWAYS, Instruction};
use super::opcode::Opcode;
use super::schedule::Schedule;

/// The form of most instructions that have an immediate operand or none.
const IMMEDIATE: u64 = 4;

/// Makes instructions for one architecture.
#[derive(Debug, Clone, Copy)]
pub struct Encoder {
    /// The architecture, such as 90.
    pub architecture: u32,
}

impl Encoder {
    pub(super) fn start(self, opcode: Opcode, form: u64, stall: u8) -> Instruction {
        Instruction { bits: opcode.number().into(), architecture: self.architecture }
            .with_field(9, 3, form)
            .with_guard(None)
            .with_schedule(Schedule::stall(stall))
    }

    /// `NOP`, as it pads a section.
    pub fn nop(self) -> Instruction {
        self.start(Opcode::NOP, IMMEDIATE, 0)
    }

    /// `BRA`, by `distance` bytes counted from the next instruction.
    pub fn branch(self, distance: i64) -> Instruction {
        self.start(Opcode::BRA, IMMEDIATE, 5).with_field(87, 4, ALWAYS).with_distance(distance)
    }

    /// `CALL.REL.NOINC`, by a distance as for a branch. It only jumps: the caller puts the return address in registers.
    pub(crate) fn call(self, distance: i64) -> Instruction {
        self.start(Opcode::CALL_REL, IMMEDIATE, 5).with_field(86, 5, ALWAYS << 1 | 1).with_distance(distance)
    }

    /// `RET.REL.NODEC`, to the offset in the pair at `register`. Offsets count from `distance` past the next instruction.
    pub(crate) fn return_to(self, register: u32, distance: i64) -> Instruction {
        let plain = self.start(Opcode::RET, IMMEDIATE, 5).with_field(86, 5, ALWAYS << 1 | 1);
        plain.with_field(24, 8, register.into()).with_distance(distance)
    }

    /// `NANOSLEEP`.
    pub(crate) fn sleep(self, nanoseconds: u32) -> Instruction {
        self.start(Opcode::NANOSLEEP, IMMEDIATE, 5).with_field(87, 4, ALWAYS).with_immediate(nanoseconds)
    }

    /// `MEMBAR.SC.SYS`, after which the host sees the lane's earlier stores.
    pub(crate) fn system_fence(self) -> Instruction {
        self.start(Opcode::MEMBAR, IMMEDIATE, 6).with_field(76, 3, 3)
    }

    /// `ERRBAR`, which waits until the warp's earlier accesses can no longer fault.
    pub fn error_barrier(self) -> Instruction {
        self.start(Opcode::ERRBAR, IMMEDIATE, 0)
    }

    /// `CGAERRBAR`, which does the same for accesses to other blocks of a cluster. It exists from sm_90.
    pub fn cluster_error_barrier(self) -> Option<Instruction> {
        (self.architecture >= 90).then(|| self.start(Opcode::CGAERRBAR, 2, 6))
    }

    /// `BPT.TRAP`, as `__trap()` compiles to. Branch around it: a guarded trap is blamed on lane 0.
    pub fn trap(self) -> Instruction {
        self.start(Opcode::BPT, IMMEDIATE, 5).with_field(34, 3, 1).with_field(84, 3, 3)
    }

    /// `MOV` of a constant into a register.
    pub fn move_immediate(self, register: u8, value: u32) -> Instruction {
        self.start(Opcode::MOV, IMMEDIATE, 6)
            .with_field(16, 8, register.into())
            .with_field(72, 4, 15)
            .with_immediate(value)
    }
}

impl Instruction {
    /// The same instruction with other contents in the `count` bits that start at bit `first`.
    pub(crate) fn with_field(self, first: u32, count: u32, value: u64) -> Self {
        let mask = ((1 << count) - 1) << first;
        Self { bits: self.bits & !mask | u128::from(value) << first & mask, ..self }
    }

    /// The same instruction with another guard, in the form that [`Self::guard`] returns.
    pub fn with_guard(self, guard: Option<(u32, bool)>) -> Self {
        self.with_condition(12, guard)
    }

    /// The same instruction with another predicate to read at bit `first`.
    pub(super) fn with_condition(self, first: u32, condition: Option<(u32, bool)>) -> Self {
        let bits = condition.map_or(ALWAYS, |(index, value)| u64::from(index & 7) | u64::from(!value) << 3);
        self.with_field(first, 4, bits)
    }

    /// The same instruction with another first register to write.
    pub(crate) fn with_destination(self, register: u32) -> Self {
        self.with_field(16, 8, register.into())
    }

    /// The same `BRA`, `BSSY`, `CALL` or `RET` with a target that lies `distance` bytes from the next instruction.
    pub(crate) fn with_distance(self, distance: i64) -> Self {
        let words = distance >> 2;
        if self.opcode() == Opcode::BSSY {
            self.with_field(34, 30, words as u64)
        } else if self.architecture >= 90 {
            self.with_field(16, 8, words as u64).with_field(34, 48, (words >> 8) as u64)
        } else {
            self.with_field(34, 48, words as u64)
        }
    }
}
