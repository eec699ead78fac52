//! CuPy's pool has no function to hook, so a script has it report its blocks through CuPy's own memory hooks.

use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicBool, Ordering};

use check_layout::parameter::Source;

use crate::foreign::python;
use crate::tracking;

const SCRIPT: &str = include_str!("cupy_hook.py");

/// This is set while a look is due, and for good once CuPy is watched.
static NEEDS_NO_LOOK: AtomicBool = AtomicBool::new(false);

/// A block with no size is being freed. The script first calls this with no address, to say that it has succeeded.
extern "C" fn note_block(address: u64, size: u64, reserved: u64) {
    match (address, reserved) {
        (0, _) => NEEDS_NO_LOOK.store(true, Ordering::Relaxed),
        (_, 0) => tracking::note_free(address),
        _ => tracking::note_allocation(address, size, reserved, Source::Array),
    }
}

extern "C" fn look(_: *mut c_void) -> c_int {
    NEEDS_NO_LOOK.store(false, Ordering::Relaxed);
    python::run_if_imported(c"cupy", SCRIPT, "note_address", note_block as extern "C" fn(u64, u64, u64) as usize);
    0
}

/// CuPy starts CUDA on its way to its first array, so a later look would miss that one.
pub(super) fn watch_from_now() {
    look(std::ptr::null_mut());
    watch_soon();
}

pub(super) fn watch_soon() {
    if !NEEDS_NO_LOOK.swap(true, Ordering::Relaxed) && !python::call_soon(look) {
        NEEDS_NO_LOOK.store(false, Ordering::Relaxed);
    }
}
