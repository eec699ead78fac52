//! The check for NaNs and infinities.
//!
//! An instruction whose result is not finite is only noted, as the thread's maker, since the result may be thrown away.
//! The finding is a store of such a value to global memory. The steps of a product of matrices are too many to check,
//! but what they make stays bad, so it is seen where it is next used.

use std::ops::Range;

use check_layout::record::Site as SiteWord;

use super::addresses::address_registers;
use super::floats::{Computed, Content, Floats};
use super::nan_routines::{FORMAT, FROM_OTHERS, FROM_PRODUCT, log_store, note_maker};
use super::routine::{SITE, fails, holds};
use super::section::{Section, site_word};
use super::site::{Needs, Site};
use super::tally::{Check, Gap};
use crate::ids::Bank;
use crate::rewrite::values::{Domain, Values, follow};
use crate::sass::encode_data::{Guard, INPUTS, Join, NEVER, Order, RZ};
use crate::sass::logic::Side;
use crate::sass::{Access, BulkPlace, FloatOperand, FloatOperation, Format, Instruction, Region, Registers};

/// How many of the allocations that a kernel's parameters point into are listed, to be searched after a finding.
pub(super) const INPUTS_LISTED: u32 = 8;

/// The format of what a store writes, from the word that names the store in a record.
pub fn stored_format(site: u32) -> Format {
    Format::ALL[FORMAT.get(site) as usize]
}

