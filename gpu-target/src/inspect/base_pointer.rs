//! Which of a kernel's arguments an address was computed from.
//!
//! The lower half of the address is followed back through the instructions that made it, and through the calls that
//! led there. An argument is named only if it is the one pointer on every way back.

use std::collections::HashMap;
use std::ops::Range;

use cuda_code::ids::Bank;
use cuda_code::sass::{Input, Instruction, Opcode};

use super::frames::{CallFrame, call_stack, frame_code};
use super::pointers::{ArgumentWord, NULL_PAGES, argument_words, is_mapped};
use super::register_recovery::{Past, RegisterRecovery, Writer};
use crate::device::types::Warp;
use crate::modules::code::Code;
use crate::state::faults::LaneAccess;
use crate::state::machine::Machine;

/// Limits on the work for one address: instructions in a row, instructions in all, and calls.
const MAX_DEPTH: usize = 200;
const MAX_VISITS: usize = 2000;
const MAX_CALLS: usize = 12;
/// The registers in which a function gets its arguments.
const ARGUMENT_REGISTERS: Range<u32> = 4..16;
/// Where Linux puts heaps, stacks and mappings.
const USUAL_ADDRESSES: Range<u64> = 1 << 46..1 << 48;

/// The pointer that is in a value.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Origin {
    /// The value comes round a loop, so it has the origin with which it entered.
    Carried,
    NoArgument,
    Argument(ArgumentWord),
    Unclear,
}

impl Origin {
    /// The origin of a value that is either of two.
    fn or(self, other: Self) -> Self {
        match (self, other) {
            (Self::Carried, only) | (only, Self::Carried) => only,
            _ if self == other => self,
            _ => Self::Unclear,
        }
    }

    /// The origin of a value that is computed from both.
    fn and(self, other: Self) -> Self {
        match (self, other) {
            (Self::NoArgument, only) | (only, Self::NoArgument) => only,
            _ => self.or(other),
        }
    }
}

/// Follows values back within one function.
struct Tracer<'a> {
    past: &'a Past,
    recovery: RegisterRecovery<'a>,
    pointers: &'a [ArgumentWord],
    /// The origins of the registers that the function was called with.
    passed: HashMap<u32, Origin>,
    known: HashMap<(u64, Bank, u32), Origin>,
}

impl Tracer<'_> {
    /// The origin of a register's value just before the instruction at `at`.
    fn origin(&mut self, at: u64, bank: Bank, index: u32, depth: usize) -> Origin {
        if let Some(&known) = self.known.get(&(at, bank, index)) {
            return known;
        }
        if depth > MAX_DEPTH || self.known.len() > MAX_VISITS {
            return Origin::Unclear;
        }
        self.known.insert((at, bank, index), Origin::Carried);
        let mut origin = Origin::Carried;
        for writer in self.past.writers(at, bank, index) {
            origin = origin.or(match writer {
                Writer::Instruction(offset) => self.result(offset, bank, index, depth + 1),
                Writer::Caller if bank == Bank::General => {
                    self.passed.get(&index).copied().unwrap_or(Origin::NoArgument)
                }
                Writer::Caller | Writer::Unknown => Origin::NoArgument,
            });
        }
        // A pointer that has been through memory is known by its value.
        if matches!(origin, Origin::NoArgument | Origin::Unclear) && index.is_multiple_of(2) {
            let value = self.recovery.pair(at, bank, index).filter(|&value| value >> 32 != 0);
            origin = self
                .pointers
                .iter()
                .find(|word| Some(word.value) == value)
                .map_or(origin, |&word| Origin::Argument(word));
        }
        if origin == Origin::NoArgument && bank == Bank::General {
            origin = self.pointer_in_halves(at, index).map_or(origin, Origin::Argument);
        }
        self.known.insert((at, bank, index), origin);
        origin
    }

    /// The pointer whose lower half is in this register, and whose upper half is in another. Code that is not optimised
    /// does not keep the two side by side.
    fn pointer_in_halves(&mut self, at: u64, index: u32) -> Option<ArgumentWord> {
        let low = self.recovery.register(at, Bank::General, index).filter(|&low| u64::from(low) >= NULL_PAGES)?;
        let word = *self.pointers.iter().find(|word| word.value as u32 == low && word.value >> 32 != 0)?;
        let high = Some((word.value >> 32) as u32);
        (0..Bank::General.size()).any(|other| self.recovery.register(at, Bank::General, other) == high).then_some(word)
    }

    /// The origin of what the instruction at `at` leaves in a register.
    fn result(&mut self, at: u64, bank: Bank, index: u32, depth: usize) -> Origin {
        let Some(instruction) = self.past.instruction(at) else { return Origin::Unclear };
        if let Some(source) = instruction.uniform_copy_source() {
            return self.origin(at, Bank::General, source, depth);
        }
        // An instruction that selects reads other inputs for each value of its predicate.
        let [one, other] = [0, 1].map(|predicate| {
            let inputs = self.inputs(instruction, at, bank, index, predicate);
            inputs.into_iter().fold(Origin::NoArgument, |origin, input| {
                origin.and(match input {
                    Input::Register(bank, index) if !bank.is_predicate() => self.origin(at, bank, index, depth),
                    Input::Constant(0, offset, _) => {
                        let word = self.pointers.iter().find(|word| word.offset == offset);
                        word.map_or(Origin::NoArgument, |&word| Origin::Argument(word))
                    }
                    _ => Origin::NoArgument,
                })
            })
        });
        one.or(other)
    }

    fn inputs(&mut self, instruction: Instruction, at: u64, bank: Bank, index: u32, predicate: u32) -> Vec<Input> {
        // Only the register that picks a constant has a value that matters here.
        let (picks_constant, mut inputs) = (matches!(instruction.opcode(), Opcode::LDC | Opcode::LDCU), Vec::new());
        instruction.result(bank, index, &mut |input| match input {
            Input::Register(bank, _) if bank.is_predicate() => Some(predicate),
            Input::Register(bank, index) if picks_constant => self.recovery.register(at, bank, index),
            _ => {
                inputs.push(input);
                Some(0)
            }
        });
        inputs
    }
}

