//! The places in a trampoline that a debugger must recognise. They are found from its instructions.

use std::ops::Range;

use crate::sass::encode_data::RZ;
use crate::sass::{Encoder, Flow, INSTRUCTION_SIZE, Instruction, Opcode};

/// The first instruction of a [`StoreCheck`] is that of a gate with this number.
const OF_STORE_CHECK: u32 = u32::MAX;

/// The first instruction of a breakpoint's trampoline. A warp passes it only if the breakpoint's condition holds.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Gate {
    /// The number of its breakpoint.
    pub number: u32,
    /// A warp at one of these offsets is about to trap in order to call a debugger, or has just done so.
    pub calling: Range<u64>,
}

impl Gate {
    /// It moves the breakpoint's number to the register that ignores writes.
    pub(super) fn instruction(encoder: Encoder, number: u32) -> Instruction {
        encoder.move_immediate(RZ as u8, number)
    }

    fn number_in(found: Instruction) -> Option<u32> {
        let number = found.field(32, 32) as u32;
        let expected = Self::instruction(Encoder { architecture: found.architecture }, number).scheduled_as(found);
        (found.bits == expected.bits).then_some(number)
    }

    /// Finds it in the instructions of a trampoline that lies at `start`.
    pub(super) fn find(start: u64, mut instructions: impl Iterator<Item = Instruction>) -> Option<Self> {
        let number = Self::number_in(instructions.next()?).filter(|&number| number != OF_STORE_CHECK)?;
        let trap = 1 + instructions.position(|instruction| instruction.flow() == Flow::Trap)? as u64;
        // The gate is followed by one branch.
        Some(Self { number, calling: start + 2 * INSTRUCTION_SIZE..start + (trap + 2) * INSTRUCTION_SIZE })
    }
}

/// The test of whether a store goes to watched memory.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct StoreCheck {
    /// A warp at one of these offsets may yet trap.
    pub calling: Range<u64>,
    /// What it has borrowed, and the offsets after [`Self::caught`] at which a warp is without that.
    borrowed: Vec<(Borrowed, Range<u64>)>,
}

/// Something of the program's that a check uses meanwhile, and where its value is kept.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Borrowed {
    /// `place` is a distance from the stack pointer.
    Register { index: u32, place: i64 },
    /// `mask` has a bit for each predicate, and so has the register `keeper`.
    Predicates { mask: u32, keeper: u32 },
}

impl StoreCheck {
    /// Its first instruction, which does nothing.
    pub(super) fn mark(encoder: Encoder) -> Instruction {
        Gate::instruction(encoder, OF_STORE_CHECK)
    }

    /// Finds it in the instructions of a trampoline that lies at `start`.
    pub(super) fn find(start: u64, instructions: impl Iterator<Item = Instruction>) -> Option<Self> {
        // Each comes with the offset at which a warp is once it has executed it.
        let mut placed = (start + INSTRUCTION_SIZE..).step_by(INSTRUCTION_SIZE as usize).zip(instructions);
        let (marked, _) = placed.find(|&(_, found)| Gate::number_in(found) == Some(OF_STORE_CHECK))?;
        let (caught, _) = placed.by_ref().filter(|(_, found)| found.flow() == Flow::Trap).nth(1)?;
        let (mut saved, mut borrowed) = (caught, Vec::new());
        for (after, found) in placed.filter(|(_, found)| found.guard().is_none()) {
            match (found.opcode(), found.access()) {
                (Opcode::STL | Opcode::P2R, _) => saved = after,
                (Opcode::LDL, Some(access)) => borrowed
                    .push((Borrowed::Register { index: found.field(16, 8) as u32, place: access.offset }, after)),
                (Opcode::R2P, _) => {
                    let (mask, keeper) = (found.field(32, 8) as u32, found.field(24, 8) as u32);
                    borrowed.push((Borrowed::Predicates { mask, keeper }, after))
                }
                _ => {}
            }
        }
        let borrowed = borrowed.into_iter().map(|(own, restored)| (own, saved..restored)).collect();
        Some(Self { calling: marked - INSTRUCTION_SIZE..caught, borrowed })
    }

    /// Where a warp is once it has trapped for the last time. Its store does go to watched memory.
    pub fn caught(&self) -> u64 {
        self.calling.end
    }

    /// What a warp at this offset has yet to get back.
    pub fn borrowed_at(&self, offset: u64) -> impl Iterator<Item = Borrowed> {
        let is_deciding = (self.calling.start..=self.caught()).contains(&offset);
        self.borrowed.iter().filter(move |(_, range)| is_deciding || range.contains(&offset)).map(|own| own.0)
    }
}
