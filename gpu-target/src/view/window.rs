//! The synthetic addresses by which the client reaches GPU state. No user process can map any of them.
//!
//! | what | its parts, from the highest |
//! |---|---|
//! | a frame's window | handle, lane (5 bits), depth, slot, byte (9) |
//! | a stack pointer, only ever compared | the same, with no lane |
//! | local, shared and parameter memory | handle, lane (5), offset (25) |
//! | code | `0xffffa`, image (16), offset (28) |
//! | the real addresses of variables | `0xffffb`, image (16), symbol (25), byte (3) |
//!
//! The host's architecture sets the other sizes, and where the first three lie.
//!
//! The memory windows lie among the NaNs, so that a pointer being stored can be told from a number.

use std::ops::Range;

use super::handle::{Handle, Viewpoint};
use super::host::HOST;

/// lldb reads memory in aligned lines of this size, and fails unless the line's first byte can be read.
/// So each value that may be unavailable starts a line of its own.
pub(crate) const LINE: u64 = 512;
pub(crate) const MAX_SLOTS: usize = (FRAME_SIZE / LINE) as usize;
pub(crate) const MAX_DEPTH: usize = (1 << HOST.windows.depth_bits) - 1;
pub(crate) const MAX_IMAGES: usize = 1 << 16;
pub(crate) const IMAGE_SIZE: u64 = cuda_code::cubin::MAX_CODE_SIZE;
pub(crate) const FRAME_SIZE: u64 = 1 << HOST.windows.frame_bits;
const MEMORY_SIZE: u64 = 1 << 25;

const LANE_BITS: u32 = 5;
/// The addresses of all the frames of one lane take this much room.
const STACK_SIZE: u64 = FRAME_SIZE << HOST.windows.depth_bits;

const FRAMES: Range<u64> = room_for_all(HOST.windows.frames, STACK_SIZE << LANE_BITS);
const CODE: u64 = 0xffffa << 44;
const VARIABLES: u64 = 0xffffb << 44;

/// The ranges that hold them all, each with whether it is code.
pub const SYNTHETIC_RANGES: [(Range<u64>, bool); 4] = [
    (HOST.windows.lower_span, false),
    (HOST.windows.upper_span, false),
    (CODE..VARIABLES, true),
    (VARIABLES..VARIABLES + (1 << 44), false),
];

pub(crate) const FRAME_POINTER_BIAS: u64 = HOST.windows.frame_pointer_bias;

const fn room_for_all(start: u64, size_for_one_warp: u64) -> Range<u64> {
    start..start + Handle::LIMIT as u64 * size_for_one_warp
}

/// What a frame's window holds, by byte offset.
pub(crate) mod frame {
    use super::LINE;
    use cuda_code::ids::Bank;

    pub const RETURN_ADDRESS: u64 = 0;
    pub const SHARED_BASE: u64 = 8;
    /// The first parameter, not the start of its constant bank.
    pub const PARAMETER_BASE: u64 = 16;
    /// The [`TRIPLES`], of 12 bytes each.
    pub const BUILT_INS: u64 = 24;
    pub const TRIPLES: [&str; 6] = ["threadIdx", "blockIdx", "clusterIdx", "blockDim", "gridDim", "clusterDim"];
    pub const WARP_SIZE: u64 = BUILT_INS + 12 * TRIPLES.len() as u64;
    /// The size of dynamic shared memory, which reads as 0 where it is not known.
    pub const DYNAMIC_SHARED_SIZE: u64 = WARP_SIZE + 4;
    /// The canonical frame address, in the local window.
    pub const CFA: u64 = LINE;
    pub const SHARED_SIZE: u64 = 2 * LINE;
    /// The frame's own values of the machine's [`registers`], one a line.
    pub const REGISTERS: u64 = 3 * LINE;
    /// Variables that live in registers, one a line.
    pub const VARIABLES: u64 = 512 * LINE;

    /// The registers in the order of their lines. The uniform ones that sm_100 added come last.
    fn lines() -> impl Iterator<Item = (Bank, u32)> {
        let common = Bank::ALL.into_iter().flat_map(|bank| (0..bank.size()).map(move |index| (bank, index)));
        common.chain((Bank::Uniform.size()..Bank::Uniform.size_on(100)).map(|index| (Bank::Uniform, index)))
    }

    /// Each register's name, bank and index.
    pub fn registers() -> impl Iterator<Item = (String, Bank, u32)> {
        lines().map(|(bank, index)| (bank.name_of(index), bank, index))
    }

    pub fn line_of_register(name: &str) -> Option<u64> {
        let index = name.trim_start_matches(char::is_alphabetic).parse().ok()?;
        let bank = Bank::ALL.into_iter().find(|bank| bank.name_of(index) == name)?;
        lines().position(|register| register == (bank, index)).map(|line| line as u64)
    }

