//! What one debug register is set to.

use protocol_ext::request::PointKind;

/// A run of bytes that one register can watch.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Slot {
    pub kind: PointKind,
    pub address: u64,
    pub length: u64,
}
