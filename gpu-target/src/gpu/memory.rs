//! Reads and writes: the windows, and the device's own addresses.

use super::frames::{Frame, Place};
use super::{Gpu, Handle, Viewpoint};
use crate::device::{Apertures, Bank, Space, Warp};
use crate::shadow::RegisterVariable;
use crate::window::{self, Address, LINE, Memory, frame};
use crate::{Error, Result, WARP_SIZE};
use cuda_code::cubin::Storage;

/// The size of the shared and of the local aperture.
pub(super) const APERTURE_SIZE: u64 = 1 << 24;

/// An address space, as the user names it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum AddressSpace {
    Global,
    Generic,
    Shared,
    Local,
    /// By offset in constant bank 0.
    Parameter,
    Constant(u32),
}

fn nothing_there() -> Error {
    Error::unavailable("that address")
}

/// The part of `bytes` from `offset`, cut to `length`.
fn part(bytes: &[u8], offset: u64, length: usize) -> Result<Vec<u8>> {
    let rest = bytes.get(offset as usize..).filter(|rest| !rest.is_empty()).ok_or_else(nothing_there)?;
    Ok(rest[..length.min(rest.len())].to_vec())
}

impl Gpu {
    /// Reads up to `length` bytes, and at least one. Addresses that differ by thread are taken as `selected` sees them.
    pub fn read(&mut self, address: u64, length: usize, selected: Option<Viewpoint>) -> Result<Vec<u8>> {
        match Address::decode(address) {
            Some(Address::Frame { view, depth, offset }) => self.read_frame(view, depth, offset, length),
            Some(Address::Variable { image, offset }) => {
                let device = selected.and_then(|view| self.warp(view.warp).ok()).map(|warp| warp.id.device);
                let addresses = self.modules.variables(image, device, &mut *self.device)?;
                let wanted = addresses.iter().skip(offset as usize / 8).take(length / 8 + 2);
                part(&wanted.flat_map(|address| address.to_le_bytes()).collect::<Vec<_>>(), offset % 8, length)
            }
            _ => {
                let (space, address) = self.resolve(address, selected)?;
                self.read_what_there_is(space, address, length)
            }
        }
    }

    /// Writes all of `data`.
    pub fn write(&mut self, address: u64, data: &[u8], selected: Option<Viewpoint>) -> Result<()> {
        let data = self.with_real_pointer(data)?;
        if let Some(Address::Frame { view, depth, offset }) = Address::decode(address) {
            return self.write_frame(view, depth, offset, &data);
        }
        let (space, address) = self.resolve(address, selected)?;
        self.snapshot.forget_lanes();
        self.device.write(space, address, &data)
    }

    /// A client that stores `&shared_variable` sends a window's address, which means nothing to the GPU.
    fn with_real_pointer(&mut self, data: &[u8]) -> Result<Vec<u8>> {
        let pointer = data.try_into().ok().and_then(|bytes| Address::decode(u64::from_le_bytes(bytes)));
        let Some(Address::Memory { memory, view, offset }) = pointer else { return Ok(data.into()) };
        let Ok(warp) = self.warp(view.warp) else { return Ok(data.into()) };
        let base = match (memory, self.grid(warp.id)?.apertures) {
            (Memory::Shared, Some(apertures)) => apertures.shared,
            (Memory::Local, Some(apertures)) => apertures.local,
            _ => return Err(Error::unavailable("a GPU pointer to that variable")),
        };
        Ok(base.wrapping_add(offset).to_le_bytes().into())
    }

    /// Shared and local memory have the same generic addresses in every thread. This gives one thread's window.
    fn window_for(&mut self, pointer: u64, view: Viewpoint) -> Result<u64> {
        let id = self.warp(view.warp)?.id;
        let Some(Apertures { shared, local }) = self.grid(id)?.apertures else { return Ok(pointer) };
        let within = |base| pointer.checked_sub(base).filter(|&offset| offset < APERTURE_SIZE);
        Ok(match (within(shared), within(local)) {
            (Some(offset), _) => window::memory(Memory::Shared, view, offset),
            (_, Some(offset)) => window::memory(Memory::Local, view, offset),
            _ => pointer,
        })
    }

