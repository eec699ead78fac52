//! The process's one map of allocations.

use std::sync::{Mutex, MutexGuard};

use check_layout::parameter::{Allocation, Source};

use crate::allocations::Allocations;
use crate::origins;
use crate::settings::{self, lock};

/// Allocations start at multiples of this, so only one whose size is a multiple can end where another starts.
const ALIGNMENT: u64 = 256;

static ALLOCATIONS: Mutex<Allocations> = Mutex::new(Allocations::new());

pub fn allocations() -> MutexGuard<'static, Allocations> {
    lock(&ALLOCATIONS)
}

/// The size to ask for, so that a pointer to the allocation's end is not also one to the start of the next.
pub fn padded(size: u64) -> u64 {
    size.saturating_add((settings::get().checks_bounds != 0 && size > 0 && size.is_multiple_of(ALIGNMENT)).into())
}

/// The allocator was asked for `reserved` bytes, or has given so many.
pub fn note_allocation(start: u64, size: u64, reserved: u64, source: Source) {
    if !settings::is_in_child() {
        let allocation = Allocation::new(start, size, source, origins::current());
        allocations().add(allocation, reserved.next_multiple_of(ALIGNMENT));
    }
}

pub fn note_free(start: u64) {
    if !settings::is_in_child() {
        let origin = origins::current();
        allocations().free(start, origin);
    }
}
