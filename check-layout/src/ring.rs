//! The ring of recent launches, which the library writes and the stub reads after a fault.

/// This is many times the number of launches that the driver queues before it blocks.
pub const RECENT: usize = 1 << 14;
/// A graph may run at any time, so its launches have a ring of their own.
pub const CAPTURED: usize = 1 << 16;
const BIRTH_BITS: u32 = 16;

/// Stands for all the streams of a context.
pub const ALL_STREAMS: u64 = u64::MAX;

/// A launch, or a wait that has returned.
#[repr(C)]
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Entry {
    /// How many launches there had been before this one, or when the wait began.
    pub number: u64,
    /// The [`fingerprint`] of a launch. A wait has 0.
    pub fingerprint: u64,
    /// The context's id.
    pub context: u64,
    /// The stream's handle.
    pub stream: u64,
    /// The address of the launching stack's text, after a word with its length. It is 0 if the stack is unknown.
    pub stack: u64,
    /// The id of the thread.
    pub thread: u64,
}

impl Entry {
    /// An empty place in a ring. It is a wait that no launch came before.
    pub const NONE: Self = Self { number: 0, fingerprint: 0, context: 0, stream: 0, stack: 0, thread: 0 };

    /// Whether this is a wait that shows a launch to have ended.
    pub fn has_awaited(&self, launch: &Self) -> bool {
        (self.fingerprint, self.context) == (0, launch.context)
            && [ALL_STREAMS, launch.stream].contains(&self.stream)
            && self.number > launch.number
    }
}

/// All that the stub reads.
#[repr(C)]
pub struct Ring {
    /// Launches on streams, and waits.
    pub recent: [Entry; RECENT],
    /// Launches that have been put in graphs.
    pub captured: [Entry; CAPTURED],
    /// This is 1 once PyTorch's allocator has reported a block.
    pub sees_tensors: u64,
    /// For each [`birth_slot`], how many launches there had been when a block was last handed out.
    pub births: [u64; 1 << BIRTH_BITS],
}

/// Blocks that share a slot can only seem younger than they are.
pub fn birth_slot(address: u64) -> usize {
    (mix(0, address) >> (u64::BITS - BIRTH_BITS)) as usize
}

/// One step of a quick hash.
pub fn mix(hash: u64, word: u64) -> u64 {
    (hash.rotate_left(23) ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

/// Adds bytes to a hash.
pub fn mix_bytes(hash: u64, bytes: &[u8]) -> u64 {
    let (words, rest) = bytes.as_chunks();
    let words = words.iter().copied().map(u64::from_le_bytes);
    words.chain(rest.iter().copied().map(u64::from)).fold(hash, mix)
}

/// Tells a launch from those of other kernels or with other arguments. `name` is the hash of the kernel's mangled name.
pub fn fingerprint<'a>(name: u64, block: [u32; 3], parameters: impl Iterator<Item = &'a [u8]>) -> u64 {
    parameters.fold(block.into_iter().map(u64::from).fold(name, mix), mix_bytes) | 1
}
