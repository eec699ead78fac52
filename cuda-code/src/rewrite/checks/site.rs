//! The code that checks one instruction.
//!
//! A short test comes first, on registers that the program is not using there. Only if it fails in some lane does the
//! warp call a routine, which decides. Where too few registers are free, some are kept on the stack meanwhile.

use check_layout::record::Site as SiteWord;

use super::routine::{ADDRESS, ARGUMENTS, BORROWED, Outcome, REGISTERS_NEEDED, RETURN, SITE, STACK_POINTER};
use super::routine::{fails, holds, saved_at};
use crate::ids::Bank;
use crate::rewrite::assembler::{Assembler, Label, is_queued, reads_constants};
use crate::rewrite::code::Code;
use crate::rewrite::trampoline::Patch;
use crate::sass::encode_data::{Guard, INPUTS, Join, NEVER, Order, RZ, Special};
use crate::sass::logic::Side;
use crate::sass::{Encoder, INSTRUCTION_SIZE, Instruction, Registers};

/// The bytes of stack for a check that needs two registers and calls no routine.
pub(super) const LEAF_STACK: u32 = 16;
const SLEEP_NANOSECONDS: u32 = 1_000_000;

/// The registers that a check needs for itself, apart from two predicates.
#[derive(Debug, Default, Clone, Copy)]
pub(super) struct Needs {
    pub registers: usize,
    /// The first two must be a pair.
    pub has_pair: bool,
    pub reads_constants: bool,
    /// It calls no routine, and so needs only [`LEAF_STACK`].
    pub is_leaf: bool,
    /// The check reads these, so they cannot be borrowed.
    pub operands: Registers,
}

pub(super) struct Site {
    pub assembler: Assembler,
    pub encoder: Encoder,
    pub instruction: Instruction,
    pub registers: Vec<u32>,
    /// The test sets the first in the lanes that need the routine. The second is free.
    pub predicates: [u32; 2],
    /// A branch here goes on to the checked instruction.
    pub resume: Label,
    offset: u64,
    borrowed_registers: Vec<u32>,
    /// Where they are kept, from the stack pointer.
    borrowed_at: i32,
    /// The register that keeps the borrowed predicates, and a bit for each.
    borrowed_predicates: Option<(u32, u32)>,
    /// Waiting for these, which do nothing, waits for the instructions that rely on a later one's scoreboard.
    fences: Vec<Instruction>,
    stopped: Label,
    calls: Vec<(usize, u64)>,
    has_test: bool,
    has_saved: bool,
}

/// A copy that no lane executes of each kind of instruction that may still write a register without a scoreboard.
fn fences(code: Code, offset: u64) -> Vec<Instruction> {
    const LOOK_BACK: u64 = 64;
    let borrowable = Registers::span(Bank::General, STACK_POINTER + 1, REGISTERS_NEEDED);
    let earlier = (1..=LOOK_BACK).map_while(|back| code.instruction(offset.checked_sub(back * INSTRUCTION_SIZE)?));
    let (mut settled, mut fences) = (Vec::new(), Vec::new());
    for instruction in earlier.filter(|&instruction| is_queued(instruction)) {
        let is_tracked = instruction.schedule().until_written.is_some();
        if !settled.contains(&instruction.opcode()) && (is_tracked || instruction.written().meets(borrowable)) {
            settled.push(instruction.opcode());
            fences.extend((!is_tracked).then(|| instruction.with_guard(NEVER)));
        }
    }
    fences
}

