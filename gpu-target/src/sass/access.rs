//! The memory operands of loads, stores and atomics. Bulk copies, textures and surfaces are not decoded.

use super::Instruction;

const ZERO_REGISTER: u64 = 255;
const ALWAYS: u64 = 7;
const ASYNC_COPY: u64 = 0x1ae;

/// The address space that an instruction names.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Region {
    Generic,
    Global,
    Shared,
    Local,
}

/// What an instruction does there.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Effect {
    Load,
    Store,
    Atomic,
}

/// A register, or with `is_wide` a pair that starts at it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Operand {
    pub index: u32,
    pub is_wide: bool,
}

/// A lane's address is `register * scale + uniform + offset`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Access {
    pub region: Region,
    pub effect: Effect,
    /// In bytes.
    pub size: u32,
    pub register: Option<Operand>,
    pub scale: u64,
    pub uniform: Option<Operand>,
    pub offset: i64,
}

impl Instruction {
    /// The predicate that a lane must have, and with which value, to execute it. `None` if every lane does.
    pub fn guard(self) -> Option<(u32, bool)> {
        (self.field(12, 4) != ALWAYS).then(|| (self.field(12, 3) as u32, self.field(15, 1) == 0))
    }

    /// Whether it may change memory in a way that [`Self::access`] does not describe, or let such a change complete.
    pub(crate) fn may_write_unseen(self) -> bool {
        const LOAD_CONSTANT: u64 = 0x182;
        const WAIT_FOR_COPIES: u64 = 0x11a;
        let is_memory = matches!(self.field(0, 9), WAIT_FOR_COPIES | 0x180..) && self.field(0, 9) != LOAD_CONSTANT;
        is_memory && !self.is_uniform() && (self.access().is_none() || self.field(0, 9) == ASYNC_COPY)
    }

    /// `None` if it touches no memory, or does so in a way that is not decoded.
    pub fn access(self) -> Option<Access> {
        use {Effect::*, Region::*};
        let operation = self.field(0, 9);
        let (region, effect) = match operation {
            0x180 => (Generic, Load),
            0x181 => (Global, Load),
            0x183 => (Local, Load),
            0x184 => (Shared, Load),
            0x185 => (Generic, Store),
            0x186 => (Global, Store),
            0x187 => (Local, Store),
            0x188 => (Shared, Store),
            0x18c | 0x18d => (Shared, Atomic),
            // The reductions, which return nothing.
            0x18e | 0x1a6 => (Global, Atomic),
            // These moved their fields in sm_100.
            0x18a | 0x18b | 0x1a2 if self.architecture < 100 => (Generic, Atomic),
            0x1a8 | 0x1a9 | 0x1a3 if self.architecture < 100 => (Global, Atomic),
            ASYNC_COPY if self.architecture >= 80 => (Global, Load),
            _ => return None,
        };
        let size = match (effect, self.field(73, 3)) {
            (Atomic, 7) if matches!(operation, 0x1a2 | 0x1a3 | 0x1a6) => 8,
            (Atomic, 2 | 5 | 6) if !matches!(operation, 0x1a2 | 0x1a3 | 0x1a6) => 8,
            (Atomic, _) => 4,
            (_, code) if operation == ASYNC_COPY && self.architecture >= 100 => 4 << (code / 2),
            (_, code) => [1, 1, 2, 2, 4, 8, 16, 16][code as usize],
        };
        let signed = |first, count| (self.field(first, count) as i64) << (64 - count) >> (64 - count);
        let register = |is_wide| {
            (self.field(24, 8) != ZERO_REGISTER).then(|| Operand { index: self.field(24, 8) as u32, is_wide })
        };
        if operation == ASYNC_COPY {
            let offset = signed(32, 12);
            return Some(Access { region, effect, size, register: register(true), scale: 1, uniform: None, offset });
        }

        let (is_far, has_uniform) =
            (matches!(region, Generic | Global) && self.field(72, 1) == 1, self.field(91, 1) == 1);
        let returns_old_value = effect == Atomic && !matches!(operation, 0x18e | 0x1a6);
        let is_wide = is_far && (!has_uniform || self.field(if returns_old_value { 70 } else { 90 }, 1) == 1);
        // From sm_80 the uniform register mostly holds a descriptor, which is no part of the address.
        let descriptor_bit = match effect {
            Atomic if self.architecture >= 100 => 81,
            Atomic => 71,
            Load | Store => 76,
        };
        let is_descriptor = is_far && self.architecture >= 80 && self.field(descriptor_bit, 1) == 1;
        let width = if self.architecture >= 100 { 8 } else { 6 };
        let index = self.field(if effect == Load { 32 } else { 64 }, width);
        let uniform = (has_uniform && !is_descriptor && index != (1 << width) - 1)
            .then_some(Operand { index: index as u32, is_wide: is_far });
        let scale =
            if region == Shared && self.architecture < 90 { [1, 4, 8, 16][self.field(78, 2) as usize] } else { 1 };
        let has_long_offset = region == Generic && effect != Atomic && !has_uniform;
        let offset = if has_long_offset { signed(32, 32) } else { signed(40, 24) };
        Some(Access { region, effect, size, register: register(is_wide), scale, uniform, offset })
    }
}