    pub(super) fn resolve(&mut self, address: u64, selected: Option<Viewpoint>) -> Result<(Space, u64)> {
        self.halt()?;
        let selected = selected.and_then(|view| Some((view, self.lane(view).ok()?)));
        let address = selected.as_ref().map_or(Ok(address), |(view, _)| self.window_for(address, *view))?;
        Ok(match (Address::decode(address), selected) {
            (Some(Address::Memory { memory: Memory::Local, view, offset }), _) => {
                (Space::Local(self.lane(view)?.slot, view.lane), offset)
            }
            (Some(Address::Memory { memory: Memory::Shared, view, offset }), _) => {
                (Space::Shared(self.warp(view.warp)?.slot), offset)
            }
            (Some(Address::Memory { memory: Memory::Parameter, view, offset }), _) => {
                let warp = self.warp(view.warp)?;
                (Space::Parameter(warp.slot), self.parameter_base(&warp)? + offset)
            }
            // Code is never served: a debugger would decode it as the host's, and act on what it found.
            (Some(_), _) => return Err(nothing_there()),
            (None, Some((view, warp))) => (Space::Generic(warp.slot, view.lane), address),
            (None, None) => (Space::Global, address),
        })
    }

    fn parameter_base(&mut self, warp: &Warp) -> Result<u64> {
        let entry = self.grid(warp.id)?.entry;
        Ok(self.code_at(warp.id.device, entry).ok_or_else(nothing_there)?.image.cubin.parameter_base)
    }

    /// The address at which the client finds what the lane has at `address` in a space.
    pub fn address_in(&mut self, space: AddressSpace, address: u64, view: Viewpoint) -> Result<u64> {
        let warp = self.lane(view)?;
        let within = |memory, offset: Option<u64>| {
            let offset = offset.filter(|&offset| offset < APERTURE_SIZE);
            offset
                .map(|offset| window::memory(memory, view, offset))
                .ok_or_else(|| Error::Request(format!("{address:#x} is outside that space")))
        };
        match space {
            _ if Address::decode(address).is_some() => Ok(address),
            AddressSpace::Global => Ok(address),
            AddressSpace::Generic => self.window_for(address, view),
            AddressSpace::Shared => within(Memory::Shared, Some(address)),
            AddressSpace::Local => within(Memory::Local, Some(address)),
            AddressSpace::Parameter => {
                let base = self.parameter_base(&warp)?;
                within(Memory::Parameter, address.checked_sub(base))
                    .map_err(|error| Error::Request(format!("{error}: parameters start at {base:#x}")))
            }
            AddressSpace::Constant(bank) => {
                let range = self.device.constant_bank(warp.id.device, warp.id.grid, bank)?;
                let size = range.end - range.start;
                let refusal = || Error::Request(format!("constant bank {bank} has only {size:#x} bytes"));
                (address < size).then(|| range.start + address).ok_or_else(refusal)
            }
        }
    }

    /// Clients read ahead, past the end of what exists, and the device refuses such a read whole.
    pub(super) fn read_what_there_is(&mut self, space: Space, address: u64, length: usize) -> Result<Vec<u8>> {
        if let Ok(data) = self.device.read(space, address, length) {
            return Ok(data);
        }
        let (mut data, mut too_long) = (self.device.read(space, address, 1)?, length);
        while data.len() + 1 < too_long {
            let attempt = data.len().midpoint(too_long);
            match self.device.read(space, address, attempt) {
                Ok(longer) => data = longer,
                Err(_) => too_long = attempt,
            }
        }
        Ok(data)
    }

    pub(super) fn frame_at(&mut self, view: Viewpoint, depth: usize) -> Result<(Warp, Frame)> {
        let warp = self.lane(view)?;
        let innermost = Frame::innermost(&warp, view.lane);
        let level = self.depth(view, innermost)?.checked_sub(depth).ok_or_else(nothing_there)?;
        Ok((warp, Frame { level, ..innermost }))
    }

    fn read_frame(&mut self, view: Viewpoint, depth: usize, offset: u64, length: usize) -> Result<Vec<u8>> {
        let (warp, frame) = self.frame_at(view, depth)?;
        let line = match offset / LINE * LINE {
            frame::RETURN_ADDRESS => self.frame_header(view, &warp, frame)?,
            frame::CFA => {
                window::memory(Memory::Local, view, self.frame_address(frame)? % APERTURE_SIZE).to_le_bytes().into()
            }
            frame::SHARED_SIZE => self.device.shared_size(warp.slot)?.to_le_bytes().into(),
            frame::REGISTERS..frame::VARIABLES => {
                let place = self.register_at(frame, offset)?;
                self.load(frame, place)?.to_le_bytes().into()
            }
            _ => {
                let (variable, pc) = self.variable_at(frame, offset)?;
                let bytes = self.gather(frame, &variable, pc)?;
                match bytes.first_chunk().filter(|_| variable.is_pointer) {
                    Some(&pointer) => self.window_for(u64::from_le_bytes(pointer), view)?.to_le_bytes().into(),
                    None => bytes[..variable.size].to_vec(),
                }
            }
        };
        part(&line, offset % LINE, length)
    }

