//! The instructions at which a warp waits for others, and what each waits for.

use super::access::{Access, Effect, Operand, Region};
use super::instruction::Instruction;
use super::opcode::Opcode;

/// A number that an instruction holds or reads.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Quantity {
    /// The number itself.
    Immediate(u32),
    /// It is in constant memory, as a kernel's parameter is.
    Constant {
        /// The bank.
        bank: u32,
        /// Where in the bank it is.
        offset: u64,
    },
    /// It is `register >> shift & mask`.
    Register {
        /// The index of the register.
        index: u32,
        /// The number's lowest bit in the register.
        shift: u32,
        /// The number's bits, after the shift.
        mask: u32,
    },
}

/// What an instruction waits for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Wait {
    /// Threads of the block, as in `__syncthreads` and `bar.sync`.
    Block {
        /// Which of the block's 16 barriers it uses.
        barrier: Quantity,
        /// How many threads must arrive. `None` stands for all that have not exited.
        threads: Option<Quantity>,
    },
    /// The blocks of the cluster.
    Cluster,
    /// The end of a phase of an mbarrier. The instruction only tests for it, so it stands in a loop.
    ///
    /// Before sm_90 that loop holds a plain load from shared memory, which is not told from any other.
    Mbarrier {
        /// Where the mbarrier is.
        address: Access,
        /// The parity of the phase that must end.
        parity: Quantity,
        /// The predicate that is set if it has ended.
        outcome: u32,
        /// Whether the warp sleeps for a while before it gives up, as `try_wait` does and `test_wait` does not.
        sleeps: bool,
    },
    /// Other lanes of the warp, as in `__syncwarp` and before a shuffle.
    Lanes {
        /// A bit for each.
        mask: Quantity,
    },
    /// The lanes that left by another branch, at the place where the compiler joins them again.
    Reconvergence {
        /// The index of the convergence barrier.
        barrier: u32,
    },
}

impl Instruction {
    /// Returns `None` if the instruction waits for no other thread. One that only arrives at a barrier does not.
    pub fn wait(self) -> Option<Wait> {
        const ARRIVE: u64 = 1;
        let register = |first, shift, mask| self.quantity_in_register(first, shift, mask);
        let immediate = |first, count| Quantity::Immediate(self.field(first, count) as u32);
        Some(match self.opcode() {
            Opcode::BAR if self.field(77, 2) != ARRIVE => {
                let threads = match self.form() {
                    1 => register(32, 16, 0xfff),
                    4 => register(32, 0, 0xfff),
                    _ => immediate(42, 12),
                };
                Wait::Block {
                    barrier: self.barrier_number(),
                    threads: Some(threads).filter(|&threads| threads != Quantity::Immediate(0)),
                }
            }
            Opcode::UCGABAR_WAIT => Wait::Cluster,
            Opcode::SYNCS_TEST => Wait::Mbarrier {
                address: self.mbarrier()?,
                parity: register(32, 31, 1),
                outcome: self.field(81, 3) as u32,
                sleeps: self.flag(72),
            },
            Opcode::WARPSYNC => Wait::Lanes {
                mask: match self.form() {
                    1 => register(if self.architecture >= 90 { 24 } else { 32 }, 0, u32::MAX),
                    4 if self.architecture >= 90 => Quantity::Immediate(u32::MAX),
                    4 => immediate(32, 32),
                    _ => Quantity::Constant { bank: self.field(54, 5) as u32, offset: self.field(38, 16) },
                },
            },
            Opcode::BSYNC => Wait::Reconvergence { barrier: self.field(16, 4) as u32 },
            _ => return None,
        })
    }

    fn quantity_in_register(self, first: u32, shift: u32, mask: u32) -> Quantity {
        self.register_at(first).map_or(Quantity::Immediate(0), |index| Quantity::Register { index, shift, mask })
    }

    /// Which of the block's barriers a `BAR` uses.
    pub(crate) fn barrier_number(self) -> Quantity {
        match self.form() {
            1 | 2 => self.quantity_in_register(32, 0, 0xf),
            _ => Quantity::Immediate(self.field(54, 4) as u32),
        }
    }

    pub(crate) fn awaits_whole_block(self) -> bool {
        matches!(self.wait(), Some(Wait::Block { threads: None, .. }))
    }

    /// The same `BAR`, which only waits.
    pub(crate) fn without_reduction(self) -> Self {
        self.with_field(74, 5, 0).with_field(87, 4, 0)
    }

    /// The mbarrier that the instruction tests, arrives at or sets up, from sm_90 on.
    pub fn mbarrier(self) -> Option<Access> {
        let (effect, register, uniform) = match self.opcode() {
            Opcode::SYNCS_TEST => (Effect::Load, self.register_at(24), self.uniform_at(64)),
            Opcode::SYNCS => (Effect::Atomic, self.register_at(24), self.uniform_at(64)),
            Opcode::SYNCS_UNIFORM => (Effect::Atomic, None, self.uniform_at(24)),
            _ => return None,
        };
        let [register, uniform] = [register, uniform].map(|index| index.map(|index| Operand { index, is_wide: false }));
        let offset = self.signed_field(40, 24);
        Some(Access { region: Region::Shared, effect, size: 8, register, scale: 1, uniform, offset })
    }
}
