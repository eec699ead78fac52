//! The memory operands of loads, stores and atomics. Bulk copies, textures and surfaces are not decoded.

use super::instruction::Instruction;
use super::opcode::Opcode;

const ZERO_REGISTER: u64 = 255;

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

/// An instruction's use of memory. A lane's address is `register * scale + uniform + offset`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Access {
    pub region: Region,
    pub effect: Effect,
    /// The number of bytes that each lane uses.
    pub size: u32,
    pub register: Option<Operand>,
    pub scale: u64,
    pub uniform: Option<Operand>,
    pub offset: i64,
}

impl Instruction {
    /// Returns `None` if the instruction uses no memory, or does so in a way that is not decoded.
    pub fn access(self) -> Option<Access> {
        use {Effect::*, Region::*};
        let opcode = self.opcode();
        let (region, effect) = match opcode {
            Opcode::LD => (Generic, Load),
            Opcode::LDG => (Global, Load),
            Opcode::LDL => (Local, Load),
            Opcode::LDS => (Shared, Load),
            Opcode::ST => (Generic, Store),
            Opcode::STG => (Global, Store),
            Opcode::STL => (Local, Store),
            Opcode::STS => (Shared, Store),
            Opcode::ATOMS | Opcode::ATOMS_CAS => (Shared, Atomic),
            Opcode::RED | Opcode::REDG | Opcode::REDG_FLOAT => (Global, Atomic),
            // These moved their fields in sm_100.
            Opcode::ATOM | Opcode::ATOM_CAS | Opcode::ATOM_FLOAT if self.architecture < 100 => (Generic, Atomic),
            Opcode::ATOMG | Opcode::ATOMG_CAS | Opcode::ATOMG_FLOAT if self.architecture < 100 => (Global, Atomic),
            Opcode::LDGSTS => (Global, Load),
            _ => return None,
        };
        let is_float = matches!(opcode, Opcode::ATOM_FLOAT | Opcode::ATOMG_FLOAT | Opcode::REDG_FLOAT);
        let size = match (effect, self.field(73, 3)) {
            (Atomic, 7) if is_float => 8,
            (Atomic, 2 | 5 | 6) if !is_float => 8,
            (Atomic, _) => 4,
            (_, code) if opcode == Opcode::LDGSTS && self.architecture >= 100 => 4 << (code / 2),
            (_, code) => [1, 1, 2, 2, 4, 8, 16, 16][code as usize],
        };
        let signed = |first, count| (self.field(first, count) as i64) << (64 - count) >> (64 - count);
        let register = |is_wide| {
            (self.field(24, 8) != ZERO_REGISTER).then(|| Operand { index: self.field(24, 8) as u32, is_wide })
        };
        if opcode == Opcode::LDGSTS {
            let offset = signed(32, 12);
            return Some(Access { region, effect, size, register: register(true), scale: 1, uniform: None, offset });
        }

        let (is_far, has_uniform) =
            (matches!(region, Generic | Global) && self.field(72, 1) == 1, self.field(91, 1) == 1);
        let returns_old_value = effect == Atomic && !matches!(opcode, Opcode::RED | Opcode::REDG | Opcode::REDG_FLOAT);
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
