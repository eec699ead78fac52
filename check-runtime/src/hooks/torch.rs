//! The hooks in PyTorch's caching allocator, which cuts tensors out of a few large allocations.

use std::cell::Cell;

use check_layout::parameter::Source;
use check_layout::question::{Hook, TORCH_ALLOCATE, TORCH_REPORT};

use super::hook::hooks;
use crate::tracking;

thread_local! {
    /// The size of the tensor that the thread is allocating. The allocator reports only the size of its block.
    static REQUESTED: Cell<Option<u64>> = const { Cell::new(None) };
}

/// A block is larger than its tensor by less than this. A request that is not was left behind by an exception.
const MOST_SLACK: u64 = 2 << 20;

pub(super) fn is_allocating() -> bool {
    REQUESTED.get().is_some()
}

pub(super) fn all() -> Vec<Hook> {
    // The result is a C++ object, whose address comes before the allocator's and is returned.
    let allocating = hooks!([TORCH_ALLOCATE], |original, _, result: usize, allocator: usize, size: u64| -> usize {
        REQUESTED.set(Some(size));
        // Nothing here may need dropping. The allocator throws, and its unwinder need not be the one that Rust uses.
        let made = original(result, allocator, tracking::padded(size));
        REQUESTED.set(None);
        made
    });
    let reporting = hooks!([TORCH_REPORT], |original,
                                            _,
                                            address: u64,
                                            change: i64,
                                            allocated: usize,
                                            reserved: usize,
                                            device: u16|
     -> () {
        match u64::try_from(change) {
            Ok(block) => {
                let size =
                    REQUESTED.take().filter(|&size| size <= block && block - size <= MOST_SLACK).unwrap_or(block);
                tracking::note_allocation(address, size, block, Source::Tensor);
            }
            Err(_) => tracking::note_free(address),
        }
        original(address, change, allocated, reserved, device);
    });
    [allocating, reporting].concat()
}
