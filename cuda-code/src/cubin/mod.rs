//! Cubins: the ELF files that hold GPU code, and NVIDIA's dialect of DWARF in them.
//!
//! In a cubin every function has a section of its own at address 0. [`Cubin`] lays them out one after another, and
//! all its code addresses are offsets in that layout.

pub mod arguments;
mod call_frames;
pub mod debug_info;
mod elf;
pub mod fatbin;
mod layout;
pub mod lines;
mod lookup;
mod outline;
mod parameters;
mod ptx;
mod reader;
mod register_map;
mod relocated;
mod static_data;

pub use crate::abi::EM_CUDA;
pub use call_frames::{CallFrames, Row as CallFrameRow, Rule};
pub use elf::DataAddress;
pub use layout::{CodeSection, Cubin, Function, MAX_CODE_SIZE};
pub use outline::{ManagedVariable, Outline, SectionOutline, architecture_of};
pub use parameters::Parameter;
pub use ptx::ptx_fingerprint;
pub use register_map::{Holding, Storage};
pub use relocated::{Patches, variable_addresses};
pub use static_data::{initial_bytes, static_shared_size};