fn store_bits(Computed { format, is_product, is_from_others }: Computed) -> u32 {
    (format as u32) << FORMAT.shift
        | u32::from(is_product) << FROM_PRODUCT.shift
        | u32::from(is_from_others) << FROM_OTHERS.shift
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Wanted {
    NotFinite,
    Nan,
}

/// The numbers in a register. With `is_half_used`, only the lower of two short ones counts.
#[derive(Debug, Clone, Copy)]
struct Numbers {
    register: u32,
    format: Format,
    is_half_used: bool,
}

/// Returns the last of the instructions that set `outcome` if one of the numbers is of the wanted kind.
fn start_test(site: &mut Site, numbers: Numbers, wanted: Wanted, outcome: u32, join: Join) -> Instruction {
    let (encoder, Numbers { register, format, is_half_used }) = (site.encoder, numbers);
    if format == Format::Single {
        let order = if wanted == Wanted::Nan { Order::Unordered } else { Order::NotLessOrUnordered };
        return encoder.compare_with_infinity(outcome, register, order, join);
    }
    // The sum carries into the sign if the magnitude is that of an infinity or more, or if it is more.
    let (signs, temporary) = (format.signs(), site.registers[0]);
    let ones = if wanted == Wanted::Nan { signs >> signs.trailing_zeros() } else { 0 };
    site.push(encoder.and(temporary, register, Side::Immediate(!signs)));
    site.push(encoder.add(temporary, temporary, Side::Immediate(signs - format.infinities() - ones)));
    site.push(encoder.and(temporary, temporary, Side::Immediate(if is_half_used { signs & 0xffff } else { signs })));
    encoder.compare(outcome, temporary, Order::Unequal, Side::ZERO, join)
}

/// `join` is for the first of the numbers alone.
fn test_any(site: &mut Site, all: &[Numbers], wanted: Wanted, outcome: u32, mut join: Join) {
    for &numbers in all {
        let last = start_test(site, numbers, wanted, outcome, std::mem::replace(&mut join, Join::Or(holds(outcome))));
        site.push(last);
    }
}

/// Sets the first predicate in the lanes that execute the instruction, and in which a number is not finite.
fn test_lanes(site: &mut Site, all: &[Numbers]) {
    let ([own, _], guard) = (site.predicates, site.instruction.guard());
    test_any(site, all, Wanted::NotFinite, own, Join::And(guard));
    if all.len() > 1 && guard.is_some() {
        site.push(site.encoder.combine(own, [holds(own), guard, None], INPUTS[0] & INPUTS[1]));
    }
}

/// Executes the instruction into the site's own registers, which leaves its operands as they are.
fn compute_copy(site: &mut Site, operation: &FloatOperation) -> Numbers {
    site.push(site.instruction.with_destination(site.registers[0]));
    Numbers { register: site.registers[usize::from(operation.is_wide)], format: operation.result, is_half_used: false }
}

fn describe(site: &mut Site, word: u32, lanes: Guard, flagged_lanes: Guard) {
    site.describe(word, lanes);
    site.assembler.push_if(flagged_lanes, site.encoder.or(SITE, SITE, Side::Immediate(SiteWord::FLAG.mask())));
}

fn call_note_maker(site: &mut Site, word: u32, has_finite_operands: Guard, routine: u64) {
    site.prepare_call();
    describe(site, word, holds(site.predicates[0]), has_finite_operands);
    site.call(routine, false);
}

/// Sets the second predicate in the lanes in which an operand is not finite.
fn test_operands(site: &mut Site, operands: &[FloatOperand]) {
    let ([_, outcome], temporary) = (site.predicates, site.registers[0]);
    let mut join = Join::Alone;
    for &FloatOperand { format, upper, .. } in operands {
        let register = site.in_register(upper, temporary);
        test_any(site, &[Numbers { register, format, is_half_used: false }], Wanted::NotFinite, outcome, join);
        join = Join::Or(holds(outcome));
    }
    if operands.is_empty() {
        site.push(site.encoder.compare(outcome, RZ, Order::Unequal, Side::ZERO, join));
    }
}

/// `judged` are the operands whose being bad already means that this instruction has not made its result so.
fn check_operation(section: &mut Section, offset: u64, instruction: Instruction, judged: &[FloatOperand]) {
    let Some(operation) = instruction.float_operation() else { return };
    let needs = Needs {
        registers: 1 + usize::from(operation.is_wide),
        has_pair: operation.is_wide,
        operands: instruction.usage().reads,
        ..Needs::default()
    };
    let (routine, site) = (section.routine("maker", note_maker), section.site(offset, instruction, needs));
    let decide = |site: &mut Site| {
        let (encoder, [own, other], temporary) = (site.encoder, site.predicates, site.registers[0]);
        test_operands(site, judged);
        // An infinity that only passes through, as in a mask, is common and of no interest.
        let result = compute_copy(site, &operation);
        let keeps_nans = start_test(site, result, Wanted::Nan, own, Join::And(holds(own)));
        site.assembler.push_if(holds(other), keeps_nans);
        site.push(encoder.select(temporary, fails(other), RZ, Side::Immediate(1)));
        site.branch_on_vote(false, site.resume);
        site.push(encoder.compare(other, temporary, Order::Equal, Side::ZERO, Join::Alone));
        let words = operation.operands.iter().enumerate().flat_map(|(index, operand)| {
            let lower = (operand.format == Format::Double).then_some((2 * index, operand.lower));
            lower.into_iter().chain([(2 * index + 1, operand.upper)])
        });
        words.for_each(|(position, word)| site.pass(position, word, temporary));
        call_note_maker(site, site_word(offset, 1, 0), holds(other), routine);
    };
    let first_test = |site: &mut Site| {
        instruction.schedule().until_written.into_iter().for_each(|own| site.assembler.use_scoreboard(own));
        let result = compute_copy(site, &operation);
        test_lanes(site, &[result]);
    };
    section.add(site.with_test(false, first_test, decide));
}

/// The numbers that a store writes, by its registers that hold computed floats.
#[derive(Debug, Clone)]
struct Store {
    access: Access,
    registers: Range<u32>,
    numbers: Vec<Numbers>,
    content: Content,
}

impl Store {
    fn of(instruction: Instruction, floats: &mut Floats, before: &Values<Content>) -> Option<Self> {
        let (access, registers) = instruction.access().zip(instruction.stored_registers())?;
        let content = floats.join_all(registers.clone().map(Side::register), before);
        let numbers = registers.clone().filter_map(|register| match before.get(Side::register(register))? {
            Content::Float(Computed { format, .. }) if format.size() <= access.size => {
                Some(Numbers { register, format, is_half_used: access.size == 2 })
            }
            _ => None,
        });
        let store = Self { access, numbers: numbers.collect(), registers, content };
        (access.region != Region::Local && (content == Content::Mixed || !store.numbers.is_empty())).then_some(store)
    }

    fn site(&self, section: &mut Section, offset: u64, instruction: Instruction) -> Site {
        let values = Registers::span(Bank::General, self.registers.start, self.registers.len() as u32);
        let registers = usize::from(self.numbers.iter().any(|numbers| numbers.format != Format::Single));
        section.site(
            offset,
            instruction,
            Needs { registers, operands: values | address_registers(self.access), ..Needs::default() },
        )
    }
}

/// The product's results lose their mark in shared memory, so the store that takes them there stands as their maker.
fn check_staging(section: &mut Section, offset: u64, instruction: Instruction, store: &Store) {
    let (routine, site) = (section.routine("maker", note_maker), store.site(section, offset, instruction));
    let decide = |site: &mut Site| call_note_maker(site, site_word(offset, 1, 0), None, routine);
    section.add(site.with_test(false, |site| test_lanes(site, &store.numbers), decide));
}

fn check_store(section: &mut Section, offset: u64, instruction: Instruction, store: &Store, stored: Computed) {
    let (routine, site) = (section.routine("store", log_store), store.site(section, offset, instruction));
    let decide = |site: &mut Site| {
        let [own, has_nan] = site.predicates;
        store
            .registers
            .clone()
            .enumerate()
            .for_each(|(position, value)| site.pass(position, Side::register(value), RZ));
        test_any(site, &store.numbers, Wanted::Nan, has_nan, Join::Alone);
        site.prepare_call();
        site.address(store.access);
        describe(
            site,
            site_word(offset, store.access.size.min(16), 0) | store_bits(stored),
            holds(own),
            holds(has_nan),
        );
        site.call(routine, true);
    };
    section.add(site.with_test(true, |site| test_lanes(site, &store.numbers), decide));
}

enum Candidate {
    /// It has the operands that are to be judged.
    Operation(Vec<FloatOperand>),
    Store(Store),
}

fn operation_at(offset: u64, instruction: Instruction, floats: &Floats, before: &Values<Content>) -> Option<Candidate> {
    let FloatOperation { result, operands, .. } = instruction.float_operation()?;
    let is_product = |operand: &FloatOperand| before.get(operand.upper).is_some_and(Content::is_product);
    let only_widens = operands.iter().all(|operand| operand.format.size() < result.size() && !is_product(operand));
    let is_finite =
        |operand: &FloatOperand| matches!(operand.upper, Side::Immediate(word) if operand.format.is_finite(word));
    let judged = operands.iter().filter(|operand| !is_product(operand) && !is_finite(operand));
    (!only_widens && !floats.is_step_of_product(offset)).then(|| Candidate::Operation(judged.copied().collect()))
}

fn candidates(section: &Section, floats: &mut Floats) -> Vec<(u64, Instruction, Candidate)> {
    let mut found = Vec::new();
    follow(section.code, section.graph, floats, Floats::UNSET, |floats, offset, instruction, before| {
        // A helper's steps are not the user's, and the instruction that calls it has met the same trouble.
        let is_helper = || section.setting.helpers.iter().any(|helper| helper.contains(&offset));
        let operation = operation_at(offset, instruction, floats, before).filter(|_| !is_helper());
        let candidate = operation.or_else(|| Store::of(instruction, floats, before).map(Candidate::Store));
        found.extend(candidate.filter(|_| instruction.guard() != NEVER).map(|own| (offset, instruction, own)));
    });
    found
}

pub(super) fn add(section: &mut Section) {
    let mut floats = Floats::new(section.code, section.graph);
    let mut all = candidates(section, &mut floats);
    for (.., candidate) in &all {
        if let Candidate::Store(store) = candidate
            && store.access.region == Region::Shared
        {
            floats.staged = floats.join(floats.staged, store.content);
        }
    }
    if matches!(floats.staged, Content::Float(_)) {
        all = candidates(section, &mut floats);
    }
    // What such a kernel puts in shared memory goes on to global memory with no lane in between.
    let mut copies = section.code.instructions().filter_map(|(_, instruction)| instruction.bulk_copy());
    let has_bulk_stores = copies.any(|copy| !matches!(copy.destination, BulkPlace::Shared(_)));
    for (offset, instruction, candidate) in all {
        let is_staged = |store: &Store| store.access.region == Region::Shared && !has_bulk_stores;
        if matches!(&candidate, Candidate::Store(store) if is_staged(store) && !store.content.is_product()) {
            continue;
        }
        let mut outcome = section.can_check(offset);
        match candidate {
            _ if outcome.is_err() => {}
            Candidate::Operation(judged) => check_operation(section, offset, instruction, &judged),
            Candidate::Store(store) if is_staged(&store) => check_staging(section, offset, instruction, &store),
            Candidate::Store(store @ Store { content: Content::Float(stored), .. }) => {
                check_store(section, offset, instruction, &store, stored)
            }
            Candidate::Store(_) => outcome = Err(Gap::MixedFormats),
        }
        section.count(Check::Nan, outcome, 1);
    }
}
