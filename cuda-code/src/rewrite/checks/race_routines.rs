//! The routines that note each access to shared memory in a shadow, and compare it with those that came before.
//!
//! A block's part of the shadow starts with a counter, which goes up before anything that can order two warps. So two
//! accesses that have read the same count are in one interval, and nothing has ordered them. For each word the shadow has
//! the last store and the interval's first load, each as its interval and a [`SharedAccess`].

use std::mem::offset_of;

use check_layout::parameter::{Header, SHADOW_PER_WORD};
use check_layout::record::{Field, Kind, SharedAccess};

use super::addresses::NEAR_BITS;
use super::routine::{ADDRESS, BAD, ENABLED, Routine, SITE, SPREAD, TEMPORARY, TEST, holds};
use crate::ids::WARP_SIZE;
use crate::sass::encode_data::{Atomic, Global, INPUTS, Join, Order, RZ, Scope};
use crate::sass::logic::Side;

/// The caller leaves the value that is stored here.
pub(super) const VALUE: u32 = ADDRESS + 1;
/// The caller's word has the number of words that are used where the shadow's has the value.
pub(super) const WORDS: Field = SharedAccess::VALUE;

const WORK: u32 = TEMPORARY[0];
const LEFT: u32 = TEMPORARY[1];
/// These two pairs are an interval and an access: the lane's own, and one from the shadow.
const OWN: u32 = TEMPORARY[2];
const SEEN: u32 = TEMPORARY[4];
const POINTER: u32 = TEMPORARY[6];

/// Finds the block's part of the shadow, and leaves in [`OWN`] what sets the block apart from others with that part.
fn find_part(routine: &mut Routine) {
    let encoder = routine.encoder();
    routine.leave_if_zero(offset_of!(Header, shadow) + 4);
    routine.block_number(OWN, [SEEN, SEEN + 1]);
    let mask = routine.parameter(offset_of!(Header, shadow_mask));
    routine.push(encoder.and(WORK, OWN, mask));
    routine.push(encoder.subtract(OWN, OWN, WORK));
    routine.load_parameter(POINTER, 2, RZ, offset_of!(Header, shadow));
    let stride = routine.parameter(offset_of!(Header, shadow_stride));
    routine.push(encoder.multiply_add_wide(POINTER, WORK, stride, POINTER));
}

pub(super) fn end_interval(routine: &mut Routine) {
    let encoder = routine.encoder();
    find_part(routine);
    routine.elect(ENABLED, WORK, LEFT);
    routine.push(encoder.copy(WORK, Side::Immediate(1)));
    // Waiting for the old count makes sure that the new one is there.
    routine.push_if(ENABLED, encoder.atomic(WORK, Atomic::Add, Global(POINTER, 0), WORK, Scope::Block));
}

fn describe_own_access(routine: &mut Routine) {
    let (encoder, access) = (routine.encoder(), OWN + 1);
    let add_field = |field: Field, from| {
        encoder.bitwise(access, from, Side::Immediate(field.mask()), access, INPUTS[0] & INPUTS[1] | INPUTS[2])
    };
    routine.push(encoder.load_global(LEFT, 1, Global(POINTER, 0), Scope::Block));
    routine.thread_number(access, [SEEN, SEEN + 1]);
    let factor = routine.parameter(offset_of!(Header, shadow_factor));
    routine.push(encoder.multiply_add(OWN, OWN, factor, Side::register(LEFT)));
    // The interval 0 would equal what has never been written.
    routine.push(encoder.add(OWN, OWN, Side::Immediate(1)));
    routine.push(encoder.and(WORK, ADDRESS, Side::Immediate(3)));
    routine.push(encoder.and(LEFT, SITE, Side::Immediate(SharedAccess::BYTES.mask())));
    routine.push(encoder.shift_left(LEFT, LEFT, Side::register(WORK)));
    routine.push(encoder.multiply_add(WORK, VALUE, Side::Immediate(SPREAD), Side::ZERO));
    routine.push(encoder.shift_right(WORK, WORK, 32 - SharedAccess::VALUE.shift - SharedAccess::VALUE.width));
    for (field, from) in [(SharedAccess::ORDINAL, SITE), (SharedAccess::BYTES, LEFT), (SharedAccess::VALUE, WORK)] {
        routine.push(add_field(field, from));
    }
}

