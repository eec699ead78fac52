//! NVIDIA GPU warps, presented so that an x86-64 debugger understands them.
//!
//! A [`device::Device`] is a source of raw GPU state: the live driver or a core dump. A [`Gpu`] sits on one and turns
//! that state into things a stock debugger knows: object files, threads, registers and memory. Nothing here knows of
//! the remote protocol or of ptrace.

pub mod cubin;
pub mod device;
mod error;
mod expression;
mod geometry;
mod gpu;
mod modules;
mod place;
mod rows;
pub mod sass;
mod settings;
pub mod shadow;
mod window;

pub use error::{Error, Result};
pub use expression::Expression;
pub use geometry::{Dim3, WARP_SIZE};
pub use gpu::{
    AddressSpace, Client, Culprits, FaultKind, Goal, Gpu, Handle, HostRegisters, Location, Notice, Progress, Selection,
    Stop, Table, Touch, Verdict, Viewpoint,
};
pub use place::{Extent, Place};
pub use rows::{Cell, Rows, ranges};
pub use settings::{Autostep, Launches, Settings};
pub use window::{SYNTHETIC_RANGES, is_code_address, is_same_in_every_lane, is_synthetic_address, is_variable_address};
