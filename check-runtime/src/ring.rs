//! Writes the ring of launches.

use std::collections::BTreeMap;
use std::sync::Mutex;

use check_layout::ring::{CAPTURED, Entry, RECENT, Ring, birth_slot};

use crate::foreign::driver::{self, Handle, PER_THREAD_STREAM, SUCCESS, Status};
use crate::foreign::system;
use crate::python_stack;
use crate::settings::lock;

/// Once the stacks' texts have this many bytes, new ones stay unknown.
const MOST_TEXT: usize = 64 << 20;

struct Writer {
    ring: Ring,
    launches: u64,
    /// How many entries each of the two rings has had.
    recent: usize,
    captured: usize,
}

/// It is all zeros, so only the pages that are written take memory.
static WRITER: Mutex<Writer> = Mutex::new(Writer {
    ring: Ring { recent: [Entry::NONE; _], captured: [Entry::NONE; _], sees_tensors: 0, births: [0; _] },
    launches: 0,
    recent: 0,
    captured: 0,
});
/// The address of each stack's text by its hash, and the size of them all.
static STACKS: Mutex<(BTreeMap<u64, u64>, usize)> = Mutex::new((BTreeMap::new(), 0));

impl Writer {
    fn push(&mut self, entry: Entry) {
        self.ring.recent[self.recent % RECENT] = entry;
        self.recent += 1;
    }

    fn push_captured(&mut self, entry: Entry) {
        self.ring.captured[self.captured % CAPTURED] = entry;
        self.captured += 1;
    }
}

pub fn address() -> u64 {
    (&raw const lock(&WRITER).ring).expose_provenance() as u64
}

fn own_stack() -> u64 {
    let hash = python_stack::hash();
    let (addresses, size) = &mut *lock(&STACKS);
    if *size > MOST_TEXT {
        return addresses.get(&hash).copied().unwrap_or(0);
    }
    *addresses.entry(hash).or_insert_with(|| {
        let text = python_stack::text();
        *size += text.len();
        [&text.len().to_ne_bytes()[..], &text].concat().leak().as_ptr().expose_provenance() as u64
    })
}

fn entry_on(stream: Handle) -> Entry {
    let thread = system::thread_id();
    // This one handle stands for another stream in each thread.
    let stream = if stream == PER_THREAD_STREAM { !thread } else { stream as u64 };
    Entry { context: driver::context_id().unwrap_or(0), stream, thread, ..Entry::NONE }
}

/// A node that is put in a graph has no stream.
pub fn note_launch(fingerprint: u64, stream: Option<Handle>) {
    let is_captured = stream.is_none_or(driver::is_capturing);
    let entry = Entry { fingerprint, stack: own_stack(), ..entry_on(stream.unwrap_or(0)) };
    let mut writer = lock(&WRITER);
    let entry = Entry { number: writer.launches, ..entry };
    writer.launches += 1;
    if is_captured { writer.push_captured(entry) } else { writer.push(entry) }
}

/// Calls a function that waits for a stream, and notes that the launches before it have ended.
pub fn note_wait(stream: Handle, wait: impl FnOnce() -> Status) -> Status {
    let number = lock(&WRITER).launches;
    let status = wait();
    if status == SUCCESS {
        let entry = Entry { number, ..entry_on(stream) };
        lock(&WRITER).push(entry);
    }
    status
}

pub fn note_tensor(address: u64) {
    let Writer { ring, launches, .. } = &mut *lock(&WRITER);
    (ring.sees_tensors, ring.births[birth_slot(address)]) = (1, *launches);
}
