//! Host processes, by ptrace. Nothing here knows of GPUs.

pub mod arch;
mod event;
mod launch;
pub mod libraries;
mod memory;
pub mod program_file;
pub mod signal_numbers;
mod tracer;

pub use event::{ChildState, Event, EventKind, InternalEvent};
pub use launch::Launch;
pub use memory::Memory;
pub use tracer::{RunnableThreads, Tracer};
