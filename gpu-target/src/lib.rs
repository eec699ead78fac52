//! NVIDIA GPU warps, presented so that an x86-64 debugger understands them.
//!
//! A [`device::Device`] is a source of raw GPU state: the live driver or a core dump. A [`Gpu`] sits on one and turns
//! that state into things a stock debugger knows: object files, threads, registers and memory. Nothing here knows of
//! the remote protocol or of ptrace.

pub mod cubin;
pub mod device;
mod error;
mod geometry;
mod gpu;
mod modules;
pub mod sass;
pub mod shadow;
mod window;

pub use error::{Error, Result};
pub use geometry::{Dim3, WARP_SIZE};
pub use gpu::{
    Client, FaultKind, Goal, Gpu, Handle, HostRegisters, Location, Notice, Progress, Selection, Stop, Table, Verdict,
    Viewpoint,
};
pub use window::{SYNTHETIC_RANGES, is_code_address, is_same_in_every_lane, is_synthetic_address};
