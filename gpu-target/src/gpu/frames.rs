//! A lane's registers and call stack.

use std::rc::Rc;

use super::{Gpu, Handle, Viewpoint};
use crate::device::{Bank, Slot, Space, Warp};
use crate::image::Code;
use crate::window::{self, MAX_DEPTH};
use crate::{Error, Result};
use cuda_code::cubin::{CallFrameRow, Rule};
use cuda_code::sass::INSTRUCTION_SIZE;

/// Functions return their results from this register up.
const FIRST_RESULT_REGISTER: usize = 4;
const ZERO_REGISTER: u32 = 255;

/// What a warp shows in the host's registers.
#[derive(Debug, Clone, Copy)]
#[allow(missing_docs)]
pub struct HostRegisters {
    pub pc: u64,
    pub stack_pointer: u64,
    pub frame_pointer: u64,
}

#[derive(Debug, Default)]
pub(super) struct Stack {
    /// Real addresses: the PC, then each return address. Conditions can do without, and they test many lanes.
    pcs: Option<Rc<[u64]>>,
    /// The rules and the canonical frame address of the innermost frames, as far as they have been needed.
    unwound: Vec<(CallFrameRow, u64)>,
}

/// Where a frame's value of a register is now.
#[derive(Debug, Clone, Copy)]
pub(super) enum Place {
    Register(Bank, u32),
    Local(u64),
    Computed(u32),
}

/// A lane, and how many calls out from its innermost frame.
#[derive(Debug, Clone, Copy)]
pub(super) struct Frame {
    pub slot: Slot,
    pub lane: u32,
    /// The lane's real PC.
    pub pc: u64,
    pub level: usize,
}

impl Frame {
    pub fn innermost(warp: &Warp, lane: u32) -> Self {
        Self { slot: warp.slot, lane, pc: warp.pc(lane), level: 0 }
    }
}

fn lost() -> Error {
    Error::unavailable("a register that an inner frame has overwritten")
}

impl Gpu {
    /// The registers by which the client finds a lane's frames and variables.
    pub fn host_registers(&mut self, view: Viewpoint) -> Result<HostRegisters> {
        let (pc, depth) = match self.ghost {
            Some((ghost, pc)) if ghost == view.warp => (pc, 0),
            _ => {
                let warp = self.lane(view)?;
                (self.shown_pc(&warp, view.lane), self.depth(view, Frame::innermost(&warp, view.lane))?)
            }
        };
        let (stack_pointer, frame_pointer) =
            (window::stack_pointer(view.warp, depth), window::frame_pointer(view, depth));
        Ok(HostRegisters { pc, stack_pointer, frame_pointer })
    }

    /// The 64 bits in which a function that has just returned left a scalar result.
    pub fn result_register(&mut self, view: Viewpoint) -> Result<u64> {
        match self.registers(view, Bank::General)?.get(FIRST_RESULT_REGISTER..) {
            Some(&[low, high, ..]) => Ok(u64::from(high) << 32 | u64::from(low)),
            _ => Err(Error::unavailable("the result")),
        }
    }

    /// One register file of a lane.
    pub fn registers(&mut self, view: Viewpoint, bank: Bank) -> Result<Rc<[u32]>> {
        let slot = self.lane(view)?.slot;
        self.bank(slot, view.lane, bank)
    }

    /// Writes one register of a lane.
    pub fn set_register(&mut self, view: Viewpoint, bank: Bank, index: u32, value: u32) -> Result<()> {
        let frame = Frame::innermost(&self.lane(view)?, view.lane);
        self.store(frame, Place::Register(bank, index), value)
    }

    fn bank(&mut self, slot: Slot, lane: u32, bank: Bank) -> Result<Rc<[u32]>> {
        let key = (slot, lane, bank);
        if !self.snapshot.registers.contains_key(&key) {
            self.snapshot.registers.insert(key, self.device.registers(slot, lane, bank)?.into());
        }
        Ok(self.snapshot.registers[&key].clone())
    }

