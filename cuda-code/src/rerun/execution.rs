//! Carrying out one lane's instructions.

use std::collections::HashMap;
use std::ops::Range;

use super::lane::Lane;
use super::reasons::{Compared, Flag};
use super::verdict::{Culprit, verdict};
use super::words::{Load, Origin, Word};
use crate::ids::Bank;
use crate::sass::logic::{Comparison, Condition, Side, Term};
use crate::sass::{Access, Effect, Flow, INSTRUCTION_SIZE, Input, Instruction, Opcode, Operand, Region};

/// A lane that has executed more instructions than this is not followed.
const MOST_STEPS: usize = 200_000;
/// A function leaves the registers from this one on as it found them.
const FIRST_PRESERVED_REGISTER: u32 = 16;
/// The upper bits of an address in local memory are ignored.
const LOCAL_SIZE: u64 = 1 << 24;

struct Execution<'a> {
    lane: &'a mut dyn Lane,
    /// A register or a word of local memory that is missing is unknown.
    words: HashMap<(Bank, u32), Word>,
    flags: HashMap<(Bank, u32), Flag>,
    local: HashMap<u64, Word>,
    /// The global memory that the lane has written.
    stored: Vec<Range<u64>>,
    /// The offsets of the calls that have not returned, outermost first.
    calls: Vec<u64>,
    /// The condition that last chose the lane's way.
    decision: Flag,
}

/// Follows a lane from the offset `entry` to the call that reports a failed assertion.
///
/// `calls` has the offsets of the calls that the lane is really in, outermost first, and ends with that one. There is
/// no answer unless the rerun arrives there too.
pub fn rerun(lane: &mut dyn Lane, entry: u64, calls: &[u64]) -> Option<Culprit> {
    let (words, flags, local, stored, decision) = Default::default();
    let mut execution = Execution { lane, words, flags, local, stored, calls: Vec::new(), decision };
    let mut offset = entry;
    for _ in 0..MOST_STEPS {
        let next = execution.step(offset);
        if execution.calls == calls {
            let culprit = verdict(execution.decision.reasons.as_deref()?, execution.lane)?;
            let bytes = culprit.address..culprit.address + u64::from(culprit.size);
            return (!execution.may_have_changed(&bytes)).then_some(culprit);
        }
        offset = next.or_else(|| {
            tracing::debug!(at = format_args!("{:#x}", offset - entry), "the rerun cannot tell where the lane went");
            None
        })?;
    }
    None
}

