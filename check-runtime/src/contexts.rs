//! The checks' own memory on each context and stream.

use std::collections::BTreeMap;
use std::mem::offset_of;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use check_layout::record::{MOST_CONTEXTS, State};

use crate::foreign::driver::{self, Handle};
use crate::foreign::log;
use crate::settings::{self, lock};

static CONTEXTS: Mutex<BTreeMap<u64, Option<Arc<Context>>>> = Mutex::new(BTreeMap::new());
static USED_PARTS: AtomicUsize = AtomicUsize::new(0);

#[derive(Debug)]
pub struct Context {
    pub state: u64,
    pub log: u64,
    streams: Mutex<BTreeMap<u64, Arc<Mutex<Buffers>>>>,
}

/// Device memory that grows as it is needed. What it outgrows is kept, since a kernel may still be using that.
#[derive(Debug, Default)]
pub struct Buffer {
    address: u64,
    size: usize,
}

/// Each stream has its own, so that the stream's order keeps a launch from changing what an earlier one reads.
#[derive(Debug, Default)]
pub struct Buffers {
    pub table: Buffer,
    /// The generation of the allocations that the table was made from, and its length.
    pub table_contents: Option<(u64, u32)>,
    pub shadow: Buffer,
}

impl Buffer {
    pub fn with_room_for(&mut self, size: usize) -> Option<u64> {
        if size > self.size {
            let size = size.next_power_of_two().max(driver::PAGE_SIZE);
            *self = Self { address: driver::allocate(size)?, size };
        }
        Some(self.address)
    }
}

impl Context {
    fn new() -> Option<Self> {
        let part = Some(USED_PARTS.fetch_add(1, Ordering::Relaxed)).filter(|&part| part < MOST_CONTEXTS)?;
        let size = if settings::get().checks_nan != 0 { size_of::<State>() } else { offset_of!(State, block_makers) };
        let log = driver::map_host_memory(log::part(part)?, log::PART_SIZE)?;
        Some(Self { state: driver::allocate_zeros(size)?, log, streams: Mutex::default() })
    }

    /// Returns `None` if there is no context, or no memory for it.
    pub fn current() -> Option<Arc<Self>> {
        let id = driver::context_id()?;
        lock(&CONTEXTS).entry(id).or_insert_with(|| Self::new().map(Arc::new)).clone()
    }

    pub fn buffers(&self, stream: Handle) -> Option<Arc<Mutex<Buffers>>> {
        Some(lock(&self.streams).entry(driver::stream_id(stream)?).or_default().clone())
    }
}

/// A context that is reset keeps its id, but not its memory.
pub fn forget_all() {
    lock(&CONTEXTS).clear();
}
