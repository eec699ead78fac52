//! The one interface to GPU state, and its three sources: the live driver, core dumps and recordings.
//!
//! Addresses here are the device's real ones.

pub(crate) mod absent;
pub(crate) mod constants;
pub mod dump;
pub(crate) mod interface;
pub mod live;
mod playback;
mod record;
pub mod recording;
pub(crate) mod timeline;
pub(crate) mod types;

pub use cuda_code::ids::Bank;
pub use interface::Device;
pub use types::{Apertures, Context, Event, Exception, Grid, Hardware, ModuleId, Residents, Slot, Space, Warp, WarpId};
