//! Reads and writes at the client's addresses: in the windows, and at the device's own addresses.

use cuda_code::ids::WARP_SIZE;

use super::accesses::APERTURE_SIZE;
use super::frames::{CallFrame, RegisterPlace, call_stack, frame_address, innermost_depth, load, locate, store};
use super::lane_values::read_with_other_lanes;
use super::variables::{gather, nothing_there, scatter, variable_at};
use crate::device::types::{Apertures, Space, Warp};
use crate::error::{Error, Result};
use crate::state::lane::Handles;
use crate::state::machine::Machine;
use crate::view::handle::{Handle, Viewpoint};
use crate::view::window::{self, Address, LINE, Memory, frame};

/// An address space, as the user names it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum AddressSpace {
    Global,
    Generic,
    Shared,
    Local,
    /// The kernel's parameters, addressed by offset in constant bank 0.
    Parameter,
    Constant(u32),
}

/// The part of `bytes` from `offset`, cut to `length`.
fn part(bytes: &[u8], offset: u64, length: usize) -> Result<Vec<u8>> {
    let rest = bytes.get(offset as usize..).filter(|rest| !rest.is_empty()).ok_or_else(nothing_there)?;
    Ok(rest[..length.min(rest.len())].to_vec())
}

/// Memory as a client sees it. A window's address holds a handle, so this must know which warps the handles name.
pub(crate) struct ClientMemory<'a> {
    machine: &'a mut Machine,
    handles: &'a dyn Handles,
}

impl<'a> ClientMemory<'a> {
    pub fn new(machine: &'a mut Machine, handles: &'a dyn Handles) -> Self {
        Self { machine, handles }
    }

