//! What a check leaves behind when it finds something.

/// Each context has a part of the log, with room for this many records. The last is overwritten once it is full.
pub const RECORDS_PER_CONTEXT: usize = 1024;
/// The number of parts that the log has.
pub const MOST_CONTEXTS: usize = 64;
/// A [`State`] has two to the power of this many claims.
pub const CLAIM_BITS: u32 = 16;
/// A [`State`] has two to the power of this many makers for threads.
pub const THREAD_MAKER_BITS: u32 = 18;
/// A [`State`] has two to the power of this many makers for blocks.
pub const BLOCK_MAKER_BITS: u32 = 14;

/// The checks' own memory on the device. It starts as zeros. The makers are needed only by the check for NaNs.
#[repr(C)]
pub struct State {
    /// The number of records that have been started. The other words are padding.
    pub count: [u32; 4],
    /// The keys of the findings that have been logged, by their hashes.
    pub claims: [u32; 1 << CLAIM_BITS],
    /// A maker in each block, by a hash of the block. These lack their operands.
    pub block_makers: [Maker; 1 << BLOCK_MAKER_BITS],
    /// A maker in each thread, by a hash of the thread.
    pub thread_makers: [Maker; 1 << THREAD_MAKER_BITS],
}

/// An instruction whose result was not finite.
#[repr(C)]
#[derive(Debug, Default, Clone, Copy)]
pub struct Maker {
    /// This mixes the numbers of the launch and the block, and for a thread's maker that of the thread.
    pub tag: u32,
    /// See [`Site`].
    pub site: u32,
    /// The index of its section.
    pub section: u32,
    /// The position of the thread in its block.
    pub thread: u32,
    /// Two words for each operand, then the tag again if those are there, and then padding.
    pub operands: [u32; 8],
}

/// Which check has made a record, and what its details are.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// The details are the allocation of the pointer that the address was computed from.
    Pointer = 1,
    /// The address is forbidden, and the details are the allocation that it follows or was part of.
    Table,
    /// The details are the block's shared memory, as an allocation.
    Shared,
    /// The details are the thread's stack, as an allocation.
    Local,
    /// The details are the words that were stored.
    Nan,
    /// The first detail is the other access, as a [`SharedAccess`].
    Race,
}

/// One finding, in host memory.
#[repr(C)]
#[derive(Debug, Default, Clone, Copy)]
pub struct Record {
    /// The address of the access.
    pub address: u64,
    /// Its [`Kind`]. This is written last, so the record is whole unless it is 0.
    pub kind: u32,
    /// The stub's number for the module.
    pub module: u32,
    /// The index of the section of code.
    pub section: u32,
    /// A [`Site`], or for a race a [`SharedAccess`].
    pub site: u32,
    /// The origin of the launch.
    pub origin: u32,
    /// The lanes of the warp that had the same finding.
    pub lanes: u32,
    /// The block's index.
    pub block: [u32; 3],
    /// The thread's index.
    pub thread: [u32; 3],
    /// See [`Kind`].
    pub details: [u32; 6],
    /// The first two dimensions of a block. The other words are padding.
    pub block_size: [u32; 4],
    /// For a NaN or an infinity, what made it. Its tag is 0 if there is none.
    pub maker: Maker,
}

impl Record {
    /// Reads a record as a kernel has written it.
    pub fn from_bytes(bytes: &[u8; size_of::<Self>()]) -> Self {
        let mut all = bytes.as_chunks().0.iter().copied().map(u32::from_le_bytes);
        fn take<const COUNT: usize>(all: &mut impl Iterator<Item = u32>) -> [u32; COUNT] {
            std::array::from_fn(|_| all.next().unwrap_or(0))
        }
        let [low, high, kind, module, section, site, origin, lanes] = take(&mut all);
        let (block, thread, details, block_size) = (take(&mut all), take(&mut all), take(&mut all), take(&mut all));
        let ([tag, maker_site, maker_section, maker_thread], operands) = (take(&mut all), take(&mut all));
        let maker = Maker { tag, site: maker_site, section: maker_section, thread: maker_thread, operands };
        let address = u64::from(high) << 32 | u64::from(low);
        Self { address, kind, module, section, site, origin, lanes, block, thread, details, block_size, maker }
    }

    /// Returns `None` if the record has not been written, or not to its end.
    pub fn kind(&self) -> Option<Kind> {
        use Kind::*;
        [Pointer, Table, Shared, Local, Nan, Race].into_iter().find(|&kind| kind as u32 == self.kind)
    }
}

/// Some bits of a word.
#[derive(Debug, Clone, Copy)]
pub struct Field {
    /// The lowest of them.
    pub shift: u32,
    /// How many there are.
    pub width: u32,
}

impl Field {
    /// The word that has only these bits set.
    pub const fn mask(self) -> u32 {
        ((1 << self.width) - 1) << self.shift
    }

    /// The number that these bits of `word` hold.
    pub const fn get(self, word: u32) -> u32 {
        (word & self.mask()) >> self.shift
    }

    /// The word that holds `value` in these bits, or `None` if it does not fit.
    pub fn with(self, value: u64) -> Option<u32> {
        (value >> self.width == 0).then(|| (value as u32) << self.shift)
    }
}

/// The word by which an instruction's check tells a shared routine about itself.
pub struct Site;

#[allow(missing_docs)]
impl Site {
    /// It is set in the lanes that execute the instruction.
    pub const ENABLED: Field = Field { shift: 0, width: 1 };
    /// For a maker it says that the operands were finite, and for a store that a NaN is among the values.
    pub const FLAG: Field = Field { shift: 1, width: 1 };
    /// One less than the number of bytes.
    pub const LAST_BYTE: Field = Field { shift: 2, width: 5 };
    /// For bounds this is an index into the plan's pointers. For a store of floats it says how they are stored.
    pub const DETAIL: Field = Field { shift: 7, width: 7 };
    /// The instruction's position in its section.
    pub const INDEX: Field = Field { shift: 14, width: 18 };
}

/// The word that the shadow holds for an access to shared memory.
pub struct SharedAccess;

#[allow(missing_docs)]
impl SharedAccess {
    /// The position of the thread in its block.
    pub const THREAD: Field = Field { shift: 0, width: 10 };
    /// A bit for each byte of the word that is used.
    pub const BYTES: Field = Field { shift: 10, width: 4 };
    /// A hash of the value that is stored. It also tells atomics from loads.
    pub const VALUE: Field = Field { shift: 14, width: 8 };
    /// The instruction's position among those of its section that use shared memory.
    pub const ORDINAL: Field = Field { shift: 22, width: 10 };
}
