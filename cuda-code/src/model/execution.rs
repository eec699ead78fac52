//! The outcome of one instruction in all the lanes of a warp.

use super::control::{Control, control};
use super::exchanges::{shuffle, vote};
use super::registers::{LaneWords, WarpRegisters, Write};
use super::seen_results::SeenResults;
use crate::ids::{Bank, lanes_in};
use crate::sass::logic::Term;
use crate::sass::{Access, Effect, Flow, Input, Instruction, Opcode};

/// The model has been compared with hardware of this architecture only.
pub const MODELLED_ARCHITECTURE: u32 = 90;

/// The most words that a lane loads or stores at once.
const WIDEST: usize = 4;

/// What a warp reads and writes apart from its registers. Each method returns `None` if it cannot be sure.
pub trait Surroundings {
    /// A constant, or a special register of a lane.
    fn input(&mut self, lane: u32, input: Input) -> Option<u32>;
    /// Fills `bytes` with what a lane loads at the instruction.
    fn load(&mut self, instruction: Instruction, lane: u32, registers: &WarpRegisters, bytes: &mut [u8]) -> Option<()>;
    /// Stores a lane's bytes.
    fn store(&mut self, instruction: Instruction, lane: u32, registers: &WarpRegisters, bytes: &[u8]) -> Option<()>;
}

/// What an instruction does, apart from its stores.
#[derive(Debug)]
#[allow(missing_docs)]
pub struct Outcome {
    pub writes: Vec<Write>,
    pub control: Control,
}

/// Computes an instruction, as the loader has left it, in all the live lanes. Some may have stored even if it gives `None`.
pub fn execute(
    instruction: Instruction,
    registers: &WarpRegisters,
    seen: &SeenResults,
    surroundings: &mut dyn Surroundings,
) -> Option<Outcome> {
    let opcode = instruction.opcode();
    // The guard of a uniform instruction is a uniform predicate in some and a lane's in others.
    let has_unclear_guard = instruction.is_uniform() && instruction.guard().is_some();
    if instruction.architecture != MODELLED_ARCHITECTURE || instruction.flow() == Flow::Barrier || has_unclear_guard {
        return None;
    }
    let lanes = registers.lanes_with(instruction.condition(12))?;
    if opcode.is_control() || opcode == Opcode::ENDCOLLECTIVE {
        return Some(Outcome { writes: Vec::new(), control: control(instruction, lanes, registers)? });
    }
    let writes = match (opcode, instruction.access()) {
        (Opcode::NOP, _) => Vec::new(),
        (_, Some(access)) => transfer(instruction, access, lanes, registers, surroundings)?,
        (Opcode::SHFL, _) => shuffle(instruction, lanes, registers)?,
        (Opcode::VOTE, _) => vote(instruction, lanes, registers)?,
        _ if is_computation(instruction) => {
            let mut write = |(bank, index)| {
                registers.written((bank, index), lanes, |lane| {
                    let mut read = |input| match input {
                        Input::Register(bank, index) => registers.get(bank, index, lane),
                        other => surroundings.input(lane, other),
                    };
                    let computed = match instruction.uniform_copy_source() {
                        Some(source) => registers.common(source).filter(|_| bank == Bank::Uniform),
                        None => lane_result(instruction, bank, index, &mut read),
                    };
                    computed.or_else(|| seen.get(instruction, registers, lane))
                })
            };
            destinations(instruction).map(&mut write).collect::<Option<_>>()?
        }
        _ => return None,
    };
    Some(Outcome { writes, control: Control::Next })
}

/// Whether all that it does is to write the registers and predicates that it names.
fn is_computation(instruction: Instruction) -> bool {
    match instruction.opcode().ordinary(instruction.architecture) {
        // Its other bits choose which bytes are written.
        Opcode::MOV => instruction.is_uniform() || instruction.field(72, 4) == 15,
        Opcode::LDC | Opcode::ULDC => instruction.form() == 5 && !instruction.flag(91) && instruction.field(78, 2) == 0,
        Opcode::S2R | Opcode::S2UR | Opcode::R2UR | Opcode::UIADD3_64 => true,
        Opcode::MUFU | Opcode::I2F | Opcode::F2I => true,
        other => other.is_arithmetic() && other.mnemonic().is_some(),
    }
}

fn destinations(instruction: Instruction) -> impl Iterator<Item = (Bank, u32)> {
    let words = instruction.destination().into_iter().flat_map(|(bank, all)| all.map(move |index| (bank, index)));
    let bank = instruction.predicate_bank();
    words.chain(
        (0..bank.size()).filter(move |&index| instruction.may_write(bank, index)).map(move |index| (bank, index)),
    )
}

fn lane_result(
    instruction: Instruction,
    bank: Bank,
    index: u32,
    read: &mut dyn FnMut(Input) -> Option<u32>,
) -> Option<u32> {
    if instruction.opcode().ordinary(instruction.architecture) != Opcode::PLOP3 {
        return instruction.result(bank, index, read).or_else(|| instruction.float_result(bank, index, read));
    }
    // Its other forms read the signs of registers.
    let logic = instruction.logic().filter(|_| instruction.form() == 4)?;
    let row = logic.terms.into_iter().try_fold(0, |row, term| {
        let Term::Condition(condition) = term else { return None };
        Some(row << 1 | u8::from(condition.holds(read)?))
    })?;
    let (_, table) = logic.outcomes.into_iter().find(|outcome| outcome.0 == index)?;
    Some((table >> row & 1).into())
}

/// Carries out a load or a store that only moves bytes between memory and registers.
fn transfer(
    instruction: Instruction,
    access: Access,
    lanes: u32,
    registers: &WarpRegisters,
    surroundings: &mut dyn Surroundings,
) -> Option<Vec<Write>> {
    const SIGNED: u32 = 73;
    instruction.is_plain_transfer().then_some(())?;
    let (size, count) = (access.size as usize, access.size.div_ceil(4));
    if access.effect == Effect::Store {
        for lane in lanes_in(lanes) {
            let mut words = [[0; 4]; WIDEST];
            for (word, index) in words.iter_mut().zip(instruction.stored_registers().unwrap_or_default()) {
                *word = registers.get(Bank::General, index, lane)?.to_le_bytes();
            }
            surroundings.store(instruction, lane, registers, &words.as_flattened()[..size])?;
        }
        return Some(Vec::new());
    }
    let mut loaded: [LaneWords; WIDEST] = Default::default();
    for lane in lanes_in(lanes) {
        let mut words = [[0; 4]; WIDEST];
        surroundings.load(instruction, lane, registers, &mut words.as_flattened_mut()[..size])?;
        if size < 4 && instruction.flag(SIGNED) && words[0][size - 1].cast_signed() < 0 {
            words[0][size..].fill(u8::MAX);
        }
        loaded.iter_mut().zip(words).for_each(|(all, own)| all[lane as usize] = u32::from_le_bytes(own));
    }
    let indices = instruction.register_at(16).map_or(0..0, |first| first..first + count);
    let write = |(index, all): (u32, LaneWords)| {
        registers.written((Bank::General, index), lanes, |lane| Some(all[lane as usize]))
    };
    indices.zip(loaded).map(write).collect()
}