    /// Reads up to `length` bytes, and at least one. Addresses that differ by thread are taken as `selected` sees them.
    pub fn read(&mut self, address: u64, length: usize, selected: Option<Viewpoint>) -> Result<Vec<u8>> {
        match Address::decode(address) {
            Some(Address::Frame { view, depth, offset }) => self.read_frame(view, depth, offset, length),
            Some(Address::Variable { image, offset }) => {
                let device = selected
                    .and_then(|view| self.handles.warp(self.machine, view.warp).ok())
                    .map(|warp| warp.id.device);
                let addresses = self.machine.source().variables(image, device)?;
                let wanted = addresses.iter().skip(offset as usize / 8).take(length / 8 + 2);
                part(&wanted.flat_map(|address| address.to_le_bytes()).collect::<Vec<_>>(), offset % 8, length)
            }
            _ => {
                let (space, address) = self.resolve(address, selected)?;
                read_what_there_is(self.machine, space, address, length)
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
        self.machine.write(space, address, &data)
    }

    /// A client that stores `&shared_variable` sends a window's address, which means nothing to the GPU.
    fn with_real_pointer(&mut self, data: &[u8]) -> Result<Vec<u8>> {
        let pointer = data.try_into().ok().and_then(|bytes| Address::decode(u64::from_le_bytes(bytes)));
        let Some(Address::Memory { memory, view, offset }) = pointer else { return Ok(data.into()) };
        let Ok(warp) = self.handles.warp(self.machine, view.warp) else { return Ok(data.into()) };
        let base = match (memory, self.machine.grid(warp.id)?.apertures) {
            (Memory::Shared, Some(apertures)) => apertures.shared,
            (Memory::Local, Some(apertures)) => apertures.local,
            _ => return Err(Error::unavailable("a GPU pointer to that variable")),
        };
        Ok(base.wrapping_add(offset).to_le_bytes().into())
    }

    /// Shared and local memory have the same generic addresses in every thread. This gives one thread's window.
    fn window_for(&mut self, pointer: u64, view: Viewpoint) -> Result<u64> {
        let id = self.handles.warp(self.machine, view.warp)?.id;
        let Some(Apertures { shared, local }) = self.machine.grid(id)?.apertures else { return Ok(pointer) };
        let within = |base| pointer.checked_sub(base).filter(|&offset| offset < APERTURE_SIZE);
        Ok(match (within(shared), within(local)) {
            (Some(offset), _) => window::memory(Memory::Shared, view, offset),
            (_, Some(offset)) => window::memory(Memory::Local, view, offset),
            _ => pointer,
        })
    }

    /// Turns one of the client's addresses into a space and an address that the device knows.
    pub fn resolve(&mut self, address: u64, selected: Option<Viewpoint>) -> Result<(Space, u64)> {
        self.machine.halt()?;
        let selected = selected.and_then(|view| Some((view, self.handles.warp_of_lane(self.machine, view).ok()?)));
        let address = selected.as_ref().map_or(Ok(address), |(view, _)| self.window_for(address, *view))?;
        Ok(match (Address::decode(address), selected) {
            (Some(Address::Memory { memory: Memory::Local, view, offset }), _) => {
                (Space::Local(self.handles.warp_of_lane(self.machine, view)?.slot, view.lane), offset)
            }
            (Some(Address::Memory { memory: Memory::Shared, view, offset }), _) => {
                (Space::Shared(self.handles.warp(self.machine, view.warp)?.slot), offset)
            }
            (Some(Address::Memory { memory: Memory::Parameter, view, offset }), _) => {
                let warp = self.warp_of_launch(view.warp)?;
                (Space::Parameter(warp.slot), parameter_base(self.machine, &warp)? + offset)
            }
            // Code is never served: a debugger would decode it as the host's, and act on what it found.
            (Some(_), _) => return Err(nothing_there()),
            (None, Some((view, warp))) => (Space::Generic(warp.slot, view.lane), address),
            (None, None) => (Space::Global, address),
        })
    }

    /// The warp itself, or another of its launch if it is listed although it has exited.
    fn warp_of_launch(&mut self, handle: Handle) -> Result<Warp> {
        let Some(exited) = self.handles.exited_pc(handle).and(self.handles.id_of(handle)) else {
            return self.handles.warp(self.machine, handle);
        };
        let sibling = self.machine.warps()?.values().find(|warp| warp.id.launch() == exited.launch());
        sibling.cloned().ok_or_else(nothing_there)
    }

    /// The address at which the client finds what the lane has at `address` in a space.
    pub fn address_in(&mut self, space: AddressSpace, address: u64, view: Viewpoint) -> Result<u64> {
        let warp = self.handles.warp_of_lane(self.machine, view)?;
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
                let base = parameter_base(self.machine, &warp)?;
                within(Memory::Parameter, address.checked_sub(base))
                    .map_err(|error| Error::Request(format!("{error}: parameters start at {base:#x}")))
            }
            AddressSpace::Constant(bank) => {
                let range = self.machine.source().constant_bank(warp.id.device, warp.id.grid, bank)?;
                let size = range.end - range.start;
                let refusal = || Error::Request(format!("constant bank {bank} has only {size:#x} bytes"));
                (address < size).then(|| range.start + address).ok_or_else(refusal)
            }
        }
    }

    /// The frame that is `depth` calls below the kernel, and the lane's warp.
    pub fn frame_at(&mut self, view: Viewpoint, depth: usize) -> Result<(Warp, CallFrame)> {
        let warp = self.handles.warp_of_lane(self.machine, view)?;
        let innermost = CallFrame::innermost(&warp, view.lane);
        let level = innermost_depth(self.machine, view, innermost)?.checked_sub(depth).ok_or_else(nothing_there)?;
        Ok((warp, CallFrame { level, ..innermost }))
    }

