//! The calling thread's place in a Python program: its frames, and the autograd node that it is executing.

use std::ffi::CStr;

use check_layout::ring::mix;

use crate::foreign::{autograd, python};

/// It is quick to get, and is 0 for a thread that has neither.
pub fn hash() -> u64 {
    let mut hash = autograd::current_node().map_or(0, |class| mix(0, class.as_ptr() as u64));
    python::visit_own_frames(|word| hash = mix(hash, word));
    hash
}

/// It has the form of a `PythonOrigin`.
pub fn text() -> Vec<u8> {
    let (node, frames) = (autograd::current_node().map_or(&[][..], CStr::to_bytes), python::own_stack());
    Vec::from_iter([node].into_iter().chain(frames.iter().flatten().map(String::as_bytes))).join(&0)
}
