//! Which address each lane of a warp uses at an instruction, and which of those are bad.

use super::Gpu;
use super::frames::{Frame, Place};
use super::memory::APERTURE_SIZE;
use crate::Result;
use crate::device::{Apertures, Bank, Space, Warp};
use cuda_code::ids::lanes_in;
use cuda_code::sass::{Instruction, Operand, Region};

/// One lane's use of memory. The region is never [`Region::Generic`] where the apertures are known.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Touch {
    pub lane: u32,
    pub region: Region,
    pub address: u64,
}

impl Touch {
    pub(super) fn space(&self, warp: &Warp) -> Space {
        match self.region {
            Region::Global => Space::Global,
            Region::Generic => Space::Generic(warp.slot, self.lane),
            Region::Shared => Space::Shared(warp.slot),
            Region::Local => Space::Local(warp.slot, self.lane),
        }
    }
}

/// What one lane touches, given its registers. `None` if the instruction is not for that lane, or touches nothing.
pub(super) fn touch<E>(
    instruction: Instruction,
    lane: u32,
    apertures: Option<Apertures>,
    mut register: impl FnMut(Bank, u32) -> Result<u32, E>,
) -> Result<Option<Touch>, E> {
    let is_skipped = match instruction.guard() {
        Some((index, wanted)) if index < Bank::Predicate.size() => (register(Bank::Predicate, index)? != 0) != wanted,
        Some((_, wanted)) => !wanted,
        None => false,
    };
    let Some(access) = instruction.access().filter(|_| !is_skipped) else { return Ok(None) };
    let mut value = |bank, operand: Option<Operand>| match operand {
        Some(Operand { index, is_wide: true }) => {
            Ok(u64::from(register(bank, index + 1)?) << 32 | u64::from(register(bank, index)?))
        }
        Some(Operand { index, .. }) => register(bank, index).map(u64::from),
        None => Ok(0),
    };
    let scaled = value(Bank::General, access.register)?.wrapping_mul(access.scale);
    let address = scaled.wrapping_add(value(Bank::Uniform, access.uniform)?).wrapping_add_signed(access.offset);
    let within = |base| address.checked_sub(base).filter(|&offset| offset < APERTURE_SIZE);
    let (region, address) = match (access.region, apertures.map(|bases| (within(bases.shared), within(bases.local)))) {
        (Region::Generic, Some((Some(offset), _))) => (Region::Shared, offset),
        (Region::Generic, Some((_, Some(offset)))) => (Region::Local, offset),
        (Region::Generic, Some(_)) => (Region::Global, address),
        // The bits above these say which block of the cluster is meant.
        (Region::Shared | Region::Local, _) => (access.region, address % APERTURE_SIZE),
        (region, _) => (region, address),
    };
    Ok(Some(Touch { lane, region, address }))
}

impl Gpu {
    /// What the active lanes touch if they execute the instruction with the registers that they have now.
    pub(super) fn touches(&mut self, warp: &Warp, instruction: Instruction) -> Result<Vec<Touch>> {
        let apertures = self.grid(warp.id)?.apertures;
        let of_lane = |lane| {
            let frame = Frame::innermost(warp, lane);
            touch(instruction, lane, apertures, |bank, index| self.load(frame, Place::Register(bank, index)))
                .transpose()
        };
        lanes_in(warp.active & warp.valid).filter_map(of_lane).collect()
    }

    /// Those that are misaligned, or outside all the memory that this source knows of.
    pub(super) fn bad_touches(&mut self, warp: &Warp, mut touches: Vec<Touch>, size: u32) -> Vec<Touch> {
        // The GPU maps nothing smaller, and most lanes of a warp touch the same one.
        const PAGE: u64 = 4096;
        let mut last_good_page = None;
        touches.retain(|touch| {
            let page = Some((touch.region, touch.address / PAGE));
            let exists = match touch.region {
                Region::Shared => self
                    .device
                    .shared_size(warp.slot)
                    .is_ok_and(|limit| touch.address + u64::from(size) <= limit.into()),
                Region::Global if page == last_good_page => true,
                _ => self.device.read(touch.space(warp), touch.address, 1).is_ok(),
            };
            if exists {
                last_good_page = page;
            }
            !exists || touch.address % u64::from(size) != 0
        });
        touches
    }
}
