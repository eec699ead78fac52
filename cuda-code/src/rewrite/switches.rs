//! The words in host memory through which a debugger steers the code that was added for it, and is called by that code.

use std::ops::Range;

use super::assembler::{Assembler, Label};
use crate::sass::Encoder;
use crate::sass::encode_data::{Global, Join, Order, RZ, Scope};
use crate::sass::logic::Side;

/// The place of those words. Every device must be able to reach it.
#[derive(Debug, Clone, Copy)]
pub struct Switchboard {
    /// Its address, which is the same on the host.
    pub address: u64,
}

/// An access has one of this many sizes, from 1 byte to 32.
const SIZES: u32 = 6;
const RANGE_SIZE: usize = 16;

impl Switchboard {
    /// A warp that calls a debugger clears the word at this offset.
    pub const CALL_OFFSET: u64 = 0;
    /// The number of the switch that all checks of stores share. Those of breakpoints are lower.
    pub const STORES: u32 = 1024;
    /// Where the bytes of [`Self::watching`] belong.
    pub const WATCH_OFFSET: u64 = 8192;
    /// The number of bytes that are in use. They must start as zeros, apart from the call's word.
    pub const SIZE: u64 = Self::WATCH_OFFSET + SIZES as u64 * RANGE_SIZE as u64;

    /// Where the switch of this number is.
    pub fn switch_offset(number: u32) -> u64 {
        4 * (u64::from(number) + 1)
    }

    /// The bytes that make the checks of stores look for a range of less than 4 GiB, or for nothing.
    ///
    /// Each size of store has the first address at which it touches the range, negated, and the count of such addresses.
    pub fn watching(range: Option<Range<u64>>) -> Vec<u8> {
        let for_size = |slack: u64| {
            let (first, count) =
                range.as_ref().map_or((0, 0), |own| (own.start.wrapping_sub(slack), own.end - own.start + slack));
            [count << 32 | first.wrapping_neg() & u64::from(u32::MAX), first.wrapping_neg()].map(u64::to_le_bytes)
        };
        (0..SIZES).flat_map(|power| for_size((1 << power) - 1)).flatten().collect()
    }

    /// Where stores of this size find the lower word of that address with the count, and where they find all of it.
    pub(super) fn range_offsets(size: u32) -> [u64; 2] {
        let start = Self::WATCH_OFFSET + u64::from(size.ilog2()) * RANGE_SIZE as u64;
        [start, start + 8]
    }
}

/// Writes the instructions that use a [`Switchboard`]. They overwrite a pair of registers and a predicate.
#[derive(Debug, Clone, Copy)]
pub(super) struct SwitchWriter {
    pub board: Switchboard,
    pub encoder: Encoder,
    pub pair: u32,
    pub predicate: u32,
}

impl SwitchWriter {
    fn point(self, assembler: &mut Assembler, offset: u64) -> Global {
        assembler.push(self.encoder.copy(self.pair, Side::Immediate(self.board.address as u32)));
        assembler.push(self.encoder.copy(self.pair + 1, Side::Immediate((self.board.address >> 32) as u32)));
        Global(self.pair, offset as usize)
    }

    /// Loads one word or two into the pair.
    pub fn load(self, assembler: &mut Assembler, offset: u64, words: u32, scope: Scope) {
        let place = self.point(assembler, offset);
        assembler.push(self.encoder.load_global(self.pair, words, place, scope));
    }

    /// Sets the predicate if a switch is on.
    pub fn read_switch(self, assembler: &mut Assembler, number: u32, scope: Scope) {
        self.load(assembler, Switchboard::switch_offset(number), 1, scope);
        assembler.push(self.encoder.compare(self.predicate, self.pair, Order::Unequal, Side::ZERO, Join::Alone));
        assembler.push(self.encoder.vote(RZ, self.predicate, Some((self.predicate, true))));
    }

    /// Traps for as long as a switch is on, and then goes to `answered`.
    pub fn call_debugger(self, assembler: &mut Assembler, number: u32, answered: Label) {
        let again = assembler.label();
        assembler.place(again);
        self.read_switch(assembler, number, Scope::System);
        assembler.branch_if(Some((self.predicate, false)), answered);
        let call = self.point(assembler, Switchboard::CALL_OFFSET);
        assembler.push(self.encoder.store_global(call, RZ, 1, Scope::System));
        assembler.push(self.encoder.trap());
        assembler.branch(again);
    }
}