impl Site {
    /// `free` are the registers that may be overwritten just before the instruction.
    pub fn new(code: Code, offset: u64, instruction: Instruction, free: Registers, needs: Needs) -> Self {
        let encoder = Encoder { architecture: code.architecture };
        let conditions = [instruction.guard(), instruction.read_condition()].into_iter().flatten();
        let operands =
            conditions.fold(needs.operands, |all, (index, _)| all | Registers::span(Bank::Predicate, index, 1));
        let borrowable = Registers::span(Bank::General, STACK_POINTER + 1, REGISTERS_NEEDED - 4)
            | Registers::span(Bank::Predicate, 0, Bank::Predicate.size());
        let (free, borrowable) = (free & !operands, borrowable & !operands & !free);
        let in_order = |bank| free.indices(bank).chain(borrowable.indices(bank));

        let mut predicates = in_order(Bank::Predicate);
        let predicates = [(); 2].map(|()| predicates.next().expect("an instruction has at most two conditions"));
        let borrowed = predicates.iter().filter(|&&index| !free.contains(Bank::Predicate, index));
        let borrowed = borrowed.fold(0, |mask, index| mask | 1 << index);
        let has_constant = needs.reads_constants && !reads_constants(code.architecture);
        let starts_pair = |set: Registers| move |&low: &u32| low % 2 == 0 && set.contains(Bank::General, low + 1);
        let pair = [free, free | borrowable].into_iter().filter(|_| needs.has_pair);
        let pair = pair.flat_map(|set| set.indices(Bank::General).find(starts_pair(set))).next();
        let mut registers = Vec::from_iter(pair.into_iter().flat_map(|low| [low, low + 1]));
        let more = needs.registers + usize::from(has_constant) + usize::from(borrowed != 0) - registers.len();
        registers.extend(in_order(Bank::General).filter(|&index| pair != Some(index & !1)).take(more));

        let borrowed_registers = registers.iter().copied().filter(|&own| !free.contains(Bank::General, own)).collect();
        let borrowed_predicates = registers.get(needs.registers).filter(|_| borrowed != 0).map(|&own| (own, borrowed));
        let mut assembler = Assembler::new(encoder, registers.last().copied().filter(|_| has_constant));
        let (resume, stopped, fences) = (assembler.label(), assembler.label(), fences(code, offset));
        let (calls, has_test, has_saved) = Default::default();
        Self {
            assembler,
            encoder,
            instruction,
            registers,
            predicates,
            resume,
            offset,
            borrowed_registers,
            borrowed_at: if needs.is_leaf { -(LEAF_STACK as i32) } else { BORROWED },
            borrowed_predicates,
            fences,
            stopped,
            calls,
            has_test,
            has_saved,
        }
    }

    /// Whether it keeps registers on the stack.
    pub fn uses_stack(&self) -> bool {
        !self.borrowed_registers.is_empty()
    }

    pub fn push(&mut self, instruction: Instruction) {
        self.assembler.push(instruction);
    }

    /// The patch in which `decide` runs for the warps that fail `test`. With `may_stop`, it calls a routine that logs.
    pub fn with_test(mut self, may_stop: bool, test: impl FnOnce(&mut Self), decide: impl FnOnce(&mut Self)) -> Patch {
        let slow = self.assembler.label();
        self.has_test = true;
        if may_stop {
            self.stop();
        }
        self.assembler.place(slow);
        decide(&mut self);
        self.assembler.branch(self.resume);
        let entry = self.borrow();
        test(&mut self);
        self.branch_on_vote(true, slow);
        self.finish(entry)
    }

    /// The patch in which `decide` runs for every warp.
    pub fn without_test(mut self, may_stop: bool, decide: impl FnOnce(&mut Self)) -> Patch {
        if may_stop {
            self.stop();
        }
        let entry = self.borrow();
        decide(&mut self);
        self.finish(entry)
    }

    /// Branches if the first predicate holds in some lane, or if it holds in none.
    pub fn branch_on_vote(&mut self, if_any: bool, label: Label) {
        let [own, any] = self.predicates;
        self.push(self.encoder.vote(RZ, any, holds(own)));
        self.assembler.branch_if(Some((any, if_any)), label);
    }

    /// The end of a warp with the finding that stops the kernel. It has the program's registers again.
    fn stop(&mut self) {
        let (waiting, [_, traps]) = (self.assembler.label(), self.predicates);
        self.assembler.place(self.stopped);
        self.give_back(!(1 << traps));
        self.assembler.place(waiting);
        self.assembler.push_if(holds(traps), self.encoder.trap());
        self.push(self.encoder.sleep(SLEEP_NANOSECONDS));
        self.assembler.branch(waiting);
    }

    /// Waits until none of the program's instructions is still using a register.
    fn drain(&mut self, is_late: bool) {
        self.assembler.wait_for_program();
        if !is_late {
            self.assembler.pause();
        }
        let settled = self.assembler.label();
        self.fences.clone().into_iter().for_each(|fence| self.push(fence));
        self.assembler.place(settled);
    }