/// Sets [`BAD`] if the access that was seen is of the same interval and another warp, and uses one of the same bytes.
fn find_conflict(routine: &mut Routine, needs_other_value: bool) {
    let (encoder, [own, mask, seen]) = (routine.encoder(), INPUTS);
    routine.push(encoder.compare(BAD, SEEN, Order::Equal, Side::register(OWN), Join::And(holds(ENABLED))));
    let warp = SharedAccess::THREAD.mask() & !(WARP_SIZE - 1);
    let value = needs_other_value.then_some((SharedAccess::VALUE.mask(), (own ^ seen) & mask));
    for (bits, table) in
        [(warp, (own ^ seen) & mask), (SharedAccess::BYTES.mask(), own & seen & mask)].into_iter().chain(value)
    {
        routine.push(encoder.bitwise(WORK, OWN + 1, Side::Immediate(bits), SEEN + 1, table));
        routine.push(encoder.compare(BAD, WORK, Order::Unequal, Side::ZERO, Join::And(holds(BAD))));
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Use {
    /// An atomic counts as a load with a value of its own.
    Load,
    Store,
    /// Several lanes may store to one word, and only one of them would get the earlier store in exchange for its own.
    NarrowStore,
}

/// Two stores of the same value are no race.
pub(super) fn note_access(routine: &mut Routine, kind: Use) {
    let is_store = kind != Use::Load;
    let (encoder, [again, found]) = (routine.encoder(), [(); 2].map(|()| routine.assembler.label()));
    let entry = |is_store: bool| Global(POINTER, SHADOW_PER_WORD as usize + if is_store { 0 } else { 8 });
    find_part(routine);
    describe_own_access(routine);
    routine.push(encoder.and(ADDRESS, ADDRESS, Side::Immediate(NEAR_BITS)));
    routine.push(encoder.copy(VALUE, Side::ZERO));
    let end = routine.parameter(offset_of!(Header, shared_end));
    routine.push(encoder.compare(ENABLED, ADDRESS, Order::Less, end, Join::And(holds(ENABLED))));
    routine.push(encoder.shift_right(WORK, ADDRESS, 2));
    routine.push(encoder.and(LEFT, SITE, Side::Immediate(WORDS.mask())));

    routine.assembler.place(again);
    routine.push(encoder.multiply_add_wide(POINTER, WORK, Side::Immediate(SHADOW_PER_WORD), POINTER));
    if kind == Use::NarrowStore {
        routine.push_if(ENABLED, encoder.load_global(SEEN, 2, entry(true), Scope::Block));
        find_conflict(routine, true);
        routine.branch_on_vote(BAD, true, found);
    }
    // Each side writes before it reads the other's, so that of two accesses at the same time one sees the other.
    if is_store {
        routine.push_if(ENABLED, encoder.atomic(SEEN, Atomic::Exchange, entry(true), OWN, Scope::Block).on_pair());
    } else {
        routine.push_if(ENABLED, encoder.load_global(SEEN, 2, entry(false), Scope::Block));
        routine.push(encoder.compare(TEST, SEEN, Order::Unequal, Side::register(OWN), Join::And(holds(ENABLED))));
        routine.push_if(TEST, encoder.store_global(entry(false), OWN, 2, Scope::Block));
    }
    find_conflict(routine, true);
    routine.branch_on_vote(BAD, true, found);
    routine.push_if(ENABLED, encoder.load_global(SEEN, 2, entry(!is_store), Scope::Block));
    find_conflict(routine, false);
    routine.branch_on_vote(BAD, true, found);
    routine.push(encoder.add(LEFT, LEFT, Side::Immediate((1u32 << WORDS.shift).wrapping_neg())));
    routine.push(encoder.compare(TEST, LEFT, Order::Equal, Side::ZERO, Join::Alone));
    routine.push(encoder.add(ADDRESS, ADDRESS, Side::Immediate(4)));
    routine.push(encoder.copy(WORK, Side::Immediate(1)));
    routine.assembler.branch_if(holds(TEST), routine.leave);
    routine.assembler.branch(again);

    routine.assembler.place(found);
    routine.push(encoder.copy(TEMPORARY[0], Side::register(SEEN + 1)));
    routine.log(Kind::Race, |_| {});
}
