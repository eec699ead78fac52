//! The line of the forward pass behind a kernel of PyTorch's backward pass, which runs on threads with no Python frames.

use std::cell::RefCell;
use std::sync::OnceLock;

use super::{python, system};

const SCRIPT: &str = include_str!("autograd.py");

thread_local! {
    static GIVEN: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
}

extern "C" fn give(text: *const u8, length: usize) {
    // SAFETY: The script passes a string of bytes with its length.
    GIVEN.set(unsafe { std::slice::from_raw_parts(text, length) }.into());
}

/// Only in this mode does PyTorch keep the stack that has made each node. Its threads then take Python's lock themselves.
fn detects_anomalies() -> bool {
    static FLAG: OnceLock<usize> = OnceLock::new();
    let flag =
        *FLAG.get_or_init(|| system::symbol(Some(c"libtorch_cpu.so"), c"_ZN5torch8autograd11AnomalyMode8_enabledE"));
    // SAFETY: The symbol is that of a `bool`, and the library is never unloaded.
    flag != 0 && unsafe { std::ptr::with_exposed_provenance::<u8>(flag).read_volatile() } != 0
}

/// The text of a `GivenOrigin`, which is empty if PyTorch does not know the stack.
pub fn forward_stack() -> Vec<u8> {
    if detects_anomalies() {
        let address = give as extern "C" fn(*const u8, usize) as usize;
        python::with_lock(|| python::run_if_imported(c"torch", SCRIPT, "give_address", address));
    }
    GIVEN.take()
}