    /// The real PC and return addresses of a lane that has not exited.
    pub(super) fn call_stack(&mut self, frame: Frame) -> Result<Rc<[u64]>> {
        if let Some(pcs) = &self.stack(frame).pcs {
            return Ok(pcs.clone());
        }
        let callers = self.device.return_addresses(frame.slot, frame.lane)?.into_iter().take(MAX_DEPTH);
        Ok(self.stack(frame).pcs.insert([frame.pc].into_iter().chain(callers).collect()).clone())
    }

    /// The depth that the innermost frame has in window addresses. A condition looks at no other, so any will do.
    pub(super) fn depth(&mut self, view: Viewpoint, frame: Frame) -> Result<usize> {
        if view.warp == Handle::PROBE { Ok(0) } else { Ok(self.call_stack(frame)?.len() - 1) }
    }

    fn stack(&mut self, frame: Frame) -> &mut Stack {
        self.snapshot.stacks.entry((frame.slot, frame.lane)).or_default()
    }

    /// The instruction that a frame is at. In an outer frame that is the call.
    pub(super) fn frame_code(&mut self, frame: Frame) -> Result<Code> {
        let pc = match frame.level {
            0 => frame.pc,
            level => self.call_stack(frame)?.get(level).ok_or_else(lost)?.saturating_sub(INSTRUCTION_SIZE),
        };
        self.code_at(frame.slot.device, pc).ok_or_else(|| Error::unavailable("code outside every module"))
    }

    /// The canonical frame address, as an offset in local memory.
    pub(super) fn frame_address(&mut self, frame: Frame) -> Result<u64> {
        for level in self.stack(frame).unwound.len()..=frame.level {
            let inner = Frame { level, ..frame };
            let code = self.frame_code(inner)?;
            let row = code.image.cubin.call_frames.row_at(code.offset).ok_or_else(lost)?;
            let (base, offset) = row.cfa.ok_or_else(lost)?;
            let place = self.locate(inner, Bank::General, base)?;
            let address = u64::from(self.load(inner, place)?).wrapping_add_signed(offset);
            self.stack(frame).unwound.push((row, address));
        }
        Ok(self.stack(frame).unwound[frame.level].1)
    }

    /// Follows a frame's register through the frames that it called.
    pub(super) fn locate(&mut self, frame: Frame, mut bank: Bank, mut index: u32) -> Result<Place> {
        if (bank, index) == (Bank::General, ZERO_REGISTER) {
            return Ok(Place::Computed(0));
        }
        if let Some(level) = frame.level.checked_sub(1) {
            self.frame_address(Frame { level, ..frame })?;
        }
        for (row, address) in self.stack(frame).unwound[..frame.level].iter().rev() {
            // A callee's frame address is its caller's stack pointer.
            if bank == Bank::General && row.cfa.is_some_and(|(base, _)| base == index) {
                return Ok(Place::Computed(*address as u32));
            }
            (bank, index) = match row.rule(bank, index) {
                Rule::Lost => return Err(lost()),
                Rule::Saved(offset) => return Ok(Place::Local(address.wrapping_add_signed(offset))),
                Rule::InRegister(bank, index) => (bank, index),
            };
        }
        Ok(Place::Register(bank, index))
    }

    pub(super) fn load(&mut self, frame: Frame, place: Place) -> Result<u32> {
        match place {
            Place::Computed(value) => Some(value),
            Place::Register(bank, index) => self.bank(frame.slot, frame.lane, bank)?.get(index as usize).copied(),
            Place::Local(address) => {
                let bytes = self.device.read(Space::Local(frame.slot, frame.lane), address, 4)?;
                bytes.first_chunk().copied().map(u32::from_le_bytes)
            }
        }
        .ok_or_else(|| Error::unavailable("that register"))
    }

    pub(super) fn store(&mut self, frame: Frame, place: Place, value: u32) -> Result<()> {
        self.snapshot.forget_lanes();
        match place {
            Place::Computed(_) => Err(Error::unavailable("a place to store that value")),
            Place::Register(bank, index) => self.device.write_register(frame.slot, frame.lane, bank, index, value),
            Place::Local(address) => {
                self.device.write(Space::Local(frame.slot, frame.lane), address, &value.to_le_bytes())
            }
        }
    }
}
