//! The structures that a kernel reads, as bytes.

use check_layout::parameter::{Allocation, Filter, Forbidden, Header};

/// A structure of integers with no padding.
pub trait Plain {}

impl Plain for Header {}
impl Plain for Allocation {}
impl Plain for Filter {}
impl Plain for Forbidden {}

pub fn bytes_of<T: Plain>(values: &[T]) -> &[u8] {
    // SAFETY: Each of these types is made of integers with no padding, so all its bytes are initialised.
    unsafe { std::slice::from_raw_parts(values.as_ptr().cast(), size_of_val(values)) }
}
