//! What can go wrong. The messages are written for the person debugging.

use crate::driver_codes::explain;

/// The result of anything that touches a GPU or its files.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure, with its cause.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error, serde::Serialize, serde::Deserialize)]
pub enum Error {
    /// A core dump cannot be used.
    #[error("{0}")]
    Dump(String),
    /// A cubin cannot be used.
    #[error("unreadable GPU code object: {0}")]
    Cubin(String),
    /// The driver or its debugger library cannot be used.
    #[error("{0}")]
    Setup(String),
    /// The driver refused a call.
    #[error("the NVIDIA driver refused {call}: {}", explain(*code))]
    Driver {
        /// The function, as the driver's header names it.
        call: String,
        /// The `CUDBGResult` that the function returned.
        code: u32,
    },
    /// The process that talks to the driver has died or hung.
    #[error("contact with the NVIDIA driver was lost: {0}")]
    Lost(String),
    /// The source does not hold this, or it cannot be recovered.
    #[error("{0} is unavailable")]
    Unavailable(String),
    /// The source is a record of the past.
    #[error("a core dump or a recording cannot be changed")]
    ReadOnly,
    /// What the user asked for makes no sense.
    #[error("{0}")]
    Request(String),
    /// No live GPU thread fits the coordinates.
    #[error("{0}")]
    NoSuchThread(String),
}

impl Error {
    pub(crate) fn unavailable(what: impl Into<String>) -> Self {
        Self::Unavailable(what.into())
    }

    pub(crate) fn cubin(cause: impl ToString) -> Self {
        Self::Cubin(cause.to_string())
    }
}

/// Serves callers to whom a refusal is an answer, such as "no memory is mapped there".
pub(crate) trait Refusable<T> {
    /// Turns a refusal into `None`. Losing the driver stays an error, because it says nothing about the question.
    fn unless_refused(self) -> Result<Option<T>>;
}

impl<T> Refusable<T> for Result<T> {
    fn unless_refused(self) -> Result<Option<T>> {
        match self {
            Ok(value) => Ok(Some(value)),
            Err(lost @ Error::Lost(_)) => Err(lost),
            Err(_) => Ok(None),
        }
    }
}

impl From<cuda_code::error::Error> for Error {
    fn from(error: cuda_code::error::Error) -> Self {
        Self::cubin(error)
    }
}
