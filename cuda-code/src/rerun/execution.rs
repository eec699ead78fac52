//! Carrying out one lane's instructions.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::rc::Rc;

use super::lane::Lane;
use super::reasons::{Compared, Flag, Reasons, all_of};
use super::registers::Registers;
use super::verdict::long_element;
use super::words::{Load, Origin, Word};
use crate::ids::Bank;
use crate::sass::logic::{Comparison, Side, Term};
use crate::sass::{Access, Effect, Flow, INSTRUCTION_SIZE, Input, Instruction, Opcode, Operand, Region};

/// A lane that has executed more instructions than this is not followed.
const MOST_STEPS: usize = 200_000;
/// The upper bits of an address in local memory are ignored.
const LOCAL_SIZE: u64 = 1 << 24;

/// What a lane did on its way.
#[derive(Debug, Default)]
pub(super) struct Trace {
    /// It has come to the call that reports the failure.
    pub has_failed: bool,
    /// The condition that last chose its way.
    pub decision: Flag,
    /// The offset of each branch that had such a condition, and whether it was taken.
    pub choices: Vec<(u64, bool)>,
    /// Its comparisons of values from memory, in order.
    pub comparisons: Vec<Rc<Compared>>,
    /// The addresses of the elements that have been compared as numbers of eight bytes.
    pub long_elements: HashSet<u64>,
    /// The global memory that it has written, with the pointer that each address was from.
    pub stored: Vec<(Range<u64>, Origin<u64>)>,
}

struct Execution<'a> {
    lane: &'a mut dyn Lane,
    registers: Registers,
    /// A word that is missing is unknown.
    local: HashMap<u64, Word>,
    /// The offsets of the calls that have not returned, outermost first.
    calls: Vec<u64>,
    trace: Trace,
}

/// Follows a lane from the offset `entry` until it is in just these calls, or its way is unknown, or it ends.
pub(super) fn execute(lane: &mut dyn Lane, entry: u64, calls: &[u64]) -> Trace {
    let (registers, local, trace) = Default::default();
    let mut execution = Execution { lane, registers, local, calls: Vec::new(), trace };
    let mut offset = entry;
    for _ in 0..MOST_STEPS {
        let next = execution.step(offset);
        execution.trace.has_failed = execution.calls == calls;
        let Some(next) = next.filter(|_| !execution.trace.has_failed) else { break };
        offset = next;
    }
    tracing::debug!(at = format_args!("{:#x}", offset.wrapping_sub(entry)), "a rerun has ended");
    execution.trace
}

