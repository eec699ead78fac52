//! The live driver.
//!
//! Its library serves one program per process, and can hang or crash. So it is loaded in a worker process, one for each
//! debugged process, and [`LiveDriver`] forwards to that.

mod api;
mod breakpoints;
mod client;
mod device_info;
mod driver;
#[cfg(test)]
mod headers;
mod revisions;
mod survey;
mod terms;
mod wire;
mod worker;

pub use client::{LiveDriver, PendingDump};
pub use revisions::{CAPABILITIES, Revision};
pub use worker::serve_as_worker;

pub use crate::driver_codes::{code, explain};