    /// The register whose line `offset` is in.
    pub fn register_at(offset: u64) -> Option<(Bank, u32)> {
        lines().nth((offset.checked_sub(REGISTERS)? / LINE) as usize)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Memory {
    Local,
    Shared,
    Parameter,
}

impl Memory {
    fn range(self) -> Range<u64> {
        room_for_all(HOST.windows.memories[self as usize], MEMORY_SIZE << LANE_BITS)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Address {
    /// A frame's window. `depth` counts calls from the kernel, so a frame keeps its window while its callees come and
    /// go.
    Frame {
        view: Viewpoint,
        depth: usize,
        offset: u64,
    },
    Memory {
        memory: Memory,
        view: Viewpoint,
        offset: u64,
    },
    Code {
        image: usize,
        offset: u64,
    },
    Variable {
        image: usize,
        offset: u64,
    },
}

impl Address {
    pub fn encode(self) -> u64 {
        let who = |view: Viewpoint| u64::from(view.warp.0) << 5 | u64::from(view.lane);
        match self {
            Self::Frame { view, depth, offset } => FRAMES.start | (who(view) * STACK_SIZE) | in_stack(depth) | offset,
            Self::Memory { memory, view, offset } => memory.range().start | (who(view) * MEMORY_SIZE) | offset,
            Self::Code { image, offset } => CODE | (image as u64) << 28 | offset,
            Self::Variable { image, offset } => VARIABLES | (image as u64) << 28 | offset,
        }
    }

    pub fn decode(address: u64) -> Option<Self> {
        let view = |bits: u64| Viewpoint { warp: Handle((bits >> 5) as u32 % Handle::LIMIT), lane: bits as u32 % 32 };
        let (image, offset) = ((address >> 28) as usize % MAX_IMAGES, address % IMAGE_SIZE);
        if FRAMES.contains(&address) {
            let depth = MAX_DEPTH - ((address / FRAME_SIZE) as usize & MAX_DEPTH);
            Some(Self::Frame { view: view(address / STACK_SIZE), depth, offset: address % FRAME_SIZE })
        } else if address >> 44 == CODE >> 44 {
            Some(Self::Code { image, offset })
        } else if address >> 44 == VARIABLES >> 44 {
            Some(Self::Variable { image, offset })
        } else {
            let mut kinds = [Memory::Local, Memory::Shared, Memory::Parameter].into_iter();
            let memory = kinds.find(|memory| memory.range().contains(&address))?;
            Some(Self::Memory { memory, view: view(address / MEMORY_SIZE), offset: address % MEMORY_SIZE })
        }
    }
}

/// Callers lie at higher addresses, as on a stack that grows down.
fn in_stack(depth: usize) -> u64 {
    (MAX_DEPTH - depth) as u64 * FRAME_SIZE
}

pub(crate) fn memory(memory: Memory, view: Viewpoint, offset: u64) -> u64 {
    // Only local memory differs by lane. With one address for the rest, pointers from two lanes compare equal.
    let lane = if memory == Memory::Local { view.lane } else { 0 };
    Address::Memory { memory, view: Viewpoint { lane, ..view }, offset }.encode()
}

/// The stack pointer that a frame shows. It is the same in every lane, since the client takes it as the frame's
/// identity.
pub(crate) fn stack_pointer(warp: Handle, depth: usize) -> u64 {
    HOST.windows.stacks | (u64::from(warp.0) * STACK_SIZE) << HOST.windows.stack_lane_bits | in_stack(depth)
}

pub(crate) fn frame_pointer(view: Viewpoint, depth: usize) -> u64 {
    Address::Frame { view, depth, offset: 0 }.encode().wrapping_sub(FRAME_POINTER_BIAS)
}

/// Whether `address` is in a window, so that only the stub can say what is there.
pub fn is_synthetic_address(address: u64) -> bool {
    Address::decode(address).is_some()
}

/// Whether a read at `address` is known to give every lane of a warp the same bytes.
pub fn is_same_in_every_lane(address: u64) -> bool {
    match Address::decode(address) {
        Some(Address::Frame { offset, .. }) => {
            [frame::SHARED_BASE, frame::PARAMETER_BASE].contains(&offset)
                || (frame::BUILT_INS + 12..LINE).contains(&offset)
        }
        Some(Address::Memory { memory, .. }) => memory != Memory::Local,
        Some(Address::Variable { .. }) => true,
        Some(Address::Code { .. }) | None => false,
    }
}

/// Whether `address` is in GPU code, as the client sees it.
pub fn is_code_address(address: u64) -> bool {
    matches!(Address::decode(address), Some(Address::Code { .. }))
}

/// Whether `address` is where the client looks up a variable of a module.
pub fn is_variable_address(address: u64) -> bool {
    matches!(Address::decode(address), Some(Address::Variable { .. }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_corners_of_every_window_round_trip() {
        for view in [Viewpoint { warp: Handle(0), lane: 0 }, Viewpoint { warp: Handle(Handle::LIMIT - 1), lane: 31 }] {
            for address in [
                Address::Frame { view, depth: 0, offset: FRAME_SIZE - 1 },
                Address::Frame { view, depth: MAX_DEPTH, offset: 0 },
                Address::Memory { memory: Memory::Local, view, offset: MEMORY_SIZE - 1 },
                Address::Code { image: MAX_IMAGES - 1, offset: IMAGE_SIZE - 1 },
                Address::Variable { image: 0, offset: 0 },
            ] {
                assert_eq!(Address::decode(address.encode()), Some(address));
            }
        }
    }

    #[test]
    fn a_host_frame_pointer_leads_to_no_window() {
        let on_stack = 0u8;
        for pointer in [0, 1, (&raw const on_stack).addr() as u64, u64::MAX] {
            assert!(!is_synthetic_address(pointer.wrapping_add(FRAME_POINTER_BIAS)));
        }
    }
}
