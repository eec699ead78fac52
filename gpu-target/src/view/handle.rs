//! The names by which a client refers to warps and lanes.

use super::host::HOST;

/// Names a warp that the client sees as a thread. It stays with the warp for as long as that lives, whichever slot it
/// is in.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Handle(pub u32);

impl Handle {
    /// Handles are below this.
    pub const LIMIT: u32 = 1 << HOST.windows.handle_bits;
    /// Names a warp that is looked at without being listed, such as one whose breakpoint condition is being tested.
    pub(crate) const UNLISTED: Self = Self(0);
}

/// One lane of a listed warp.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Viewpoint {
    pub warp: Handle,
    pub lane: u32,
}
