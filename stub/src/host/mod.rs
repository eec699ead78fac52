//! Host processes, by ptrace. Nothing here knows of GPUs.

pub mod arch;
mod event;
mod launch;
pub mod libraries;
mod memory;
pub mod program_file;
mod restorer;
pub mod signal_numbers;
mod tracer;

pub use event::{ChildState, Event, EventKind, InternalEvent};
pub use launch::Launch;
pub use memory::Memory;
pub use restorer::{RESTORER_COMMAND, serve_as_restorer};
pub use tracer::{RunnableThreads, Tracer};
