//! Why a cubin cannot be used.

/// The result of reading a cubin.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A reason to refuse a whole cubin. Debug information that cannot be read is not one: it is left out.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The ELF container is malformed.
    #[error("{0}")]
    Elf(#[from] object::Error),
    /// The file is for another kind of processor.
    #[error("it is not for an NVIDIA GPU")]
    NotCuda,
    /// The code does not fit the range of addresses that one cubin is given.
    #[error("it holds more than 256 MiB of code")]
    TooMuchCode,
}
