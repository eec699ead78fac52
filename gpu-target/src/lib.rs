//! NVIDIA GPU warps, presented so that a debugger for the host understands them.
//!
//! A [`device::Device`] is a source of raw GPU state: the live driver, a core dump or a recording. A [`Gpu`] sits on one
//! and turns that state into things a stock debugger knows: object files, threads, registers and memory. Nothing here
//! knows of the remote protocol or of ptrace.

mod checks;
mod control;
pub mod cubin;
pub mod device;
mod driver_codes;
mod error;
mod expression;
pub mod findings;
mod gpu;
pub mod input_file;
mod inspect;
mod modules;
mod nvdisasm;
pub mod output_file;
mod record;
mod settings;
mod state;
mod view;
pub mod waiting;

pub use checks::program::CheckedProgram;
pub use control::events::Notice;
pub use control::stop::{Goal, Progress, Stop, Verdict};
pub use cuda_code::ids::{Dim3, WARP_SIZE};
pub use cuda_code::names::shorten as short_name;
pub use cuda_code::sass;
pub use device::recording;
pub use error::{Error, Result};
pub use expression::syntax::Expression;
pub use gpu::{Client, Gpu};
pub use inspect::coordinates::{Location, Selection};
pub use inspect::culprits::Culprits;
pub use inspect::diagnosis::Sample;
pub use inspect::frames::HostRegisters;
pub use inspect::memory::AddressSpace;
pub use inspect::rows::{Cell, Rows, ranges};
pub use inspect::tables::Table;
pub use modules::line_range::LineRange;
pub use modules::loaded::Launches;
pub use modules::lost_sources::ProgramStrings;
pub use modules::place::{Extent, Place};
pub use modules::triton_cache::triton_caches;
pub use nvdisasm::{HOW_TO_GET_NVDISASM, find_nvdisasm};
pub use record::recorder::Recorder;
pub use record::turns::Excerpt;
pub use settings::{Autostep, Awaited, Settings, StoreWatching};
/// The earlier name of [`LaneAccess`].
pub use state::faults::LaneAccess as Touch;
pub use state::faults::{FaultKind, LaneAccess};
pub use view::handle::{Handle, Viewpoint};
pub use view::shadow;
pub use view::window::{
    SYNTHETIC_RANGES, is_code_address, is_same_in_every_lane, is_synthetic_address, is_variable_address,
};
