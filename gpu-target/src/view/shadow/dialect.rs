//! The ways in which shadows differ from client to client.

use crate::expression::number::Format;

/// Who reads the shadows. This decides how small floats are described.
///
/// gdb casts a struct by reading other bytes at its address, so it must see scalars. lldb refuses such a cast, but may
/// take any scalar float of two bytes for a half.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
pub enum Dialect {
    /// Every small float is a scalar.
    #[default]
    Gdb,
    /// The first release's helper can print an 8-bit float only if it is a struct.
    GdbWithFirstHelper,
    /// Only CUDA's half is a scalar.
    Lldb,
}

impl Dialect {
    pub(super) fn is_scalar(self, name: &str, format: Format) -> bool {
        match self {
            Self::Gdb => true,
            Self::GdbWithFirstHelper => format.size() == 2,
            Self::Lldb => name == "__half",
        }
    }
}
