//! Which address each lane of a warp uses at an instruction, and which of those are bad.

use super::Gpu;
use super::frames::{Frame, Place};
use super::memory::APERTURE_SIZE;
use crate::Result;
use crate::device::{Bank, Space, Warp};
use crate::geometry::lanes_in;
use crate::modules::Code;
use crate::sass::{Access, Flow, INSTRUCTION_SIZE, Instruction, Operand, Region};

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

/// Whether a warp at `now` still has the address that it used at `then`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Survival {
    Intact,
    /// With the register's name.
    Overwritten(String),
    /// It has branched or returned since.
    Unknown,
}

pub(super) fn survival(access: &Access, then: &Code, now: &Code) -> Survival {
    if then.number != now.number
        || then.offset > now.offset
        || then.image.cubin.function_index(then.offset) != now.image.cubin.function_index(now.offset)
    {
        return Survival::Unknown;
    }
    let words = |bank, operand: Option<Operand>| {
        operand.into_iter().flat_map(move |it| (0..=u32::from(it.is_wide)).map(move |word| (bank, it.index + word)))
    };
    let used: Vec<(Bank, u32)> =
        words(Bank::General, access.register).chain(words(Bank::Uniform, access.uniform)).collect();
    for (offset, instruction) in then.image.cubin.instructions(then.offset..now.offset) {
        if let Some(&(bank, index)) = used.iter().find(|&&(bank, index)| instruction.may_write(bank, index)) {
            return Survival::Overwritten(bank.name_of(index));
        }
        let stays_on_the_way = match instruction.flow() {
            Flow::Branch(distance) => {
                distance >= 0 && (offset + INSTRUCTION_SIZE).saturating_add_signed(distance) <= now.offset
            }
            Flow::Elsewhere => instruction.is_exit(),
            _ => true,
        };
        if !stays_on_the_way {
            return Survival::Unknown;
        }
    }
    Survival::Intact
}

impl Gpu {
    /// What `lanes` touch if they execute the instruction with the registers that they have now.
    pub(super) fn touches(&mut self, warp: &Warp, lanes: u32, instruction: Instruction) -> Result<Vec<Touch>> {
        let Some(access) = instruction.access() else { return Ok(Vec::new()) };
        let (apertures, mut touches) = (self.grid(warp.id)?.apertures, Vec::new());
        for lane in lanes_in(lanes & warp.valid) {
            let frame = Frame::innermost(warp, lane);
            let mut word = |bank, index| self.load(frame, Place::Register(bank, index)).map(u64::from);
            let is_skipped = match instruction.guard() {
                Some((index, wanted)) if index < Bank::Predicate.size() => {
                    (word(Bank::Predicate, index)? != 0) != wanted
                }
                Some((_, wanted)) => !wanted,
                None => false,
            };
            if is_skipped {
                continue;
            }
            let mut value = |bank, operand: Option<Operand>| match operand {
                Some(Operand { index, is_wide: true }) => Ok(word(bank, index + 1)? << 32 | word(bank, index)?),
                Some(Operand { index, .. }) => word(bank, index),
                None => Ok(0),
            };
            let scaled = value(Bank::General, access.register)?.wrapping_mul(access.scale);
            let address = scaled.wrapping_add(value(Bank::Uniform, access.uniform)?).wrapping_add_signed(access.offset);
            let within = |base| address.checked_sub(base).filter(|&offset| offset < APERTURE_SIZE);
            let (region, address) =
                match (access.region, apertures.map(|bases| (within(bases.shared), within(bases.local)))) {
                    (Region::Generic, Some((Some(offset), _))) => (Region::Shared, offset),
                    (Region::Generic, Some((_, Some(offset)))) => (Region::Local, offset),
                    (Region::Generic, Some(_)) => (Region::Global, address),
                    // The bits above these say which block of the cluster is meant.
                    (Region::Shared | Region::Local, _) => (access.region, address % APERTURE_SIZE),
                    (region, _) => (region, address),
                };
            touches.push(Touch { lane, region, address });
        }
        Ok(touches)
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
