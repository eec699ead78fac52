//! The routines that decide whether an access is out of bounds. Each leaves the allocation as the record's details.

use std::mem::offset_of;

use check_layout::parameter::{Allocation, Forbidden, Header, Plan};
use check_layout::record::{Kind, Site};

use super::addresses::NEAR_BITS;
use super::routine::{ADDRESS, BAD, ENABLED, Routine, SITE, STACK_POINTER, TEMPORARY, TEST, holds};
use super::stack::stack_top;
use crate::sass::encode_data::{Global, INPUTS, Join, Order, RZ, Scope};
use crate::sass::logic::Side;

const START: u32 = TEMPORARY[0];
const END: u32 = TEMPORARY[2];
const MADE: u32 = TEMPORARY[4];
const FREED: u32 = TEMPORARY[5];

/// Compares the address, with `low` as its lower word, to the pair at `other`.
fn compare_long(routine: &mut Routine, outcome: u32, low: u32, order: Order, other: u32, join: Join) {
    let encoder = routine.encoder();
    routine.push(encoder.compare(TEST, low, order, Side::register(other), Join::Alone));
    routine.push(encoder.compare(outcome, ADDRESS + 1, order, Side::register(other + 1), join).extending(TEST));
}

/// Works out the lower word of the address of the last byte. An aligned access does not carry into the upper one.
fn last_byte(routine: &mut Routine, result: u32) {
    let encoder = routine.encoder();
    routine.push(encoder.and(result, SITE, Side::Immediate(Site::LAST_BYTE.mask())));
    routine.push(encoder.shift_right(result, result, Site::LAST_BYTE.shift));
    routine.push(encoder.add(result, result, Side::register(ADDRESS)));
}

fn log_unless_inside(routine: &mut Routine, kind: Kind) {
    let (encoder, last) = (routine.encoder(), TEMPORARY[6]);
    last_byte(routine, last);
    routine.push(encoder.compare(BAD, FREED, Order::Unequal, Side::ZERO, Join::Alone));
    compare_long(routine, BAD, ADDRESS, Order::Less, START, Join::Or(holds(BAD)));
    compare_long(routine, BAD, last, Order::NotLess, END, Join::Or(holds(BAD)));
    routine.push(encoder.combine(BAD, [holds(BAD), holds(ENABLED), None], INPUTS[0] & INPUTS[1]));
    give_way_to_first_byte(routine, last);
    routine.log(kind, |_| {});
}

/// Of the many warps that overrun an allocation, the one that does so just past its end tells the user the most. So
/// where only the first finding is logged, the others wait a moment.
fn give_way_to_first_byte(routine: &mut Routine, last: u32) {
    const WIDEST_ACCESS: u32 = 16;
    const NANOSECONDS: u32 = 200_000;
    let (encoder, ready) = (routine.encoder(), routine.assembler.label());
    routine.branch_on_vote(BAD, false, routine.leave);
    routine.push(encoder.subtract(last, last, END));
    routine.push(encoder.compare(TEST, last, Order::Less, Side::Immediate(WIDEST_ACCESS), Join::And(holds(BAD))));
    let mask = routine.parameter(offset_of!(Header, key_mask));
    routine.push(encoder.compare(TEST, RZ, Order::Unequal, mask, Join::Or(holds(TEST))));
    routine.branch_on_vote(TEST, true, ready);
    routine.push(encoder.sleep(NANOSECONDS));
    routine.assembler.place(ready);
}

/// The site's word says which of the plan's pointers the address is from.
pub(super) fn in_allocation(routine: &mut Routine) {
    let (encoder, index) = (routine.encoder(), TEMPORARY[6]);
    routine.push(encoder.and(index, SITE, Side::Immediate(Site::DETAIL.mask())));
    routine.push(encoder.shift_right(index, index, Site::DETAIL.shift));
    routine.push(encoder.multiply_add(index, index, Side::Immediate(size_of::<Allocation>() as u32), Side::ZERO));
    for (pair, offset) in [START, END, MADE].into_iter().zip((Plan::allocation_offset(0) as usize..).step_by(8)) {
        routine.load_parameter(pair, 2, index, offset);
    }
    log_unless_inside(routine, Kind::Pointer);
}

fn in_near_memory(routine: &mut Routine, kind: Kind, start: Side, end: Side) {
    let encoder = routine.encoder();
    routine.push(encoder.copy(END, end));
    routine.push(encoder.copy(START, start));
    routine.push(encoder.and(ADDRESS, ADDRESS, Side::Immediate(NEAR_BITS)));
    for register in [ADDRESS + 1, START + 1, END + 1, MADE, FREED] {
        routine.push(encoder.copy(register, Side::ZERO));
    }
    log_unless_inside(routine, kind);
}

pub(super) fn in_shared_memory(routine: &mut Routine, start: u32) {
    let end = routine.parameter(offset_of!(Header, shared_end));
    in_near_memory(routine, Kind::Shared, Side::Immediate(start), end);
}

/// A function may use the frames of its callers, so all of the stack that is in use counts.
pub(super) fn in_stack(routine: &mut Routine) {
    let top = routine.assembler.constant(stack_top(routine.encoder().architecture));
    in_near_memory(routine, Kind::Local, Side::register(STACK_POINTER), top);
}

/// Searches the table for the last range that starts at or before the access's last byte.
pub(super) fn not_forbidden(routine: &mut Routine) {
    let (encoder, [bound, _, middle, _, count, last, found, _]) = (routine.encoder(), TEMPORARY);
    let [again, done] = [(); 2].map(|()| routine.assembler.label());
    routine.leave_if_zero(offset_of!(Header, table_length));
    routine.load_parameter(found, 2, RZ, offset_of!(Header, table));
    routine.load_parameter(count, 1, RZ, offset_of!(Header, table_length));
    last_byte(routine, last);

    routine.assembler.place(again);
    routine.push(encoder.compare(TEST, count, Order::Equal, Side::Immediate(1), Join::Alone));
    routine.push(encoder.shift_right(bound, count, 1));
    routine.push(encoder.multiply_add_wide(middle, bound, Side::Immediate(size_of::<Forbidden>() as u32), found));
    routine.assembler.branch_if(holds(TEST), done);
    routine.push(encoder.subtract(count, count, bound));
    routine.push(encoder.load_global(bound, 2, Global(middle, offset_of!(Forbidden, start)), Scope::Block));
    compare_long(routine, TEST, last, Order::NotLess, bound, Join::Alone);
    for word in 0..2 {
        routine.push(encoder.select(found + word, holds(TEST), middle + word, Side::register(found + word)));
    }
    routine.assembler.branch(again);

    routine.assembler.place(done);
    routine.push(encoder.load_global(bound, 2, Global(found, offset_of!(Forbidden, end)), Scope::Block));
    compare_long(routine, BAD, ADDRESS, Order::Less, bound, Join::And(holds(ENABLED)));
    for (pair, offset) in [START, END, MADE].into_iter().zip((offset_of!(Forbidden, allocation)..).step_by(8)) {
        routine.push_if(BAD, encoder.load_global(pair, 2, Global(found, offset), Scope::Block));
    }
    routine.log(Kind::Table, |_| {});
}
