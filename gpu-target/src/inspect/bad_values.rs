//! The element of memory that has made an assertion fail.

use std::collections::HashMap;

use cuda_code::rerun::{self, Culprit, Number, rerun};
use cuda_code::sass::{INSTRUCTION_SIZE, Instruction, Region};
use gimli::constants::{DW_ATE_float, DW_ATE_unsigned, DW_ATE_unsigned_char};

use super::accesses::APERTURE_SIZE;
use super::arguments::argument_name;
use super::frames::{CallFrame, call_stack};
use super::pointers::{ArgumentWord, argument_words, is_mapped};
use super::register_recovery::{Past, RegisterRecovery};
use crate::device::types::{Apertures, Warp};
use crate::expression::number::Number as Shown;
use crate::findings::{BadValue, Element, Relation};
use crate::modules::code::Code;
use crate::state::machine::Machine;

/// Each read of a live GPU takes time, so a lane that has made more is not followed.
const MOST_READS: usize = 4096;

struct StoppedLane<'a> {
    past: &'a Past,
    recovery: RegisterRecovery<'a>,
    pointers: &'a [ArgumentWord],
    apertures: Option<Apertures>,
    constants: HashMap<(u32, u64, u32), Option<u32>>,
    loads: HashMap<(u64, u32), Option<Vec<u8>>>,
    reads: usize,
}

impl StoppedLane<'_> {
    fn may_read(&mut self) -> bool {
        self.reads += 1;
        self.reads <= MOST_READS
    }
}

impl rerun::Lane for StoppedLane<'_> {
    fn instruction(&mut self, offset: u64) -> Option<(Instruction, bool)> {
        let loaded = self.past.loaded_instruction(offset);
        Some((loaded.or(self.past.instruction(offset))?, loaded.is_some()))
    }

    fn constant(&mut self, bank: u32, offset: u64, size: u32) -> Option<u32> {
        if !self.constants.contains_key(&(bank, offset, size)) {
            let value = self.may_read().then(|| self.recovery.constant(bank, offset, size as usize)).flatten();
            self.constants.insert((bank, offset, size), value);
        }
        self.constants[&(bank, offset, size)]
    }

    fn special(&mut self, number: u64) -> Option<u32> {
        self.recovery.special(number)
    }

    fn global(&mut self, address: u64, size: u32) -> Option<Vec<u8>> {
        if !self.loads.contains_key(&(address, size)) {
            let bytes = self.may_read().then(|| self.recovery.global(address, size as usize)).flatten();
            self.loads.insert((address, size), bytes);
        }
        self.loads[&(address, size)].clone()
    }

    fn resolve(&self, generic: u64) -> Option<(Region, u64)> {
        let bases = self.apertures?;
        let within = |(region, base)| Some((region, generic.checked_sub(base).filter(|&at| at < APERTURE_SIZE)?));
        let near = [(Region::Local, bases.local), (Region::Shared, bases.shared)].into_iter().find_map(within);
        near.or(Some((Region::Global, generic)))
    }

    fn is_pointer(&self, offset: u64) -> bool {
        self.pointers.iter().any(|word| word.offset == offset)
    }

    fn points_to_unsigned(&self, offset: u64) -> bool {
        let target = self.pointers.iter().find(|word| word.offset == offset).and_then(|word| word.target);
        target.is_some_and(|target| [DW_ATE_unsigned, DW_ATE_unsigned_char].contains(&target.encoding))
    }
}

/// `lane` has stopped in the call that reports the failure.
pub(super) fn bad_value(machine: &mut Machine, warp: &Warp, lane: u32) -> Option<BadValue> {
    let grid = machine.grid(warp.id).ok()?;
    let kernel = machine.code_at(warp.id.at(grid.entry))?;
    let stack = call_stack(machine, CallFrame::innermost(warp, lane)).ok()?;
    let calls = stack.iter().rev().map(|after| {
        let call = machine.code_at(warp.id.at(after.wrapping_sub(INSTRUCTION_SIZE)))?;
        (call.number == kernel.number).then_some(call)
    });
    let mut calls: Vec<Code> = calls.collect::<Option<_>>()?;
    // In a `-G` build the report passes through this helper.
    calls.pop_if(|call| call.function().is_some_and(|function| function.name == "__assert_fail"));
    let calls = Vec::from_iter(calls.iter().map(|call| call.offset));
    let mut pointers = argument_words(machine, warp);
    pointers.retain(|word| is_mapped(machine, word.value));

    let past = Past::around(machine, warp.id.device, &kernel, None)?;
    let (recovery, apertures) = (RegisterRecovery::new(machine, &past, warp, lane), grid.apertures);
    let (constants, loads, reads) = Default::default();
    let mut stopped = StoppedLane { past: &past, recovery, pointers: &pointers, apertures, constants, loads, reads };
    let culprit = rerun(&mut stopped, kernel.offset, &calls)?;
    let pointer = pointers.iter().find(|word| Some(word.offset) == culprit.pointer);
    // Code that reads a part of an element, or a float as an integer, has not compared that element's value.
    let is_other = pointer.and_then(|word| word.target).is_some_and(|target| {
        let is_float = target.encoding == DW_ATE_float;
        target.size > 1 && (target.size, is_float) != (culprit.size.into(), matches!(culprit.value, Number::Real(_)))
    });
    let element = pointer.and_then(|word| {
        let distance = culprit.address.checked_sub(word.value).filter(|bytes| bytes % u64::from(culprit.size) == 0)?;
        Some(Element {
            argument: argument_name(&kernel, word.number),
            pointer_offset: (!word.is_whole_argument).then_some(word.offset_in_argument),
            index: distance / u64::from(culprit.size),
        })
    });
    (!is_other).then(|| describe(&culprit, element))
}

fn describe(culprit: &Culprit, element: Option<Element>) -> BadValue {
    let text = |number| match number {
        Number::Whole(whole) => whole.to_string(),
        Number::Real(real) => Shown::Single(real).to_string(),
    };
    BadValue {
        value: text(culprit.value),
        computed: culprit.computed.map(text),
        relation: match culprit.relation {
            rerun::Relation::Below => Relation::Below,
            rerun::Relation::AtMost => Relation::NotAbove,
            rerun::Relation::Equal => Relation::Equal,
            rerun::Relation::Unequal => Relation::Unequal,
            rerun::Relation::AtLeast => Relation::NotBelow,
            rerun::Relation::Above => Relation::Above,
            rerun::Relation::Unordered => Relation::Unordered,
        },
        limit: text(culprit.limit),
        address: format!("{:#x}", culprit.address),
        size: culprit.size,
        element,
        is_inferred: true,
    }
}
