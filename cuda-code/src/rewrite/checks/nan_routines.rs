//! The routines that note which instruction has made a value that is not finite, and that log a store of one.

use std::mem::offset_of;

use check_layout::parameter::Header;
use check_layout::record::{BLOCK_MAKER_BITS, Field, Kind, Maker, Record, Site, State, THREAD_MAKER_BITS};

use super::routine::{ADDRESS, ARGUMENTS, BAD, ENABLED, LOGGING, MIX, Routine, SITE, SPREAD, STACK_POINTER};
use super::routine::{TEMPORARY, TEST, holds};
use crate::sass::encode_data::{Global, INPUTS, Join, Order, RZ, Scope};
use crate::sass::logic::Side;

/// In a store's word this says that the value may come straight from a product of matrices.
pub(super) const FROM_PRODUCT: Field = Field { shift: Site::DETAIL.shift + 2, width: 1 };
/// In a store's word this says that another thread may have had a part in the value.
pub(super) const FROM_OTHERS: Field = Field { shift: Site::DETAIL.shift + 3, width: 1 };
/// In a store's word this is the position of the values' format among all formats.
pub(super) const FORMAT: Field = Field { shift: Site::DETAIL.shift, width: 2 };
/// A store leaves at most this many words for its routine.
pub(super) const MOST_STORED_WORDS: usize = 4;
const MOST_OPERAND_WORDS: usize = 6;

/// Calls `visit` for the block's maker and then for the thread's. The pair at `entry` has its address, less the offset
/// that `visit` gets.
fn for_each_maker(routine: &mut Routine, [tag, thread, entry]: [u32; 3], mut visit: impl FnMut(&mut Routine, usize)) {
    let (encoder, index) = (routine.encoder(), TEMPORARY[4]);
    routine.block_number(tag, [entry, entry + 1]);
    routine.thread_number(thread, [entry, entry + 1]);
    routine.load_parameter(index, 1, RZ, offset_of!(Header, launch));
    routine.push(encoder.multiply_add(tag, index, Side::Immediate(SPREAD), Side::register(tag)));
    let tables =
        [(offset_of!(State, block_makers), BLOCK_MAKER_BITS), (offset_of!(State, thread_makers), THREAD_MAKER_BITS)];
    for (number, (offset, bits)) in tables.into_iter().enumerate() {
        if number > 0 {
            routine.push(encoder.multiply_add(tag, tag, Side::Immediate(MIX), Side::register(thread)));
        }
        routine.push(encoder.multiply_add(index, tag, Side::Immediate(SPREAD), Side::ZERO));
        routine.push(encoder.shift_right(index, index, 32 - bits));
        routine.load_parameter(entry, 2, RZ, offset_of!(Header, state));
        routine.push(encoder.multiply_add_wide(entry, index, Side::Immediate(size_of::<Maker>() as u32), entry));
        visit(routine, offset);
    }
}

/// The last instruction that made such a value from finite ones is kept, or else the first that gave one at all.
pub(super) fn note_maker(routine: &mut Routine) {
    let (encoder, [tag, site, section, thread, word, ..]) = (routine.encoder(), TEMPORARY);
    routine.push(encoder.copy(site, Side::register(SITE)));
    routine.push(encoder.copy(section, Side::Immediate(routine.section())));
    routine.test_bits(TEST, SITE, Site::FLAG.mask(), word, Join::Alone);
    let mut last_table = 0;
    for_each_maker(routine, [tag, thread, ADDRESS], |routine, table| {
        routine.push(encoder.load_global(word, 1, Global(ADDRESS, table + offset_of!(Maker, tag)), Scope::Block));
        routine.push(encoder.compare(BAD, word, Order::Unequal, Side::register(tag), Join::Or(holds(TEST))));
        routine.push(encoder.combine(BAD, [holds(BAD), holds(ENABLED), None], INPUTS[0] & INPUTS[1]));
        // One store keeps the four words together where several threads write the block's maker.
        routine.push_if(BAD, encoder.store_global(Global(ADDRESS, table), tag, 4, Scope::Block));
        last_table = table;
    });
    for offset in (0..4 * MOST_OPERAND_WORDS).step_by(8) {
        routine.push(encoder.load_local(word, 2, STACK_POINTER, ARGUMENTS + offset as i32));
        let place = Global(ADDRESS, last_table + offset_of!(Maker, operands) + offset);
        routine.push_if(BAD, encoder.store_global(place, word, 2, Scope::Block));
    }
    let mark = Global(ADDRESS, last_table + offset_of!(Maker, operands) + 4 * MOST_OPERAND_WORDS);
    routine.push_if(BAD, encoder.store_global(mark, tag, 1, Scope::Block));
}

/// A NaN counts if it has a maker, and an infinity only if that maker's operands were finite.
pub(super) fn log_store(routine: &mut Routine) {
    let (encoder, [maker, _, tag, thread, found, flags, entry, _]) = (routine.encoder(), TEMPORARY);
    (maker..maker + 2).for_each(|register| routine.push(encoder.copy(register, Side::ZERO)));
    for_each_maker(routine, [tag, thread, entry], |routine, table| {
        routine.push(encoder.load_global(found, 2, Global(entry, table), Scope::Block));
        routine.push(encoder.or(flags, flags, Side::register(SITE)));
        routine.push(encoder.compare(BAD, found, Order::Equal, Side::register(tag), Join::Alone));
        routine.test_bits(BAD, flags, Site::FLAG.mask(), flags, Join::And(holds(BAD)));
        if table == offset_of!(State, block_makers) {
            routine.test_bits(BAD, SITE, FROM_OTHERS.mask(), flags, Join::And(holds(BAD)));
        }
        routine.push(encoder.copy(found, Side::Immediate(1)));
        routine.push_if(BAD, encoder.multiply_add_wide(maker, found, Side::Immediate(table as u32), entry));
    });
    routine.push(encoder.compare(BAD, maker + 1, Order::Unequal, Side::ZERO, Join::Alone));
    routine.test_bits(BAD, SITE, FROM_PRODUCT.mask(), flags, Join::Or(holds(BAD)));
    routine.push(encoder.combine(BAD, [holds(BAD), holds(ENABLED), None], INPUTS[0] & INPUTS[1]));
    routine.log(Kind::Nan, |routine| {
        let word = LOGGING[0];
        for offset in (0..4 * MOST_STORED_WORDS).step_by(4) {
            routine.push(encoder.load_local(word, 1, STACK_POINTER, ARGUMENTS + offset as i32));
            routine.record(offset_of!(Record, details) + offset, word);
        }
        routine.push(encoder.compare(TEST, maker + 1, Order::Unequal, Side::ZERO, Join::And(holds(BAD))));
        routine.push(encoder.copy(word, Side::ZERO));
        for offset in (0..size_of::<Maker>()).step_by(4) {
            routine.push_if(TEST, encoder.load_global(word, 1, Global(maker, offset), Scope::Block));
            routine.record(offset_of!(Record, maker) + offset, word);
        }
    });
}
