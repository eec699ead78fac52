//! The stream in which the driver describes a whole device at once: depth first, with implicit indices.

use cuda_code::ids::{Dim3, WARP_SIZE, lanes_in};

use crate::device::record::Record;
use crate::device::types::{Exception, Slot, Warp, WarpId};
use crate::error::{Error, Result};

#[derive(Clone, Copy)]
enum Level {
    Device,
    Sm,
    Warp,
    Lane,
}

const SM_UPDATE_MASK: usize = 0;
const SM_ACTIVE_MASK: usize = 1;
const SM_EXCEPTION_MASK: usize = 2;
const WARP_UPDATE_MASK: usize = 0;
const LANE_UPDATE_MASK: usize = 0;
const LANES_HAVE_ATTRIBUTES: usize = 1;
const EXCEPTION: usize = 2;
const ERROR_PC: usize = 3;

#[derive(Default)]
pub(super) struct DeviceInfo {
    /// The warps, each with the index of its first thread. Their ranks are left for the caller, who knows the block's
    /// size.
    pub warps: Vec<(Warp, Dim3)>,
    pub faulted_sms: Vec<u32>,
}

struct Stream<'a> {
    sizes: Record<'a>,
    rest: &'a [u8],
}

type Attributes<'a> = [Option<Record<'a>>; 32];

impl<'a> Stream<'a> {
    /// Sizes come from the driver, since records grow. Entry 0 of a level is its record; the attributes follow.
    fn take(&mut self, level: Level, entry: usize) -> Result<Record<'a>> {
        self.take_bytes(self.sizes.u32(4 + 4 * (33 * level as usize + entry)) as usize)
    }

    fn take_bytes(&mut self, size: usize) -> Result<Record<'a>> {
        let taken = self.rest.split_off(..size).ok_or_else(|| Error::unavailable("the device's state"))?;
        Ok(Record(taken))
    }

    fn attributes(&mut self, level: Level, flags: u32) -> Result<Attributes<'a>> {
        let mut attributes = [None; 32];
        for bit in lanes_in(flags) {
            attributes[bit as usize] = Some(self.take(level, 1 + bit as usize)?);
        }
        Ok(attributes)
    }

    fn warp(&mut self, slot: Slot, trapped: bool) -> Result<(Warp, Dim3)> {
        let record = self.take(Level::Warp, 0)?;
        let attributes = self.attributes(Level::Warp, record.u32(40))?;
        let (valid, active) = (record.u32(32), record.u32(36));
        let mut pcs = vec![0; WARP_SIZE as usize];
        for lane in lanes_in(valid & attributes[LANE_UPDATE_MASK].map_or(!0, |mask| mask.u32(0))) {
            pcs[lane as usize] = self.take(Level::Lane, 0)?.u64(0);
            if attributes[LANES_HAVE_ATTRIBUTES].is_some() {
                // Skipped, not gathered: a full GPU has 270,000 lanes.
                for bit in lanes_in(self.take_bytes(4)?.u32(0)) {
                    self.take(Level::Lane, 1 + bit as usize)?;
                }
            }
        }
        let code = attributes[EXCEPTION].map(|code| code.u32(0)).filter(|&code| code != 0);
        let exception = code.map(|code| Exception { code, pc: attributes[ERROR_PC].map(|pc| pc.u64(0)) });
        let id = WarpId { device: slot.device, grid: record.u64(0), block: record.dim3(8), rank: 0 };
        Ok((Warp { id, slot, valid, active, trapped, pcs, exception }.compact(), record.dim3(20)))
    }
}

fn set_bits(mask: Record<'_>) -> impl Iterator<Item = u32> {
    (0..mask.0.len() as u32 * 8).filter(move |&bit| has_bit(mask, bit))
}

fn has_bit(mask: Record, bit: u32) -> bool {
    mask.0.get(bit as usize / 8).is_some_and(|byte| byte >> (bit % 8) & 1 == 1)
}

pub(super) fn parse(device: u32, sizes: &[u8], stream: &[u8]) -> Result<DeviceInfo> {
    let mut stream = Stream { sizes: Record(sizes), rest: stream };
    let flags = stream.take(Level::Device, 0)?.u32(4);
    let masks = stream.attributes(Level::Device, flags)?;
    let faulted_sms = masks[SM_EXCEPTION_MASK].into_iter().flat_map(set_bits).collect();
    let mut info = DeviceInfo { warps: Vec::new(), faulted_sms };
    let active = masks[SM_ACTIVE_MASK].into_iter().flat_map(set_bits);
    for sm in active.filter(|&sm| masks[SM_UPDATE_MASK].is_none_or(|mask| has_bit(mask, sm))) {
        let record = stream.take(Level::Sm, 0)?;
        let updated = stream.attributes(Level::Sm, record.u32(16))?[WARP_UPDATE_MASK].map_or(!0, |mask| mask.u64(0));
        for warp in (0..64).filter(|warp| (record.u64(0) & updated) >> warp & 1 == 1) {
            info.warps.push(stream.warp(Slot { device, sm, warp }, record.u64(8) >> warp & 1 == 1)?);
        }
    }
    Ok(info)
}
