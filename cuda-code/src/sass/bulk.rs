//! The copies that one instruction starts for a whole warp, from sm_90 on. All their operands are uniform registers.

use super::access::Effect;
use super::instruction::Instruction;
use super::opcode::Opcode;

/// One end of a bulk copy. Each number is the index of a uniform register.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum BulkPlace {
    /// The register holds an address in shared memory.
    Shared(u32),
    /// The pair that starts at the register holds an address in global memory.
    Global(u32),
    /// A tile of a tensor. Its address and size are in the tensor map, not in registers.
    Tensor {
        /// The pair that starts here holds the tensor map's address.
        map: u32,
        /// The tile's first coordinate is here, and the others follow.
        coordinates: u32,
        /// The number of coordinates. This is not a register.
        dimensions: u32,
    },
}

/// What `cp.async.bulk` and `cp.reduce.async.bulk` compile to. The guard of one is a uniform predicate.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct BulkCopy {
    /// Where the bytes come from.
    pub source: BulkPlace,
    /// Where they go.
    pub destination: BulkPlace,
    /// Whether the destination is overwritten or updated.
    pub effect: Effect,
    /// The uniform register that [`Self::bytes`] takes. A copy of a tensor's tile has none.
    pub size: Option<u32>,
    /// The uniform register with the shared address of the mbarrier that counts the bytes as they arrive.
    pub mbarrier: Option<u32>,
}

impl BulkCopy {
    /// The number of bytes that a value of the register [`Self::size`] stands for.
    pub fn bytes(value: u32) -> u32 {
        // The upper half lists the blocks that a multicast goes to.
        (value & 0xffff) * 16
    }
}

impl Instruction {
    /// Returns `None` unless the instruction starts a bulk copy.
    pub fn bulk_copy(self) -> Option<BulkCopy> {
        let opcode = self.opcode();
        let (first, second) = (self.uniform_at(32)?, self.uniform_at(24)?);
        let tensor =
            |coordinates| BulkPlace::Tensor { map: second, coordinates, dimensions: self.field(79, 3) as u32 + 1 };
        let place = |bit, index| if self.flag(bit) { BulkPlace::Shared(index) } else { BulkPlace::Global(index) };
        let (source, destination, size) = match opcode {
            Opcode::UBLKCP | Opcode::UBLKRED => (place(74, second), place(73, first), Some(self.uniform_at(64)?)),
            Opcode::UTMALDG => (tensor(first + 2), BulkPlace::Shared(first), None),
            Opcode::UTMASTG | Opcode::UTMAREDG => (BulkPlace::Shared(first), tensor(first + 1), None),
            _ => return None,
        };
        let effect = if matches!(opcode, Opcode::UBLKRED | Opcode::UTMAREDG) { Effect::Atomic } else { Effect::Store };
        let mbarrier = matches!(destination, BulkPlace::Shared(_)).then_some(first + 1);
        Some(BulkCopy { source, destination, effect, size, mbarrier })
    }
}
