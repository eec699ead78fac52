//! The hooks on the driver's functions that allocate and free.

use check_layout::parameter::Source;
use check_layout::question::Hook;

use super::hook::{hooks, stream_handle};
use super::{cupy, torch};
use crate::foreign::driver::{self, Handle, SUCCESS, Status};
use crate::{contexts, kernels, origins, tracking};

/// `call` takes a size, and writes the address.
///
/// # Safety
/// The address must be readable after a call that succeeds.
unsafe fn allocate(address: *const u64, size: u64, source: Source, call: impl Fn(u64) -> Status) -> Status {
    // A pool's segment needs no padding, since its blocks have their own.
    let padded = if torch::is_allocating() { size } else { tracking::padded(size) };
    let (status, reserved) = match call(padded) {
        status if status != SUCCESS && padded != size => (call(size), size),
        status => (status, padded),
    };
    if status == SUCCESS {
        // SAFETY: The call has succeeded.
        tracking::note_allocation(unsafe { *address }, size, reserved, source);
        cupy::watch_soon();
    }
    status
}

/// This comes before the driver's call, after which another thread could get the same addresses.
fn give_back(address: u64) {
    let origin = origins::current();
    match driver::range_at(address) {
        Some(range) => tracking::allocations().give_back(range, origin),
        None => tracking::allocations().forget(address..address.saturating_add(1)),
    }
}

fn of_allocating() -> Vec<Hook> {
    let device = hooks!(["cuMemAlloc_v2"], |original, _, address: *mut u64, size: u64| -> Status {
        allocate(address, size, Source::Device, |size| original(address, size))
    });
    let pitched = hooks!(["cuMemAllocPitch_v2"], |original,
                                                  _,
                                                  address: *mut u64,
                                                  pitch: *mut u64,
                                                  width: u64,
                                                  height: u64,
                                                  element: u32|
     -> Status {
        let status = original(address, pitch, width, height, element);
        if status == SUCCESS {
            tracking::note_allocation(*address, *pitch * height, 0, Source::Device);
        }
        status
    });
    let managed = hooks!(["cuMemAllocManaged"], |original, _, address: *mut u64, size: u64, flags: u32| -> Status {
        allocate(address, size, Source::Managed, |size| original(address, size, flags))
    });
    let pinned = hooks!(["cuMemHostAlloc"], |original, _, address: *mut u64, size: u64, flags: u32| -> Status {
        allocate(address, size, Source::Pinned, |size| original(address, size, flags))
    });
    let plainly_pinned = hooks!(["cuMemAllocHost_v2"], |original, _, address: *mut u64, size: u64| -> Status {
        allocate(address, size, Source::Pinned, |size| original(address, size))
    });
    let in_stream = hooks!(["cuMemAllocAsync", "cuMemAllocAsync_ptsz"], |original,
                                                                         _,
                                                                         address: *mut u64,
                                                                         size: u64,
                                                                         stream: Handle|
     -> Status {
        allocate(address, size, Source::Async, |size| original(address, size, stream))
    });
    let from_pool = hooks!(["cuMemAllocFromPoolAsync", "cuMemAllocFromPoolAsync_ptsz"], |original,
                                                                                         _,
                                                                                         address: *mut u64,
                                                                                         size: u64,
                                                                                         pool: Handle,
                                                                                         stream: Handle|
     -> Status {
        allocate(address, size, Source::Async, |size| original(address, size, pool, stream))
    });
    [&device[..], &pitched, &managed, &pinned, &plainly_pinned, &in_stream, &from_pool].concat()
}

fn of_freeing() -> Vec<Hook> {
    let at_once = hooks!(["cuMemFree_v2", "cuMemFreeHost"], |original, _, address: u64| -> Status {
        if address != 0 {
            give_back(address);
        }
        original(address)
    });
    let in_stream = hooks!(["cuMemFreeAsync", "cuMemFreeAsync_ptsz"], |original,
                                                                       is_per_thread,
                                                                       address: u64,
                                                                       stream: Handle|
     -> Status {
        // A graph has the memory again each time that it runs.
        match driver::is_capturing(stream_handle(stream, is_per_thread)) {
            true => tracking::allocations().forget(address..address.saturating_add(1)),
            false => tracking::note_free(address),
        }
        original(address, stream)
    });
    let ending = hooks!(
        ["cuCtxDestroy_v2", "cuDevicePrimaryCtxReset", "cuDevicePrimaryCtxReset_v2", "cuMemPoolDestroy"],
        |original, _, handle: Handle| -> Status {
            tracking::allocations().forget(0..u64::MAX);
            contexts::forget_all();
            kernels::forget_all();
            original(handle)
        }
    );
    [&at_once[..], &in_stream, &ending].concat()
}

pub(super) fn all() -> Vec<Hook> {
    [of_allocating(), of_freeing()].concat()
}