    /// Returns the index at which the lanes enter.
    fn borrow(&mut self) -> usize {
        let entry = self.assembler.len();
        if !self.borrowed_registers.is_empty() {
            self.drain(false);
        }
        for (place, register) in (self.borrowed_at..).step_by(4).zip(self.borrowed_registers.clone()) {
            self.push(self.encoder.store_local(STACK_POINTER, place, register, 1));
        }
        if let Some((keeper, _)) = self.borrowed_predicates {
            // The test of an mbarrier, for one, writes its predicate long after it has issued.
            self.assembler.wait_for_program();
            self.push(self.encoder.save_predicates(keeper));
        }
        entry
    }

    fn give_back(&mut self, predicates: u32) {
        if let Some((keeper, mask)) = self.borrowed_predicates {
            self.push(self.encoder.restore_predicates(keeper, mask & predicates));
        }
        for (place, register) in (self.borrowed_at..).step_by(4).zip(self.borrowed_registers.clone()) {
            self.push(self.encoder.load_local(register, 1, STACK_POINTER, place));
        }
    }

    fn finish(mut self, entry: usize) -> Patch {
        self.assembler.place(self.resume);
        self.give_back(u32::MAX);
        Patch { offset: self.offset, before: self.assembler.finish(), entry, calls: self.calls, ..Patch::default() }
    }

    /// Leaves a word on the stack for the routine. `temporary` is used unless the word is in a register.
    pub fn pass(&mut self, position: usize, word: Side, temporary: u32) {
        let register = self.in_register(word, temporary);
        self.push(self.encoder.store_local(STACK_POINTER, ARGUMENTS + 4 * position as i32, register, 1));
    }

    pub fn in_register(&mut self, word: Side, temporary: u32) -> u32 {
        word.plain_register().unwrap_or_else(|| {
            self.push(self.encoder.copy(temporary, word));
            temporary
        })
    }

    /// Saves the registers in which a routine gets its arguments. They keep their values until they are written.
    pub fn prepare_call(&mut self) {
        if !std::mem::replace(&mut self.has_saved, true) {
            self.drain(self.has_test);
            for pair in [ADDRESS, RETURN] {
                self.push(self.encoder.store_local(STACK_POINTER, saved_at(pair), pair, 2));
            }
        }
    }

    /// The predicate of the lanes in which the instruction uses memory. It may use the second predicate and [`RETURN`].
    pub fn accessing_lanes(&mut self, condition: Guard) -> Guard {
        let (encoder, [_, outcome], guard) = (self.encoder, self.predicates, self.instruction.guard());
        if self.instruction.bulk_copy().is_some() {
            self.push(encoder.copy_uniform_predicate(outcome, guard));
        } else if self.instruction.addressing_lanes() != u32::MAX {
            let count = Side::Immediate(self.instruction.addressing_lanes().count_ones());
            self.push(encoder.read_special(RETURN, Special::Lane));
            self.push(encoder.compare(outcome, RETURN, Order::Less, count, Join::And(guard)));
        } else if condition.is_some() {
            self.push(encoder.combine(outcome, [guard, condition, None], INPUTS[0] & INPUTS[1]));
        } else {
            return guard;
        }
        holds(outcome)
    }

    /// Gives the routine this word, and enables it in these lanes.
    pub fn describe(&mut self, word: u32, lanes: Guard) {
        if lanes.is_some() {
            self.push(self.encoder.copy(SITE, Side::Immediate(word)));
        }
        self.assembler.push_if(lanes, self.encoder.copy(SITE, Side::Immediate(word | SiteWord::ENABLED.mask())));
    }

    /// Calls the routine at this offset, and takes the program's registers back.
    pub fn call(&mut self, routine: u64, may_stop: bool) {
        let (encoder, [goes_on, traps]) = (self.encoder, self.predicates);
        self.calls.push((self.assembler.len(), routine));
        // The trampoline's layout puts the real offset here.
        self.push(encoder.copy(RETURN, Side::Immediate(1)));
        self.push(encoder.call(0));
        for (predicate, outcome) in [(goes_on, Outcome::GoOn), (traps, Outcome::Trap)].into_iter().filter(|_| may_stop)
        {
            self.push(encoder.compare(predicate, ADDRESS, Order::Equal, Side::Immediate(outcome as u32), Join::Alone));
        }
        for pair in [ADDRESS, RETURN] {
            self.push(encoder.load_local(pair, 2, STACK_POINTER, saved_at(pair)));
        }
        if may_stop {
            self.assembler.branch_if(fails(goes_on), self.stopped);
        }
    }
}
