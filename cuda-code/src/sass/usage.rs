//! Which registers an instruction may read, and which it is sure to overwrite.

use super::access::{Access, Effect};
use super::instruction::Instruction;
use super::opcode::Opcode;
use super::registers::Registers;
use crate::ids::Bank;

/// An instruction's use of a lane's registers. An unknown instruction reads all of them and overwrites none.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Usage {
    /// It reads no others.
    pub reads: Registers,
    /// It overwrites at least these, in every lane that reaches it.
    pub overwrites: Registers,
    /// Whether it may read its operands long after it has issued.
    pub reads_late: bool,
}

/// Where an opcode's operands are.
#[derive(Default)]
struct Shape {
    /// The most registers that are read from each of the indices at bits 24, 32 and 64.
    sources: [u32; 3],
    /// The fewest registers that are written from the index at bit 16.
    result: u32,
    /// The first bits of the predicates that may be read.
    conditions: &'static [u32],
    /// The first bits of the predicates that are written.
    outcomes: &'static [u32],
}

fn shape(sources: [u32; 3], result: u32, conditions: &'static [u32], outcomes: &'static [u32]) -> Option<Shape> {
    Some(Shape { sources, result, conditions, outcomes })
}

impl Instruction {
    /// Its use of registers and predicates.
    pub fn usage(self) -> Usage {
        let arithmetic = self.arithmetic_shape();
        // The operands of a `wgmma` count as live up to the wait for it, which reads every register.
        let reads_late = arithmetic.is_none() && !self.opcode().is_control() && !self.opcode().is_warpgroup();
        // In these the second index is part of an immediate or a constant's address, unless the form says otherwise.
        let formed = arithmetic.or_else(|| self.queued_shape()).map(|mut shape| {
            let has_second = self.form() == 1 || self.opcode() == Opcode::SEL && self.works_on_pairs();
            shape.sources[1] *= u32::from(has_second);
            shape
        });
        let Some(shape) = formed.or_else(|| self.other_shape()) else {
            return Usage { reads: Registers::ALL, overwrites: Registers::NONE, reads_late };
        };
        let span = |first, count| Registers::span(Bank::General, self.field(first, 8) as u32, count);
        let predicate = |&first: &u32| Registers::span(Bank::Predicate, self.field(first, 3) as u32, 1);
        let sources = [24, 32, 64].into_iter().zip(shape.sources).map(|(first, count)| span(first, count));
        let reads = sources.chain(shape.conditions.iter().map(predicate)).fold(predicate(&12), |all, set| all | set);
        let more = match self.opcode() {
            Opcode::P2R => Registers::span(Bank::Predicate, 0, Bank::Predicate.size()),
            _ => self.copy_destination().map_or(Registers::NONE, |_| span(16, 1)),
        };
        let written = shape.outcomes.iter().map(predicate).fold(span(16, shape.result), |all, set| all | set);
        Usage {
            reads: reads | more,
            overwrites: if self.guard().is_none() { written } else { Registers::NONE },
            reads_late,
        }
    }

    /// For a `wgmma`, the registers that it may use until it is waited for.
    pub(crate) fn warpgroup_operands(self) -> Option<Registers> {
        const FIRST_IN_REGISTERS: u8 = 6;
        let span = |first, count| Registers::span(Bank::General, self.field(first, 8) as u32, count);
        let sums = self.matrix_result().map_or(128, |(_, count)| count);
        (self.opcode().is_warpgroup() && self.opcode() != Opcode::WARPGROUP).then(|| {
            let first = if self.form() == FIRST_IN_REGISTERS { span(24, 4) } else { Registers::NONE };
            // The sparse form has the places of its zeros in a register.
            span(16, sums) | span(64, sums) | first | span(40, 1)
        })
    }

    /// The instructions that read their operands as they issue.
    fn arithmetic_shape(self) -> Option<Shape> {
        let width = 1 + u32::from(self.works_on_pairs());
        match self.opcode() {
            // Its other bits choose which bytes are written.
            Opcode::MOV => shape([0, width, 0], width * u32::from(self.field(72, 4) == 15), &[], &[]),
            Opcode::CS2R => shape([0; 3], 1 + self.field(80, 1) as u32, &[], &[]),
            Opcode::P2R => shape([1, 1, 0], 1, &[], &[]),
            Opcode::R2P => shape([1, 1, 0], 0, &[], &[]),
            Opcode::VOTE => shape([0; 3], 1, &[87], &[81]),
            Opcode::VOTEU => shape([0; 3], 0, &[87], &[]),
            Opcode::SEL | Opcode::FSEL | Opcode::VIMNMX | Opcode::HMNMX2 => shape([width, width, 0], width, &[87], &[]),
            Opcode::IMNMX => shape([width, width, 0], width, &[87, 77], &[]),
            Opcode::FSETP => shape([1, 1, 0], 0, &[87], &[81, 84]),
            Opcode::ISETP => shape([width, width, 0], 0, &[87, 68], &[81, 84]),
            Opcode::IADD => shape([width, width, 0], width, &[87], &[81]),
            Opcode::IADD3 => shape([1; 3], 1, &[87, 77], &[81, 84]),
            Opcode::LEA | Opcode::LOP3 => shape([1; 3], 1, &[87], &[81]),
            Opcode::IMAD | Opcode::VIADDMNMX => shape([1; 3], 1, &[87], &[]),
            // From sm_100 it can take a third operand.
            Opcode::FMNMX => shape([1, 1, u32::from(self.architecture >= 100)], 1, &[87], &[]),
            Opcode::IMAD_WIDE => shape([1, 1, 2], 2, &[87], &[81]),
            Opcode::IMAD_HI => shape([1, 1, 2], 1, &[87], &[81]),
            Opcode::IABS | Opcode::I2FP => shape([0, 1, 0], 1, &[], &[]),
            Opcode::FMUL | Opcode::FADD | Opcode::VIADD | Opcode::HADD2 | Opcode::HMUL2 => {
                shape([1, 1, 0], 1, &[], &[])
            }
            Opcode::PRMT | Opcode::SHF | Opcode::FFMA | Opcode::F2FP => shape([1; 3], 1, &[], &[]),
            Opcode::HFMA2 | Opcode::HFMA2_MMA => shape([1; 3], 1, &[87], &[]),
            Opcode::PLOP3 => shape([0; 3], 0, &[87, 77, 68], &[81, 84]),
            Opcode::NOP | Opcode::ULDC => shape([0; 3], 0, &[], &[]),
            other if other.ordinary(self.architecture) != other || other == Opcode::UIADD3_64 => {
                other.mnemonic().and(Some(Shape::default()))
            }
            _ => None,
        }
    }

