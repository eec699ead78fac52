//! The frame of a routine that a section's checks share, and the end that logs a finding.
//!
//! A routine borrows registers, and keeps their values below the stack pointer. The lanes that enter it together take
//! every branch together, since the code that they return to may rely on that.

use std::mem::offset_of;

use check_layout::parameter::Header;
use check_layout::record::{CLAIM_BITS, Kind, RECORDS_PER_CONTEXT, Record, Site, State};

use crate::rewrite::assembler::{Assembler, Label, reads_constants};
pub(super) use crate::sass::STACK_POINTER;
use crate::sass::encode_data::{Atomic, Global, Guard, Join, Order, PT, RZ, Scope, Special};
use crate::sass::logic::Side;
use crate::sass::{Encoder, INSTRUCTION_SIZE, Instruction};

/// This pair brings an address. Its first register takes the [`Outcome`] back.
pub(super) const ADDRESS: u32 = 4;
/// This brings the offset to return to. The caller saves it, and the three registers around it.
pub(super) const RETURN: u32 = 6;
/// This brings the word that describes the caller.
pub(super) const SITE: u32 = 7;
/// A routine may use these. The first six become the details of a record.
pub(super) const TEMPORARY: [u32; 8] = [8, 9, 10, 11, 12, 13, 14, 15];
/// These are saved only for logging. The last two hold the address of the record.
pub(super) const LOGGING: [u32; 4] = [16, 17, 18, 19];
const CONSTANT: u32 = 20;
/// The hardware takes two more registers than a kernel names.
pub(super) const REGISTERS_NEEDED: u32 = CONSTANT + 4;

/// The lanes that have a finding.
pub(super) const BAD: u32 = 0;
pub(super) const TEST: u32 = 1;
/// The lanes that execute the checked instruction.
pub(super) const ENABLED: u32 = 2;

// These are distances from the stack pointer.
const SAVED_PREDICATES: i32 = -80;
/// Six words that a caller leaves for its routine.
pub(super) const ARGUMENTS: i32 = -104;
/// Six words for the registers that a caller borrows for itself.
pub(super) const BORROWED: i32 = -128;
pub(super) const STACK_NEEDED: u32 = 128;

/// Where a register is kept while a routine has it.
pub(super) const fn saved_at(register: u32) -> i32 {
    4 * (register - ADDRESS) as i32 - 72
}

/// This spreads consecutive numbers over the upper bits of their products.
pub(super) const SPREAD: u32 = 0x9e37_79b1;
pub(super) const MIX: u32 = 0x85eb_ca6b;

/// What the warp is to do after a routine.
#[derive(Debug, Clone, Copy)]
pub(super) enum Outcome {
    GoOn,
    /// It has logged the finding that stops the kernel.
    Trap,
    /// Another warp has. This one must not make its bad access, which could fault before that one traps.
    Wait,
}

pub(super) const fn holds(predicate: u32) -> Guard {
    Some((predicate, true))
}

pub(super) const fn fails(predicate: u32) -> Guard {
    Some((predicate, false))
}

/// What the added code knows of where it is.
#[derive(Debug, Clone, Copy)]
pub(super) struct Location {
    pub encoder: Encoder,
    pub module: u32,
    pub section: u32,
    /// Where in constant bank 0 the added parameter is.
    pub parameter: u32,
}

pub(super) struct Routine {
    pub assembler: Assembler,
    location: Location,
    /// A branch here ends the routine with nothing found.
    pub leave: Label,
    restore: Label,
}

impl Routine {
    /// Saves the registers, leaves if the launch is not checked, and sets [`ENABLED`].
    pub fn start(location: Location) -> Self {
        let (encoder, [first, ..]) = (location.encoder, TEMPORARY);
        let mut assembler = Assembler::new(encoder, (!reads_constants(encoder.architecture)).then_some(CONSTANT));
        let (leave, restore) = (assembler.label(), assembler.label());
        let mut routine = Self { assembler, location, leave, restore };
        for pair in routine.saved_pairs() {
            routine.push(encoder.store_local(STACK_POINTER, saved_at(pair), pair, 2));
        }
        routine.push(encoder.save_predicates(first));
        routine.push(encoder.store_local(STACK_POINTER, SAVED_PREDICATES, first, 1));
        routine.leave_if_zero(offset_of!(Header, state) + 4);
        routine.test_bits(ENABLED, SITE, Site::ENABLED.mask(), first, Join::Alone);
        routine
    }

    fn saved_pairs(&self) -> Vec<u32> {
        let constant = (!reads_constants(self.location.encoder.architecture)).then_some(CONSTANT);
        TEMPORARY.into_iter().step_by(2).chain(constant).collect()
    }

    pub fn encoder(&self) -> Encoder {
        self.location.encoder
    }

    pub fn section(&self) -> u32 {
        self.location.section
    }

    pub fn push(&mut self, instruction: Instruction) {
        self.assembler.push(instruction);
    }

    pub fn push_if(&mut self, predicate: u32, instruction: Instruction) {
        self.assembler.push_if(holds(predicate), instruction);
    }