/// The argument from which a lane made an access at `then`. `operands` are the pairs of registers that the instruction
/// adds up to the address.
pub(super) fn base_pointer(
    machine: &mut Machine,
    warp: &Warp,
    then: &Code,
    operands: Vec<(Bank, u32)>,
    access: LaneAccess,
) -> Option<ArgumentWord> {
    let (likely, mut doubtful): (Vec<_>, Vec<_>) = argument_words(machine, warp)
        .into_iter()
        .partition(|word| word.is_declared || USUAL_ADDRESSES.contains(&word.value) || is_mapped(machine, word.value));
    // With no signature a null or stray pointer looks like a number, so it counts only if the address is close to it.
    doubtful.retain(|word| {
        word.is_whole_argument
            && (word.value == 0 || word.value >> 32 != 0)
            && word.value.abs_diff(access.address) >> 32 == 0
    });
    for pointers in [likely, doubtful].iter().filter(|pointers| !pointers.is_empty()) {
        match trace(machine, warp, access.lane, then, &operands, pointers)? {
            Origin::Argument(word) => return Some(word),
            Origin::NoArgument => {}
            Origin::Carried | Origin::Unclear => return None,
        }
    }
    None
}

fn trace(
    machine: &mut Machine,
    warp: &Warp,
    lane: u32,
    then: &Code,
    operands: &[(Bank, u32)],
    pointers: &[ArgumentWord],
) -> Option<Origin> {
    let (now, innermost) = (machine.code_at(warp.id.at(warp.pc(lane))), CallFrame::innermost(warp, lane));
    let has_same_callers = now.as_ref().is_some_and(|now| now.is_in_function_of(then));
    let calls = call_stack(machine, innermost).ok().filter(|_| has_same_callers).map_or(1, |stack| stack.len());
    let mut passed = HashMap::new();
    for level in (1..calls.min(MAX_CALLS)).rev() {
        let call = frame_code(machine, CallFrame { level, ..innermost }).ok();
        let past = call.as_ref().and_then(|call| Past::around(machine, warp.id.device, call, None));
        passed = call.zip(past).map_or_else(HashMap::new, |(call, past)| {
            let recovery = RegisterRecovery::new(machine, &past, warp, lane);
            let mut tracer = Tracer { past: &past, recovery, pointers, passed, known: HashMap::new() };
            ARGUMENT_REGISTERS.map(|index| (index, tracer.origin(call.offset, Bank::General, index, 0))).collect()
        });
    }
    let past = Past::around(machine, warp.id.device, then, now.as_ref())?;
    let recovery = RegisterRecovery::new(machine, &past, warp, lane);
    let mut tracer = Tracer { past: &past, recovery, pointers, passed, known: HashMap::new() };
    let origins = operands.iter().map(|&(bank, index)| tracer.origin(then.offset, bank, index, 0));
    Some(origins.fold(Origin::NoArgument, Origin::and))
}