    /// The instructions that have the forms of arithmetic, but may wait in a queue.
    fn queued_shape(self) -> Option<Shape> {
        match self.opcode() {
            Opcode::DMUL => shape([2, 2, 0], 2, &[], &[]),
            Opcode::DADD | Opcode::DFMA => shape([2; 3], 2, &[], &[]),
            Opcode::DSETP => shape([2, 2, 0], 0, &[87], &[81, 84]),
            Opcode::HMMA => shape([4; 3], 2, &[], &[]).filter(|_| self.form() == 1 && !self.flag(73)),
            Opcode::MUFU | Opcode::F2I | Opcode::I2F | Opcode::FLO | Opcode::POPC => shape([0, 1, 0], 1, &[], &[]),
            Opcode::F2F => shape([0, 1, 0], 1, &[], &[]),
            Opcode::I2F_64 | Opcode::F2I_64 | Opcode::F2F_64 => shape([0, 2, 0], 1, &[], &[]),
            _ => None,
        }
    }

    fn other_shape(self) -> Option<Shape> {
        match self.opcode() {
            Opcode::S2R => shape([0; 3], 1, &[], &[]),
            Opcode::LDC => shape([1, 0, 0], 1 + u32::from(self.field(73, 3) == 5), &[], &[])
                .filter(|_| self.form() == 5 && !self.flag(91)),
            Opcode::R2UR | Opcode::R2UR_EARLY | Opcode::REDUX => shape([1, 0, 0], 0, &[], &[]),
            Opcode::SHFL => shape([1; 3], 1, &[], &[81]),
            Opcode::BAR => shape([0, u32::from(self.form() != 5), 0], 0, &[87], &[]),
            Opcode::BRA | Opcode::EXIT | Opcode::BSSY | Opcode::BSYNC | Opcode::BREAK | Opcode::YIELD => {
                shape([0; 3], 0, &[87], &[])
            }
            Opcode::WARPSYNC if !self.starts_collective() => shape([1, 1, 0], 0, &[87], &[]),
            Opcode::S2UR | Opcode::LDCU | Opcode::DEPBAR | Opcode::LDGDEPBAR => Some(Shape::default()),
            Opcode::MEMBAR | Opcode::FENCE | Opcode::ERRBAR | Opcode::CGAERRBAR => Some(Shape::default()),
            Opcode::CCTL => shape([2, 0, 0], 0, &[], &[]),
            Opcode::NANOSLEEP => shape([0, u32::from(self.form() == 1), 0], 0, &[87], &[]),
            Opcode::USETMAXREG | Opcode::UFLO | Opcode::UPOPC | Opcode::SYNCS_UNIFORM => Some(Shape::default()),
            Opcode::SYNCS | Opcode::SYNCS_TEST => shape([1, 2, 0], 0, &[], &[]),
            Opcode::LDG_256 | Opcode::STG_256 => None,
            _ if self.bulk_copy().is_some() => Some(Shape::default()),
            _ => self.access().and_then(|access| self.memory_shape(access)),
        }
    }

    fn memory_shape(self, access: Access) -> Option<Shape> {
        let address = access.register.map_or(0, |register| 1 + u32::from(register.is_wide));
        let data = access.size.div_ceil(4);
        match (self.opcode(), access.effect) {
            (Opcode::LDGSTS, _) => shape([address, 0, 0], 0, &[87], &[]),
            (Opcode::LDSM, _) => shape([address, 0, 0], 1 << self.field(72, 2), &[], &[]),
            // A load from far memory can have a second predicate, without which it gives zeros. Its index is inverted.
            (Opcode::LD | Opcode::LDG, _) if self.field(64, 4) != 0 => None,
            (_, Effect::Load) => shape([address, 0, 0], data, &[], &[]),
            // With no uniform register, a generic store's long offset displaces its data.
            (Opcode::ST, _) if !self.flag(91) => shape([address, 0, data], 0, &[], &[]),
            (Opcode::ATOM_CAS | Opcode::ATOMG_CAS | Opcode::ATOMS_CAS, _) => shape([address, data, data], 0, &[], &[]),
            _ => shape([address, data, 0], 0, &[], &[]),
        }
    }
}
