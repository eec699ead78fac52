//! Everything that is being debugged, and the event loop that waits for it. None of it depends on a client.

mod debugger;
pub mod dumps;
mod event_loop;
mod follower;
mod job_signals;
pub mod recording;
mod seen_kernels;
pub mod supervisor;
mod wrapped_command;

pub use debugger::{Debugger, Target, check_driver};
pub use event_loop::{Wakeup, wait};
pub use wrapped_command::WrappedCommand;
