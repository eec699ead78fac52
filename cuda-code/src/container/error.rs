//! Why a container cannot be read.

/// The result of reading a container.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A reason why a container, or one of its entries, cannot be used.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The source lacks some of the bytes that start at this address.
    #[error("the memory at {0:#x} cannot be read")]
    Unreadable(u64),
    /// It starts as no known container does.
    #[error("it is not a cubin, a fat binary or PTX")]
    Unknown,
    /// Its headers contradict each other.
    #[error("it is malformed: {0}")]
    Malformed(&'static str),
    /// It claims more than [`MAX_SIZE`](super::MAX_SIZE) bytes.
    #[error("it claims to hold {0} bytes, which is too many")]
    TooLarge(u64),
    /// The entry is stored in a form that only the driver reads.
    #[error("it is stored in a form that only the driver can read")]
    Opaque,
    /// The entry's compressed data is damaged.
    #[error("it cannot be decompressed: {0}")]
    Decompression(String),
}
