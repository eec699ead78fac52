//! The memory operands of loads, stores and atomics. Textures and surfaces are not decoded.

use std::ops::Range;

use super::instruction::{ALWAYS, Instruction};
use super::opcode::Opcode;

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
    ///
    /// For a lane's copy to shared memory this is the source. A whole warp's copy is in [`Self::bulk_copy`].
    pub fn access(self) -> Option<Access> {
        use {Effect::*, Region::*};
        let (region, effect) = match self.opcode() {
            Opcode::LD => (Generic, Load),
            Opcode::LDG | Opcode::LDG_256 | Opcode::LDGSTS => (Global, Load),
            Opcode::LDL => (Local, Load),
            Opcode::LDS | Opcode::LDSM => (Shared, Load),
            Opcode::ST => (Generic, Store),
            Opcode::STG | Opcode::STG_256 => (Global, Store),
            Opcode::STL => (Local, Store),
            Opcode::STS | Opcode::STSM => (Shared, Store),
            Opcode::ATOMS | Opcode::ATOMS_CAS => (Shared, Atomic),
            Opcode::ATOM | Opcode::ATOM_CAS | Opcode::ATOM_FLOAT => (Generic, Atomic),
            Opcode::ATOMG | Opcode::ATOMG_CAS | Opcode::ATOMG_FLOAT => (Global, Atomic),
            Opcode::RED | Opcode::REDG | Opcode::REDG_FLOAT => (Global, Atomic),
            _ => return None,
        };
        let fields = self.address_fields(region, effect);
        let is_far = matches!(region, Generic | Global) && fields.far.is_none_or(|bit| self.flag(bit));
        // From sm_80 the uniform register mostly holds a descriptor, which is no part of the address.
        let is_descriptor = is_far && self.architecture >= 80 && self.flag(fields.descriptor);
        let is_wide = is_far && (fields.uniform.is_none() || self.flag(fields.wide));
        let uniform = fields.uniform.filter(|_| !is_descriptor).and_then(|first| self.uniform_at(first));
        let is_scaled = region == Shared && self.architecture < 90 && self.opcode() != Opcode::LDSM;
        Some(Access {
            region,
            effect,
            size: self.access_size(region, effect),
            register: self.register_at(24).map(|index| Operand { index, is_wide }),
            scale: if is_scaled { [1, 4, 8, 16][self.field(78, 2) as usize] } else { 1 },
            uniform: uniform.map(|index| Operand { index, is_wide: is_far }),
            offset: fields.offset,
        })
    }

    /// Whether it is a load or a store that only moves bytes between registers and memory, and is not meant for the host.
    pub(crate) fn is_plain_transfer(self) -> bool {
        const FIRST_SYSTEM_ORDER: u64 = 8;
        let is_for_device = self.field(77, 4) < FIRST_SYSTEM_ORDER;
        match self.opcode() {
            // It can also set a predicate, which says whether the memory is there.
            Opcode::LDG if self.field(81, 3) != ALWAYS => false,
            Opcode::LD | Opcode::LDG => is_for_device && self.read_condition().is_none(),
            Opcode::ST | Opcode::STG => is_for_device,
            other => matches!(other, Opcode::LDL | Opcode::LDS | Opcode::STL | Opcode::STS),
        }
    }

    /// The lanes whose addresses [`Self::access`] uses. A load or store of matrices takes a row from each of only some.
    pub fn addressing_lanes(self) -> u32 {
        match (self.opcode(), self.field(72, 2)) {
            (Opcode::LDSM | Opcode::STSM, 0) => 0xff,
            (Opcode::LDSM | Opcode::STSM, 1) => 0xffff,
            _ => u32::MAX,
        }
    }

    /// Where a lane's copy from global memory puts its bytes.
    pub fn copy_destination(self) -> Option<Access> {
        let source = self.access().filter(|_| self.opcode() == Opcode::LDGSTS)?;
        let narrow = |index| Operand { index, is_wide: false };
        Some(Access {
            region: Region::Shared,
            effect: Effect::Store,
            register: self.register_at(16).map(narrow),
            uniform: self.uniform_at(64).filter(|_| self.form() == UNIFORM_DESTINATION).map(narrow),
            offset: self.signed_field(44, 20),
            ..source
        })
    }

    /// The predicate, and its value, without which a lane's copy stores zeros and leaves its source unread.
    pub fn copy_condition(self) -> Option<(u32, bool)> {
        self.predicate_at(87).filter(|_| self.opcode() == Opcode::LDGSTS)
    }

    /// The predicate without which a load gives zeros, or a copy stores them, and leaves its source unread.
    pub(crate) fn read_condition(self) -> Option<(u32, bool)> {
        // A load keeps the index inverted, so that a field of zeros always holds.
        let of_load = (self.field(64, 4) != 0).then(|| (7 - self.field(64, 3) as u32, !self.flag(67)));
        of_load.filter(|_| matches!(self.opcode(), Opcode::LD | Opcode::LDG)).or(self.copy_condition())
    }

    /// Whether it is a copy whose source address has, in its low bits, the number of bytes that are zeros and not read.
    pub(crate) fn fills_with_zeros(self) -> bool {
        self.opcode() == Opcode::LDGSTS && self.flag(82)
    }

    /// The registers that a store or an atomic takes its value from.
    pub(crate) fn stored_registers(self) -> Option<Range<u32>> {
        let access = self.access().filter(|access| access.effect != Effect::Load)?;
        let first = self.register_at(if self.opcode() == Opcode::ST && !self.flag(91) { 64 } else { 32 })?;
        let count = if self.opcode() == Opcode::STSM { 1 << self.field(72, 2) } else { access.size.div_ceil(4).min(4) };
        Some(first..(first + count).min(255))
    }

    fn access_size(self, region: Region, effect: Effect) -> u32 {
        let code = self.field(73, 3) as usize;
        match self.opcode() {
            Opcode::LDSM | Opcode::STSM => 16,
            Opcode::LDG_256 | Opcode::STG_256 => 32,
            Opcode::LDGSTS if self.architecture >= 100 => 4 << (code / 2),
            // Each type of float comes in three widths, and a double is last.
            Opcode::ATOM_FLOAT | Opcode::ATOMG_FLOAT | Opcode::REDG_FLOAT => match self.field(73, 4) {
                15 => 8,
                code => 4 << (code % 3),
            },
            _ if effect != Effect::Atomic => [1, 1, 2, 2, 4, 8, 16, 16][code],
            // Before sm_90 the floats of global memory are among the integers.
            _ if self.architecture < 90 && region != Region::Shared => [4, 4, 8, 4, 4, 8, 8, 4][code],
            _ => [4, 4, 8, 8, 16, 16, 16, 16][code],
        }
    }

    fn address_fields(self, region: Region, effect: Effect) -> AddressFields {
        let (has_uniform, is_new) = (self.flag(91), self.architecture >= 100);
        let uniform = has_uniform.then_some(if effect == Effect::Load { 32 } else { 64 });
        let usual =
            AddressFields { offset: self.signed_field(40, 24), uniform, far: Some(72), wide: 90, descriptor: 76 };
        match self.opcode() {
            Opcode::LD | Opcode::ST if !has_uniform => AddressFields { offset: self.signed_field(32, 32), ..usual },
            Opcode::LDG_256 => AddressFields { offset: self.signed_field(40, 17) * 32, far: None, wide: 75, ..usual },
            Opcode::STG_256 => AddressFields { offset: self.signed_field(40, 19) * 32, far: None, wide: 75, ..usual },
            Opcode::LDGSTS => AddressFields {
                offset: self.signed_field(32, 12),
                uniform: (has_uniform && self.form() != UNIFORM_DESTINATION).then_some(64),
                far: None,
                wide: if is_new { 83 } else { 70 },
                ..usual
            },
            Opcode::RED | Opcode::REDG | Opcode::REDG_FLOAT => {
                AddressFields { descriptor: if is_new { 81 } else { 71 }, ..usual }
            }
            _ if effect != Effect::Atomic || region == Region::Shared || !has_uniform => usual,
            _ if !is_new => AddressFields { wide: 70, descriptor: 71, ..usual },
            // The longer index of the uniform register took the place of two flags.
            Opcode::ATOM_FLOAT | Opcode::ATOMG_FLOAT => {
                AddressFields { offset: self.signed_field(40, 23), wide: 63, descriptor: 90, ..usual }
            }
            _ => AddressFields { offset: self.signed_field(40, 23), wide: 63, ..usual },
        }
    }
}

/// The form of `LDGSTS` whose uniform register is added to the destination.
const UNIFORM_DESTINATION: u8 = 6;

/// An address's offset, and the bits at which an instruction keeps its other parts.
struct AddressFields {
    offset: i64,
    uniform: Option<u32>,
    /// Set if the address has 64 bits. Some instructions have no other kind.
    far: Option<u32>,
    /// Set if the lane's register is a pair, where there is a uniform register too.
    wide: u32,
    descriptor: u32,
}