    /// The first line of a frame's window, as [`frame`] lays it out.
    fn frame_header(&mut self, view: Viewpoint, warp: &Warp, frame: Frame) -> Result<Vec<u8>> {
        let caller =
            if view.warp == Handle::PROBE { None } else { self.call_stack(frame)?.get(frame.level + 1).copied() };
        let caller = caller.map_or(0, |real| self.stable_address(warp.id.device, real));
        let addresses = [caller, window::memory(Memory::Shared, view, 0), window::memory(Memory::Parameter, view, 0)];
        let grid = self.grid(warp.id)?;
        let (thread, block) = (warp.thread(view.lane, &grid), warp.id.block);
        let triples = [thread, block, grid.cluster_of(block), grid.block_dim, grid.grid_dim, grid.cluster_size()];
        let numbers = triples.into_iter().flat_map(|triple| [triple.x, triple.y, triple.z]);
        let numbers = numbers.chain([WARP_SIZE, grid.dynamic_shared.unwrap_or(0)]);
        Ok(addresses.into_iter().flat_map(u64::to_le_bytes).chain(numbers.flat_map(u32::to_le_bytes)).collect())
    }

    fn register_at(&mut self, frame: Frame, offset: u64) -> Result<Place> {
        let (bank, index) = frame::register_at(offset).ok_or_else(nothing_there)?;
        self.locate(frame, bank, index)
    }

    /// The variable in the slot at `offset`, and the frame's PC in its image.
    pub(super) fn variable_at(&mut self, frame: Frame, offset: u64) -> Result<(RegisterVariable, u64)> {
        let code = self.frame_code(frame)?;
        let slots = code.image.cubin.function_index(code.offset).map(|function| &code.image.shadow.variables[function]);
        let slot = offset.checked_sub(frame::VARIABLES).and_then(|offset| slots?.get((offset / LINE) as usize));
        Ok((slot.ok_or_else(nothing_there)?.clone(), code.offset))
    }

    /// Every copy of one word of a variable that can still be reached, each with its shift.
    fn copies(&mut self, frame: Frame, variable: &RegisterVariable, word: usize, pc: u64) -> Result<Vec<(Place, u32)>> {
        let mut find = |storage| -> Result<(Place, u32)> {
            match storage {
                Storage::Register { bank, index, shift } => Ok((self.locate(frame, bank, index)?, shift)),
                Storage::Spilled { base: None, offset } => Ok((Place::Local(offset.into()), 0)),
                Storage::Spilled { base: Some(base), offset } => {
                    let base = self.locate(frame, Bank::General, base)?;
                    Ok((Place::Local(u64::from(self.load(frame, base)?) + u64::from(offset)), 0))
                }
            }
        };
        let copies: Vec<_> = variable.places(word, pc).filter_map(|storage| find(storage).ok()).collect();
        if copies.is_empty() {
            Err(Error::unavailable("a value that is no longer in any register"))
        } else {
            Ok(copies)
        }
    }

    /// The variable's words, whole.
    fn gather(&mut self, frame: Frame, variable: &RegisterVariable, pc: u64) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        for word in variable.words() {
            let (place, shift) = self.copies(frame, variable, word, pc)?[0];
            bytes.extend((self.load(frame, place)? >> shift).to_le_bytes());
        }
        Ok(bytes)
    }

    fn write_frame(&mut self, view: Viewpoint, depth: usize, offset: u64, data: &[u8]) -> Result<()> {
        let (_, frame) = self.frame_at(view, depth)?;
        if let (frame::REGISTERS..frame::VARIABLES, Ok(word)) = (offset, data.try_into()) {
            let place = self.register_at(frame, offset)?;
            return self.store(frame, place, u32::from_le_bytes(word));
        }
        let (variable, pc) = self.variable_at(frame, offset)?;
        let mut bytes = self.gather(frame, &variable, pc)?;
        let (value, padding) = bytes.split_at_mut(variable.size);
        let target = value.get_mut((offset % LINE) as usize..).and_then(|rest| rest.get_mut(..data.len()));
        target.ok_or_else(nothing_there)?.copy_from_slice(data);
        // A byte lives in a 16-bit register, and the code relies on its being extended. Above that may be a neighbour.
        if let ([byte], [high, ..]) = (value, padding) {
            *high = if variable.is_signed && byte.cast_signed() < 0 { 0xff } else { 0 };
        }
        let kept = if variable.size <= 2 { !0xffff } else { 0 };
        for (word, value) in bytes.as_chunks().0.iter().enumerate() {
            for (place, shift) in self.copies(frame, &variable, word, pc)? {
                let mask: u32 = !kept << shift;
                let merged = self.load(frame, place)? & !mask | u32::from_le_bytes(*value) << shift & mask;
                self.store(frame, place, merged)?;
            }
        }
        Ok(())
    }
}
