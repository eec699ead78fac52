//! What joins a host process to its GPU: the link to the driver, and the way in which shadows reach the client.

mod breakpoints;
mod checking;
mod coverage;
pub mod driver;
pub mod embedded;
mod launch_ring;
mod launch_stubs;
mod library;
mod link;
mod process;
pub mod publisher;
pub mod registers;
mod rewriting;
mod strings;
mod threads;
pub mod triton;

pub use breakpoints::ClientBreakpoints;
pub use checking::{CheckResults, CheckSummary};
pub use coverage::Coverage;
pub use launch_ring::{LaunchRing, RecordedLaunch};
pub use library::is_in_own_library;
pub use process::CudaProcess;
pub use threads::{is_driver_thread, warp_of, warp_thread};
