//! The instructions that work out the address of an access.

use super::routine::{ADDRESS, RETURN};
use super::site::Site;
use crate::ids::Bank;
use crate::sass::encode_data::RZ;
use crate::sass::logic::Side;
use crate::sass::{Access, Region, Registers};

/// Addresses in shared and local memory have only these bits. The others name a block, or are left over.
pub(super) const NEAR_BITS: u32 = 0xff_ffff;

/// The registers that an access's address is made of.
pub(super) fn address_registers(access: Access) -> Registers {
    access.register.map_or(Registers::NONE, |own| Registers::span(Bank::General, own.index, 1 + u32::from(own.is_wide)))
}

pub(super) fn is_far(access: Access) -> bool {
    matches!(access.region, Region::Global | Region::Generic)
}

fn own_words(access: Access) -> [u32; 2] {
    access.register.map_or([RZ; 2], |own| [own.index, if own.is_wide { own.index + 1 } else { RZ }])
}

/// The lower and upper words of the parts of an address in global memory that are the same in every lane.
fn common_terms(access: Access) -> impl Iterator<Item = [Side; 2]> {
    let uniform = access.uniform.map(|own| [own.index, own.index + 1].map(Side::uniform));
    let offset =
        (access.offset != 0).then(|| [access.offset, access.offset >> 32].map(|word| Side::Immediate(word as u32)));
    uniform.into_iter().chain(offset)
}

/// The lower and upper words of all the parts whose sum is an address in global memory.
pub(super) fn address_terms(access: Access) -> impl Iterator<Item = [Side; 2]> {
    std::iter::once(own_words(access).map(Side::register)).chain(common_terms(access))
}

impl Site {
    /// Returns the two registers that hold an address in global memory, without its offset. Only where it has a uniform
    /// part is it computed, with two of the site's registers and its first predicate.
    pub fn far_base(&mut self, access: Access) -> [u32; 2] {
        let ([low, high], Some(uniform)) = (own_words(access), access.uniform) else { return own_words(access) };
        let (sum, [carry, _]) = ([self.registers[0], self.registers[1]], self.predicates);
        self.push(self.encoder.add(sum[0], low, Side::uniform(uniform.index)).with_carry_out(carry));
        self.push(self.encoder.add(sum[1], high, Side::uniform(uniform.index + 1)).with_carry_in(carry));
        sum
    }

    /// Gives a routine the address of an access. It changes no predicate.
    pub fn address(&mut self, access: Access) {
        if !is_far(access) {
            return self.near_address(access, 0, ADDRESS);
        }
        (ADDRESS..)
            .zip(own_words(access))
            .for_each(|(to, from)| self.push(self.encoder.copy(to, Side::register(from))));
        for [low, high] in common_terms(access) {
            self.push(self.encoder.copy(RETURN, low));
            self.push(self.encoder.multiply_add_wide(ADDRESS, RETURN, Side::Immediate(1), ADDRESS));
            if !matches!(high, Side::Immediate(0)) {
                self.push(self.encoder.add(ADDRESS + 1, ADDRESS + 1, high));
            }
        }
    }

    /// Gives a routine an address in shared memory, and a value in `result`. Either may be made of the other's register.
    pub fn address_and_value(&mut self, access: Access, value: Side, result: u32) {
        let spare = if value.plain_register() == Some(RETURN) { RETURN + 1 } else { RETURN };
        self.near_address(access, 0, spare);
        self.push(self.encoder.copy(result, value));
        self.push(self.encoder.copy(ADDRESS, Side::register(spare)));
    }

    /// Puts an address in shared or local memory in `result`, shifted up by `shift` bits.
    pub fn near_address(&mut self, access: Access, shift: u32, result: u32) {
        let (mut register, mut scale) = (access.register.map_or(RZ, |own| own.index), access.scale.ilog2());
        if let Some(uniform) = access.uniform {
            self.push(self.encoder.shift_add(result, register, scale, Side::uniform(uniform.index)));
            (register, scale) = (result, 0);
        }
        let offset = Side::Immediate((access.offset as u32) << shift);
        self.push(self.encoder.shift_add(result, register, scale + shift, offset));
    }
}
