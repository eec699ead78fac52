//! What programs hand to the driver: cubins, fat binaries, the runtime's wrappers of those, and PTX.
//!
//! These lie in another process and can be very large, so everything is read through a [`Source`], a part at a time.

mod choose;
mod entry;
mod error;
mod fatbin;
mod identify;
mod source;
mod wrap;

pub use choose::choose;
pub use entry::{Compression, Entry, Kind, Suffix};
pub use error::{Error, Result};
pub use fatbin::{entries, in_section, search};
pub use identify::{Container, Wrapper, identify};
pub use source::{MAX_SIZE, Source, slice_source};
pub use wrap::wrap;