    /// A word of the added parameter as an operand. It is good until the next call.
    pub fn parameter(&mut self, offset: usize) -> Side {
        self.assembler.constant(self.location.parameter + offset as u32)
    }

    /// Loads from the added parameter, at `offset` plus the value of `index`.
    pub fn load_parameter(&mut self, result: u32, words: u32, index: u32, offset: usize) {
        self.push(self.encoder().load_constant(result, words, index, self.location.parameter + offset as u32));
    }

    pub fn leave_if_zero(&mut self, offset: usize) {
        let word = self.parameter(offset);
        self.push(self.encoder().compare(TEST, RZ, Order::Equal, word, Join::Alone));
        self.assembler.branch_if(holds(TEST), self.leave);
    }

    /// Sets `outcome` if `value` has any of these bits.
    pub fn test_bits(&mut self, outcome: u32, value: u32, bits: u32, temporary: u32, join: Join) {
        self.push(self.encoder().and(temporary, value, Side::Immediate(bits)));
        self.push(self.encoder().compare(outcome, temporary, Order::Unequal, Side::ZERO, join));
    }

    /// Branches if the predicate holds, or if it fails, for the vote on `condition`.
    pub fn branch_on_vote(&mut self, condition: u32, if_any: bool, label: Label) {
        self.push(self.encoder().vote(RZ, TEST, holds(condition)));
        self.assembler.branch_if(Some((TEST, if_any)), label);
    }

    /// Leaves the predicate set only in the lowest lane that has it. `lanes` gets a bit for each that had it.
    pub fn elect(&mut self, predicate: u32, lanes: u32, temporary: u32) {
        let encoder = self.encoder();
        self.push(encoder.read_special(temporary, Special::LowerLanes));
        self.push(encoder.vote(lanes, PT, holds(predicate)));
        self.push(encoder.and(temporary, temporary, Side::register(lanes)));
        self.push(encoder.compare(predicate, temporary, Order::Equal, Side::ZERO, Join::And(holds(predicate))));
    }

    /// Works out the position of the block in its grid.
    pub fn block_number(&mut self, result: u32, temporaries: [u32; 2]) {
        self.flatten(
            [Special::BlockZ, Special::BlockY, Special::BlockX],
            offset_of!(Header, grid),
            result,
            temporaries,
        );
    }

    /// Works out the position of the thread in its block.
    pub fn thread_number(&mut self, result: u32, temporaries: [u32; 2]) {
        let indices = [Special::ThreadZ, Special::ThreadY, Special::ThreadX];
        self.flatten(indices, offset_of!(Header, block), result, temporaries);
    }

    fn flatten(&mut self, indices: [Special; 3], sizes: usize, result: u32, [y, x]: [u32; 2]) {
        let encoder = self.encoder();
        [result, y, x].into_iter().zip(indices).for_each(|(own, index)| self.push(encoder.read_special(own, index)));
        for (index, size) in [(y, sizes + 4), (x, sizes)] {
            let size = self.parameter(size);
            self.push(encoder.multiply_add(result, result, size, Side::register(index)));
        }
    }

    /// Writes a word of the record, in the lane that logs.
    pub fn record(&mut self, offset: usize, value: u32) {
        self.push_if(BAD, self.encoder().store_global(Global(LOGGING[2], offset), value, 1, Scope::System));
    }

    fn record_value(&mut self, offset: usize, value: Side) {
        self.push(self.encoder().copy(LOGGING[0], value));
        self.record(offset, LOGGING[0]);
    }

    /// Logs the finding of the lowest lane that has [`BAD`], unless there is none or its place has been logged before.
    /// `more` can add to the record.
    pub fn log(&mut self, kind: Kind, more: impl FnOnce(&mut Self)) {
        let (encoder, logged) = (self.encoder(), self.assembler.label());
        let ([.., lanes, word], [claim, _, pointer, _]) = (TEMPORARY, LOGGING);
        self.branch_on_vote(BAD, false, self.leave);
        [claim, pointer]
            .into_iter()
            .for_each(|pair| self.push(encoder.store_local(STACK_POINTER, saved_at(pair), pair, 2)));
        self.elect(BAD, lanes, word);
        self.claim(kind);
        self.branch_on_vote(BAD, false, logged);

        let last = Side::Immediate(RECORDS_PER_CONTEXT as u32 - 1);
        self.push(encoder.copy(word, Side::Immediate(1)));
        self.push_if(
            BAD,
            encoder.atomic(word, Atomic::Add, Global(pointer, offset_of!(State, count)), word, Scope::Device),
        );
        self.push(encoder.compare(TEST, word, Order::Less, last, Join::Alone));
        self.push(encoder.select(word, holds(TEST), word, last));
        self.load_parameter(pointer, 2, RZ, offset_of!(Header, log));
        self.push(encoder.multiply_add_wide(pointer, word, Side::Immediate(size_of::<Record>() as u32), pointer));
        self.write_record(lanes);
        more(self);
        self.push(encoder.system_fence());
        self.record_value(offset_of!(Record, kind), Side::Immediate(kind as u32));
        self.push(encoder.system_fence());

        self.assembler.place(logged);
        [claim, pointer]
            .into_iter()
            .for_each(|pair| self.push(encoder.load_local(pair, 2, STACK_POINTER, saved_at(pair))));
        let mask = self.parameter(offset_of!(Header, key_mask));
        self.push(encoder.compare(TEST, RZ, Order::Unequal, mask, Join::Alone));
        self.assembler.branch_if(holds(TEST), self.leave);
        self.push(encoder.vote(RZ, TEST, holds(BAD)));
        self.push(encoder.copy(ADDRESS, Side::Immediate(Outcome::Wait as u32)));
        self.push_if(TEST, encoder.copy(ADDRESS, Side::Immediate(Outcome::Trap as u32)));
        self.assembler.branch(self.restore);
    }

