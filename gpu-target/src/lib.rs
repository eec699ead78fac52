//! NVIDIA GPU warps, presented so that an x86-64 debugger understands them.
//!
//! A [`device::Device`] is a source of raw GPU state: the live driver, a core dump or a recording. A [`Gpu`] sits on one and turns
//! that state into things a stock debugger knows: object files, threads, registers and memory. Nothing here knows of
//! the remote protocol or of ptrace.

pub mod cubin;
pub mod device;
mod error;
mod expression;
pub mod findings;
mod gpu;
mod image;
mod modules;
mod nvdisasm;
mod place;
pub mod recording;
mod rows;
mod settings;
pub mod shadow;
mod window;

pub use cuda_code::ids::{Dim3, WARP_SIZE};
pub use cuda_code::names::shorten as short_name;
pub use cuda_code::sass;
pub use error::{Error, Result};
pub use expression::Expression;
pub use gpu::{
    AddressSpace, Client, Culprits, FaultKind, Goal, Gpu, Handle, HostRegisters, Location, Notice, Progress, Recorder,
    Sample, Selection, Stop, Table, Touch, Verdict, Viewpoint,
};
pub use place::{Extent, Place};
pub use rows::{Cell, Rows, ranges};
pub use settings::{Autostep, Awaited, Launches, Settings, StoreWatching};
pub use window::{SYNTHETIC_RANGES, is_code_address, is_same_in_every_lane, is_synthetic_address, is_variable_address};

/// A little-endian number of up to eight bytes.
fn little_endian(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte))
}
