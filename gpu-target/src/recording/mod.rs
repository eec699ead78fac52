//! Recordings: the file format, and the [`Device`](crate::device::Device) that plays one.

pub mod format;
mod history;
mod replay;

pub use replay::Replay;
