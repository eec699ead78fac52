//! What stands behind a kernel of PyTorch's backward pass, which runs on threads with no Python frames.

use std::cell::RefCell;
use std::ffi::{CStr, c_char};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, Ordering};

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

/// The text of a `PythonOrigin`, which is empty if PyTorch does not know the stack.
pub fn forward_stack() -> Vec<u8> {
    if python::is_running() && detects_anomalies() && !python::has_frames() {
        let address = give as extern "C" fn(*const u8, usize) as usize;
        python::with_lock(|| python::run_if_imported(c"torch", SCRIPT, "give_address", address));
    }
    GIVEN.take()
}

/// The mangled class of the node that the calling thread is executing.
pub fn current_node() -> Option<&'static CStr> {
    /// The function returns an owner of the node. A `std::shared_ptr` has a second word, which leads to the count of owners.
    /// Later releases return a `c10::intrusive_ptr`, whose count is in the node. Either count follows one pointer.
    type Getter = unsafe extern "C" fn(*mut [*const usize; 2]);
    static GETTER: OnceLock<usize> = OnceLock::new();
    let address =
        *GETTER.get_or_init(|| system::symbol(Some(c"libtorch_cpu.so"), c"_ZN5torch8autograd16get_current_nodeEv"));
    if address == 0 {
        return None;
    }
    let mut result = [std::ptr::null(); 2];
    // SAFETY: The function only writes its result. The engine keeps two owners of its own, so giving this one up
    // only changes the count. As in all C++, the node starts with its table, which follows a pointer to the class's description.
    unsafe {
        std::mem::transmute::<usize, Getter>(address)(&raw mut result);
        let [node, owners] = result;
        let table = *node.as_ref()? as *const *const *const c_char;
        let counted = if owners.is_null() { node } else { owners };
        (*counted.add(1).cast::<AtomicU32>()).fetch_sub(1, Ordering::AcqRel);
        Some(CStr::from_ptr(*(*table.sub(1)).add(1)))
    }
}
