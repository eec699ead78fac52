//! What is known of the devices now, and which of their warps the client sees.

mod borrowed;
pub(crate) mod faults;
pub(crate) mod lane;
pub(crate) mod launch_numbers;
pub(crate) mod machine;
pub(crate) mod planted;
pub(crate) mod snapshot;
pub(crate) mod source;
pub(crate) mod unwinding;
pub(crate) mod warp_list;