    /// Clears [`BAD`] unless this is the first finding with its key. It leaves the state's address in the last pair.
    fn claim(&mut self, kind: Kind) {
        let (encoder, [.., key], [claim, _, state, _]) = (self.encoder(), TEMPORARY, LOGGING);
        let Location { module, section, .. } = self.location;
        let place =
            [section, kind as u32].iter().fold(module, |all, part| all.wrapping_mul(SPREAD).wrapping_add(*part));
        self.push(encoder.copy(key, Side::Immediate(place.wrapping_mul(MIX))));
        self.push(encoder.multiply_add(key, SITE, Side::Immediate(SPREAD), Side::register(key)));
        self.load_parameter(claim, 1, RZ, offset_of!(Header, origin));
        self.push(encoder.multiply_add(key, claim, Side::Immediate(MIX << 1), Side::register(key)));
        let mask = self.parameter(offset_of!(Header, key_mask));
        self.push(encoder.and(key, key, mask));
        self.push(encoder.or(key, key, Side::Immediate(1)));
        self.push(encoder.multiply_add(claim, key, Side::Immediate(SPREAD), Side::ZERO));
        self.push(encoder.shift_right(claim, claim, 32 - CLAIM_BITS));
        self.load_parameter(state, 2, RZ, offset_of!(Header, state));
        self.push(encoder.multiply_add_wide(claim, claim, Side::Immediate(4), state));
        let place = Global(claim, offset_of!(State, claims));
        self.push_if(BAD, encoder.atomic(claim, Atomic::Exchange, place, key, Scope::Device));
        self.push(encoder.compare(BAD, claim, Order::Unequal, Side::register(key), Join::And(holds(BAD))));
    }

    fn write_record(&mut self, lanes: u32) {
        let (encoder, word) = (self.encoder(), LOGGING[0]);
        let (address, details) = (offset_of!(Record, address), offset_of!(Record, details));
        let given = [(address, ADDRESS), (address + 4, ADDRESS + 1), (offset_of!(Record, site), SITE)];
        for (offset, register) in given.into_iter().chain((details..).step_by(4).zip(TEMPORARY).take(6)) {
            self.record(offset, register);
        }
        self.record(offset_of!(Record, lanes), lanes);
        self.record_value(offset_of!(Record, module), Side::Immediate(self.location.module));
        self.record_value(offset_of!(Record, section), Side::Immediate(self.location.section));
        let (to, from) = (offset_of!(Record, block_size), offset_of!(Header, block));
        for (to, from) in [(offset_of!(Record, origin), offset_of!(Header, origin)), (to, from), (to + 4, from + 4)] {
            self.load_parameter(word, 1, RZ, from);
            self.record(to, word);
        }
        let block = (offset_of!(Record, block), [Special::BlockX, Special::BlockY, Special::BlockZ]);
        let thread = (offset_of!(Record, thread), [Special::ThreadX, Special::ThreadY, Special::ThreadZ]);
        for (offset, index) in [block, thread].into_iter().flat_map(|(start, all)| (start..).step_by(4).zip(all)) {
            self.push(encoder.read_special(word, index));
            self.record(offset, word);
        }
    }

    /// Ends the routine, which is to start at `offset` in its section.
    pub fn finish(mut self, offset: u64) -> Vec<Instruction> {
        let (encoder, [first, ..]) = (self.encoder(), TEMPORARY);
        self.assembler.place(self.leave);
        self.push(encoder.copy(ADDRESS, Side::Immediate(Outcome::GoOn as u32)));
        self.assembler.place(self.restore);
        self.push(encoder.load_local(first, 1, STACK_POINTER, SAVED_PREDICATES));
        self.push(encoder.restore_predicates(first, 0x7f));
        for pair in self.saved_pairs() {
            self.push(encoder.load_local(pair, 2, STACK_POINTER, saved_at(pair)));
        }
        self.push(encoder.copy(RETURN + 1, Side::ZERO));
        let next = offset + (self.assembler.len() as u64 + 1) * INSTRUCTION_SIZE;
        self.push(encoder.return_to(RETURN, -(next as i64)));
        self.assembler.finish()
    }
}
