//! Recordings: the file format, and a recording that has been read into memory.

pub mod format;
mod history;
pub(crate) mod replay;

pub use replay::Replay;