    fn read_frame(&mut self, view: Viewpoint, depth: usize, offset: u64, length: usize) -> Result<Vec<u8>> {
        if view.warp == Handle::UNLISTED
            && (depth, offset % LINE) == (0, 0)
            && offset >= frame::VARIABLES
            && let Some(warp) = self.handles.id_of(view.warp)
            && let Some(bytes) = read_with_other_lanes(self.machine, warp, view.lane, offset, length)
        {
            return Ok(bytes);
        }
        // The callers of a warp that has exited are unknown, so its stack ends at once.
        if offset / LINE * LINE == frame::RETURN_ADDRESS && self.handles.exited_pc(view.warp).is_some() {
            let header = [0, window::memory(Memory::Shared, view, 0), window::memory(Memory::Parameter, view, 0)];
            return part(header.map(u64::to_le_bytes).as_flattened(), offset % LINE, length);
        }
        let (warp, frame) = self.frame_at(view, depth)?;
        let line = match offset / LINE * LINE {
            frame::RETURN_ADDRESS => self.frame_header(view, &warp, frame)?,
            frame::CFA => window::memory(Memory::Local, view, frame_address(self.machine, frame)? % APERTURE_SIZE)
                .to_le_bytes()
                .into(),
            frame::SHARED_SIZE => self.machine.source().shared_size(warp.slot)?.to_le_bytes().into(),
            frame::REGISTERS..frame::VARIABLES => {
                let place = register_at(self.machine, frame, offset)?;
                load(self.machine, frame, place)?.to_le_bytes().into()
            }
            _ => {
                let (variable, pc) = variable_at(self.machine, frame, offset)?;
                let bytes = gather(self.machine, frame, &variable, pc)?;
                match bytes.first_chunk().filter(|_| variable.is_pointer) {
                    Some(&pointer) => self.window_for(u64::from_le_bytes(pointer), view)?.to_le_bytes().into(),
                    None => bytes[..variable.size].to_vec(),
                }
            }
        };
        part(&line, offset % LINE, length)
    }

    /// The first line of a frame's window, as [`frame`] lays it out.
    fn frame_header(&mut self, view: Viewpoint, warp: &Warp, frame: CallFrame) -> Result<Vec<u8>> {
        let caller = if view.warp == Handle::UNLISTED {
            None
        } else {
            // For the client the stack ends where the windows do.
            call_stack(self.machine, frame)?.get(frame.level + 1).copied().filter(|_| frame.level < window::MAX_DEPTH)
        };
        let caller = caller.map_or(0, |real| self.machine.stable_address(warp.id.at(real)));
        let addresses = [caller, window::memory(Memory::Shared, view, 0), window::memory(Memory::Parameter, view, 0)];
        let grid = self.machine.grid(warp.id)?;
        let (thread, block) = (warp.thread(view.lane, &grid), warp.id.block);
        let triples = [thread, block, grid.cluster_of(block), grid.block_dim, grid.grid_dim, grid.cluster_size()];
        let numbers = triples.into_iter().flat_map(|triple| [triple.x, triple.y, triple.z]);
        let numbers = numbers.chain([WARP_SIZE, grid.dynamic_shared.unwrap_or(0)]);
        Ok(addresses.into_iter().flat_map(u64::to_le_bytes).chain(numbers.flat_map(u32::to_le_bytes)).collect())
    }

    fn write_frame(&mut self, view: Viewpoint, depth: usize, offset: u64, data: &[u8]) -> Result<()> {
        let (_, frame) = self.frame_at(view, depth)?;
        if let (frame::REGISTERS..frame::VARIABLES, Ok(word)) = (offset, data.try_into()) {
            let place = register_at(self.machine, frame, offset)?;
            return store(self.machine, frame, place, u32::from_le_bytes(word));
        }
        scatter(self.machine, frame, offset, data)
    }
}

/// Reads as much as exists of `length` bytes. Clients read ahead past the end of memory, and the device refuses such a
/// read whole.
pub(crate) fn read_what_there_is(machine: &mut Machine, space: Space, address: u64, length: usize) -> Result<Vec<u8>> {
    if let Ok(data) = machine.source().read(space, address, length) {
        return Ok(data);
    }
    let (mut data, mut too_long) = (machine.source().read(space, address, 1)?, length);
    while data.len() + 1 < too_long {
        let attempt = data.len().midpoint(too_long);
        match machine.source().read(space, address, attempt) {
            Ok(longer) => data = longer,
            Err(_) => too_long = attempt,
        }
    }
    Ok(data)
}

fn parameter_base(machine: &mut Machine, warp: &Warp) -> Result<u64> {
    let entry = machine.grid(warp.id)?.entry;
    Ok(machine.code_at(warp.id.at(entry)).ok_or_else(nothing_there)?.image.cubin.parameter_base)
}

fn register_at(machine: &mut Machine, frame: CallFrame, offset: u64) -> Result<RegisterPlace> {
    let (bank, index) = frame::register_at(offset).ok_or_else(nothing_there)?;
    locate(machine, frame, bank, index)
}
