//! What a rerun needs to know of the lane.

use crate::sass::{Instruction, Region};

/// A lane that has stopped at a call, with its launch and the memory as it is now.
pub trait Lane {
    /// The instruction at an offset, and whether it is known to be just as the loader has left it.
    fn instruction(&mut self, offset: u64) -> Option<(Instruction, bool)>;
    /// Up to four bytes of a constant bank.
    fn constant(&mut self, bank: u32, offset: u64, size: u32) -> Option<u32>;
    /// A special register, such as `SR_TID.X`, by number.
    fn special(&mut self, number: u64) -> Option<u32>;
    /// Bytes of global memory.
    fn global(&mut self, address: u64, size: u32) -> Option<Vec<u8>>;
    /// The region that a generic address lies in, and the address within that.
    fn resolve(&self, generic: u64) -> Option<(Region, u64)>;
    /// Whether a pointer starts at this offset in constant bank 0.
    fn is_pointer(&self, offset: u64) -> bool;
    /// Whether that pointer is declared to lead to unsigned numbers.
    fn points_to_unsigned(&self, offset: u64) -> bool;
}