impl Execution<'_> {
    /// Whether the lane has written these bytes, or a register shows that it read something else there.
    fn may_have_changed(&mut self, bytes: &Range<u64>) -> bool {
        let overlaps = |other: &Range<u64>| other.start < bytes.end && bytes.start < other.end;
        let differs = |(&(bank, index), word): (&(Bank, u32), &Word)| match (word.loaded, word.value) {
            (Origin::One((load, _)), Some(value)) if bank == Bank::General && index >= FIRST_PRESERVED_REGISTER => {
                overlaps(&(load.address..load.address + u64::from(load.size)))
                    && self.lane.preserved_register(index).is_some_and(|real| real != value)
            }
            _ => false,
        };
        self.stored.iter().any(overlaps) || self.words.iter().any(differs)
    }

    /// Returns the offset of the next instruction.
    fn step(&mut self, offset: u64) -> Option<u64> {
        let (instruction, next) = (self.lane.instruction(offset)?, offset + INSTRUCTION_SIZE);
        let guard = self.flag(instruction.condition(12));
        if matches!(instruction.flow(), Flow::Branch(_) | Flow::Elsewhere | Flow::Trap) {
            return self.transfer(instruction, offset, guard);
        }
        if guard.value != Some(false) {
            self.execute(instruction, guard.value.is_some())?;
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
        let taken = Flag::join(&[guard, self.flag(instruction.condition(87)), Flag::constant(true)], BOTH);
        let is_taken = taken.value?;
        if taken.reasons.as_ref().is_none_or(|reasons| !reasons.is_empty()) {
            self.decision = taken;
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

    /// Unless `is_certain`, the lane may have skipped it, so all that it would write becomes unknown.
    fn execute(&mut self, instruction: Instruction, is_certain: bool) -> Option<()> {
        let (bank, predicates) = (register_bank(instruction), instruction.predicate_bank());
        let first = instruction.field(16, 8) as u32;
        let (mut words, mut flags) = (Vec::new(), Vec::new());
        if let Some(access) = instruction.access() {
            words = self.use_memory(instruction, access, is_certain);
        } else if let Some(logic) = instruction.logic() {
            let terms = logic.terms.map(|term| self.term(term));
            flags.extend(logic.outcomes.map(|(index, table)| (index, Flag::join(&terms, table))));
        } else if let Some(source) = instruction.uniform_copy_source() {
            words.push(self.read(Input::Register(Bank::General, source)));
        } else if let Some(estimate) = instruction.division_step(&mut |input| self.read(input).value) {
            let input = instruction.second_side().map(|side| self.side(side)).unwrap_or_default();
            // Whatever is computed from a converted value is no longer that element.
            let loaded = if input.loaded == Origin::Nothing { Origin::Nothing } else { Origin::Several };
            words.extend(estimate.into_iter().map(|value| Word { loaded, ..Word::plain(Some(value)) }));
        } else {
            let written = (first..first + 4).take_while(|&index| instruction.may_write(bank, index));
            words.extend(written.map(|index| self.compute(instruction, bank, index)));
            let written = (0..predicates.size()).filter(|&index| instruction.may_write(predicates, index));
            flags.extend(written.map(|index| {
                let value = self.compute(instruction, predicates, index).value.map(|value| value != 0);
                (index, Flag { value, reasons: None })
            }));
        }
        // These write registers that are not counted from their destination.
        if instruction.opcode().is_warpgroup() || instruction.opcode() == Opcode::LDG_256 {
            return None;
        }
        self.words.retain(|&(own, index), _| own != bank || !instruction.may_write(bank, index));
        self.flags.retain(|&(own, index), _| own != predicates || !instruction.may_write(predicates, index));
        if is_certain {
            self.words.extend((first..).zip(words).map(|(index, word)| ((bank, index), word)));
            self.flags.extend(flags.into_iter().map(|(index, flag)| ((predicates, index), flag)));
        }
        Some(())
    }

    fn compute(&mut self, instruction: Instruction, bank: Bank, index: u32) -> Word {
        let mut word = Word::default();
        word.value = instruction.result(bank, index, &mut |input| {
            let read = self.read(input);
            // Pairs start at even registers, and their upper words have no part in the lower word of a result.
            let is_upper =
                matches!(input, Input::Register(_, own) if own % 2 > index % 2) && instruction.works_on_pairs();
            // A sign, like a predicate, only chooses among values.
            if !is_upper && !instruction.copies_sign() {
                word.absorb(read);
            }
            read.value
        });
        word
    }

    fn read(&mut self, input: Input) -> Word {
        match input {
            Input::Register(bank, index) if bank.is_predicate() => {
                Word::plain(self.flags.get(&(bank, index)).and_then(|flag| flag.value).map(u32::from))
            }
            Input::Register(bank, index) => self.words.get(&(bank, index)).copied().unwrap_or_default(),
            Input::Constant(bank, offset, size) => {
                let pointer =
                    if bank == 0 && self.lane.is_pointer(offset) { Origin::One(offset) } else { Origin::Nothing };
                Word { pointer, ..Word::plain(self.lane.constant(bank, offset, size)) }
            }
            Input::Special(number) => Word::plain(self.lane.special(number)),
        }
    }

    fn side(&mut self, side: Side) -> Word {
        match side {
            Side::Immediate(value) => Word::plain(Some(value)),
            Side::Read(input) => self.read(input),
        }
    }

    fn flag(&self, Condition { register, is_negated }: Condition) -> Flag {
        let flag = register.map_or(Flag::constant(true), |key| self.flags.get(&key).cloned().unwrap_or_default());
        Flag { value: flag.value.map(|value| value != is_negated), ..flag }
    }

    fn term(&mut self, term: Term) -> Flag {
        match term {
            Term::Condition(condition) => self.flag(condition),
            Term::Comparison(comparison) => self.compare(comparison).unwrap_or_default(),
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
        let Some(lower) = lower_half.map(|condition| self.flag(condition)) else { return Some(Flag::of(own)) };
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
            (_, Some((_, address, _))) => self.stored.push(address..address.saturating_add(access.size.into())),
            (_, None) if access.region == Region::Shared => {}
            (_, None) => {
                self.local.retain(|_, _| access.region == Region::Global);
                self.stored.extend((access.region != Region::Local).then_some(0..u64::MAX));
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

fn register_bank(instruction: Instruction) -> Bank {
    if instruction.is_uniform() { Bank::Uniform } else { Bank::General }
}