impl Execution<'_> {
    /// Returns the offset of the next instruction.
    fn step(&mut self, offset: u64) -> Option<u64> {
        let ((instruction, is_exact), next) = (self.lane.instruction(offset)?, offset + INSTRUCTION_SIZE);
        let guard = self.registers.flag(instruction.condition(12));
        if matches!(instruction.flow(), Flow::Branch(_) | Flow::Elsewhere | Flow::Trap) {
            return self.transfer(instruction, offset, guard);
        }
        if guard.value != Some(false) {
            self.execute(instruction, is_exact && guard.value.is_some())?;
        }
        Some(next)
    }

    fn transfer(&mut self, instruction: Instruction, offset: u64, guard: Flag) -> Option<u64> {
        const BOTH: u8 = 0xc0;
        let (opcode, next) = (instruction.opcode(), offset + INSTRUCTION_SIZE);
        // Some branches depend on a uniform register, or on whether the warp has diverged.
        if opcode == Opcode::BRA && (instruction.field(32, 2) != 0 || instruction.flag(91)) {
            return None;
        }
        let taken = Flag::join(&[guard, self.registers.flag(instruction.condition(87)), Flag::constant(true)], BOTH);
        let is_taken = taken.value?;
        if taken.reasons.as_ref().is_none_or(|reasons| !reasons.is_empty()) {
            self.trace.decision = taken;
            self.trace.choices.push((offset, is_taken));
        }
        let target = next.wrapping_add_signed(instruction.branch_distance());
        match opcode {
            _ if !is_taken => Some(next),
            Opcode::BRA => Some(target),
            Opcode::CALL_REL | Opcode::CALL_ABS => {
                self.calls.push(offset);
                (opcode == Opcode::CALL_REL).then_some(target)
            }
            Opcode::RET => Some(self.calls.pop()? + INSTRUCTION_SIZE),
            _ => None,
        }
    }

    /// Unless `is_certain`, the lane may have skipped it or had another operand, so all that it would write becomes
    /// unknown.
    fn execute(&mut self, instruction: Instruction, is_certain: bool) -> Option<()> {
        // These write registers that are not counted from their destination.
        if instruction.opcode().is_warpgroup() || instruction.opcode() == Opcode::LDG_256 {
            return None;
        }
        let results = self.results(instruction, is_certain);
        self.registers.forget(instruction);
        for (bank, index, word, reasons) in results.into_iter().filter(|_| is_certain) {
            self.registers.set(bank, index, word, reasons);
        }
        Some(())
    }

    fn results(&mut self, instruction: Instruction, is_certain: bool) -> Vec<(Bank, u32, Word, Reasons)> {
        let bank = if instruction.is_uniform() { Bank::Uniform } else { Bank::General };
        let (predicates, first) = (instruction.predicate_bank(), instruction.field(16, 8) as u32);
        let in_order = |words: Vec<Word>| (first..).zip(words).map(|(index, word)| (bank, index, word, None)).collect();
        if let Some(access) = instruction.access() {
            in_order(self.use_memory(instruction, access, is_certain))
        } else if let Some(logic) = instruction.logic() {
            let terms = logic.terms.map(|term| self.term(term));
            let outcomes = logic.outcomes.map(|(index, table)| (index, Flag::join(&terms, table)));
            outcomes
                .map(|(index, flag)| (predicates, index, Word::plain(flag.value.map(u32::from)), flag.reasons))
                .into()
        } else if let Some(source) = instruction.uniform_copy_source() {
            in_order(vec![self.read(Input::Register(Bank::General, source))])
        } else if let Some(estimate) = instruction.division_step(&mut |input| self.read(input).value) {
            let input = instruction.second_side().map(|side| self.side(side)).unwrap_or_default();
            // Whatever is computed from a converted value is no longer that element.
            let loaded = if input.loaded == Origin::Nothing { Origin::Nothing } else { Origin::Several };
            in_order(estimate.into_iter().map(|value| Word { loaded, ..Word::plain(Some(value)) }).collect())
        } else {
            let places = (first..first + 4).map(|index| (bank, index));
            let places = places.chain((0..predicates.size()).map(|index| (predicates, index)));
            let written = places.filter(|&(bank, index)| instruction.may_write(bank, index));
            let result = |(bank, index)| {
                let (word, reasons) = self.compute(instruction, bank, index);
                (bank, index, word, reasons)
            };
            written.map(result).collect()
        }
    }

    fn compute(&mut self, instruction: Instruction, bank: Bank, index: u32) -> (Word, Reasons) {
        let (mut word, mut reasons) = (Word::default(), Vec::new());
        let value = instruction.result(bank, index, &mut |input| {
            let read = self.read(input);
            reasons.push(self.reasons(input));
            // Pairs start at even registers, and their upper words have no part in the lower word of a result.
            if !(instruction.works_on_pairs() && matches!(input, Input::Register(_, own) if own % 2 > index % 2)) {
                word.absorb(read);
            }
            read.value
        });
        // A sign, like a predicate, only chooses among values.
        if instruction.takes_sign() && value.is_some() {
            let signed = self.side(instruction.register_side(64, instruction.is_uniform()));
            return (Word::plain(value), Flag::of(Compared::sign_of(signed)).reasons);
        }
        let fewest = self.bitwise(instruction).filter(|flag| flag.value == value.map(|value| value != 0));
        (Word { value, ..word }, fewest.map_or_else(|| all_of(reasons), |flag| flag.reasons))
    }

    /// The outcome of an instruction that joins the outcomes of comparisons which are kept in words.
    fn bitwise(&mut self, instruction: Instruction) -> Option<Flag> {
        let (sides, table) = instruction.bitwise()?;
        let [first, second, third] = sides.map(|side| {
            let value = Some(self.side(side).value.filter(|&value| value <= 1)? == 1);
            Some(Flag { value, reasons: self.reasons_of_side(side) })
        });
        Some(Flag::join(&[first?, second?, third?], table))
    }

    fn read(&mut self, input: Input) -> Word {
        match input {
            Input::Register(bank, index) => self.registers.get(bank, index).0,
            Input::Constant(bank, offset, size) => {
                let is_pointer = bank == 0 && self.lane.is_pointer(offset);
                let pointer = if is_pointer { Origin::One(offset) } else { Origin::Nothing };
                Word { pointer, ..Word::plain(self.lane.constant(bank, offset, size)) }
            }
            Input::Special(number) => Word::plain(self.lane.special(number)),
        }
    }

    fn reasons(&self, input: Input) -> Reasons {
        let Input::Register(bank, index) = input else { return None };
        self.registers.get(bank, index).1
    }

    fn side(&mut self, side: Side) -> Word {
        match side {
            Side::Immediate(value) => Word::plain(Some(value)),
            Side::Read(input) => self.read(input),
        }
    }

    fn reasons_of_side(&self, side: Side) -> Reasons {
        match side {
            Side::Immediate(_) => Some(Vec::new()),
            Side::Read(input) => self.reasons(input),
        }
    }

    fn term(&mut self, term: Term) -> Flag {
        match term {
            Term::Condition(condition) => self.registers.flag(condition),
            Term::Comparison(comparison) => {
                let flag = self.compare(comparison).unwrap_or_default();
                for compared in flag.reasons.iter().flatten().filter(|compared| compared.uses_memory()) {
                    self.trace.long_elements.extend(long_element(compared));
                    self.trace.comparisons.push(compared.clone());
                }
                let is_short = !comparison.is_wide && comparison.lower_half.is_none();
                // The test of a word that holds an outcome has the reasons of that outcome.
                let kept = all_of(comparison.sides.map(|side| self.reasons_of_side(side))).filter(|_| is_short);
                Flag { reasons: kept.or(flag.reasons), ..flag }
            }
        }
    }

    fn compare(&mut self, Comparison { sides, domain, orders, is_wide, lower_half }: Comparison) -> Option<Flag> {
        let words = sides.map(|side| self.side(side));
        let has_immediate = matches!(sides[1], Side::Immediate(_));
        let mut own = Compared { sides: words.map(|word| vec![word]), domain, orders, has_immediate };
        for (side, words) in sides.into_iter().zip(&mut own.sides).filter(|_| is_wide) {
            words.push(self.side(side.upper_word(domain)?));
        }
        own.sides.iter().flatten().all(|word| word.value.is_some()).then_some(())?;
        let Some(lower) = lower_half.map(|condition| self.registers.flag(condition)) else {
            return Some(Flag::of(own));
        };
        let value = if words[0].value == words[1].value { lower.value } else { Some(own.holds()) };
        Some(match lower.reasons.as_deref() {
            Some([low]) if low.orders == orders && low.sides[0].len() == 1 && lower.value == Some(low.holds()) => {
                let sides = [0, 1].map(|side| vec![low.sides[side][0], words[side]]);
                Flag { value, ..Flag::of(Compared { sides, has_immediate: low.has_immediate, ..own }) }
            }
            _ => Flag { value, reasons: None },
        })
    }

    /// Where an access goes, and the pointer that its address is from.
    fn locate(&mut self, access: Access) -> Option<(Region, u64, Origin<u64>)> {
        let (mut address, mut all) = (access.offset as u64, Word::default());
        for (bank, operand, scale) in
            [(Bank::General, access.register, access.scale), (Bank::Uniform, access.uniform, 1)]
        {
            let Some(Operand { index, is_wide }) = operand else { continue };
            let low = self.read(Input::Register(bank, index));
            let high = if is_wide { self.read(Input::Register(bank, index + 1)).value? } else { 0 };
            address = address.wrapping_add((u64::from(high) << 32 | u64::from(low.value?)).wrapping_mul(scale));
            all.absorb(low);
        }
        let (region, address) = match access.region {
            Region::Generic => self.lane.resolve(address)?,
            region => (region, address),
        };
        Some((region, if region == Region::Local { address % LOCAL_SIZE } else { address }, all.pointer))
    }

    /// Returns the words that it loads. Other threads write shared memory, so what is read there is unknown.
    fn use_memory(&mut self, instruction: Instruction, access: Access, is_certain: bool) -> Vec<Word> {
        // A load with a second predicate, and a copy to shared memory, do not simply fill their registers.
        let is_plain = matches!(instruction.opcode(), Opcode::LD | Opcode::LDG) && instruction.field(64, 4) == 0;
        let count = access.size.div_ceil(4);
        let offsets = |address: u64| (0..u64::from(count)).map(move |word| address / 4 * 4 + 4 * word);
        match (access.effect, self.locate(access)) {
            (Effect::Load, Some((Region::Global, address, pointer))) if is_plain => {
                return self.load(address, access.size, instruction.flag(73), pointer).unwrap_or_default();
            }
            (Effect::Load, Some((Region::Local, address, _))) if access.size >= 4 => {
                return offsets(address).map(|at| self.local.get(&at).copied().unwrap_or_default()).collect();
            }
            (Effect::Load, _) | (_, Some((Region::Shared, ..))) => {}
            (_, Some((Region::Local, address, _))) => {
                let is_known = is_certain && access.size >= 4 && instruction.opcode() == Opcode::STL;
                for (word, at) in (0..).zip(offsets(address)) {
                    let register =
                        instruction.register_at(32).map(|first| Input::Register(Bank::General, first + word));
                    let value = register.map_or(Word::plain(Some(0)), |register| self.read(register));
                    self.local.insert(at, if is_known { value } else { Word::default() });
                }
            }
            (_, Some((_, address, pointer))) => {
                self.trace.stored.push((address..address.saturating_add(access.size.into()), pointer))
            }
            (_, None) if access.region == Region::Shared => {}
            (_, None) => {
                self.local.retain(|_, _| access.region == Region::Global);
                self.trace.stored.extend((access.region != Region::Local).then_some((0..u64::MAX, Origin::Several)));
            }
        }
        Vec::new()
    }

    fn load(&mut self, address: u64, size: u32, is_signed: bool, pointer: Origin<u64>) -> Option<Vec<Word>> {
        let mut bytes = self.lane.global(address, size).filter(|_| address.checked_add(16).is_some())?;
        let is_negative = is_signed && size < 4 && bytes.last()?.cast_signed() < 0;
        bytes.resize(16, if is_negative { 0xff } else { 0 });
        let words = std::array::from_fn(|word| u32::from_le_bytes(bytes.as_chunks().0[word]));
        let load = Load { address, size, words, pointer };
        let word = |index: usize| Word { loaded: Origin::One((load, 1 << index)), ..Word::plain(Some(words[index])) };
        Some((0..size.div_ceil(4) as usize).map(word).collect())
    }
}
