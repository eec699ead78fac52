//! The GDB remote serial protocol, without I/O: bytes go in, typed requests come out, and replies go the other way.
//!
//! Nothing here knows of ptrace or CUDA. Every parser takes bytes from the network, so none may panic.

pub mod agent;
pub mod files;
pub mod frame;
pub mod monitor;
pub mod reply;
pub mod request;
mod text;
pub mod thread_id;

pub use text::Malformed;
