//! Computing a recording's steps on the host, so that the GPU runs over many at once.
//!
//! Each warp's steps are computed as far as they are certain. The GPU then runs the warp to that place, and its registers,
//! calls and memory are compared with the computed ones. Only steps that pass this are recorded.

mod comparison;
mod memory;
mod path;
mod runs;
mod state;
#[cfg(test)]
mod tests;

pub(super) use memory::LOCAL_LINE;
pub(super) use path::{Path, Step};
pub(super) use runs::Runs;
