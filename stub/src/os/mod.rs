//! What the stub needs of Linux itself. Nothing here knows of debugging a particular program.

pub mod elf;
pub mod inherited;
pub mod limits;
pub mod namespace;
pub mod private_folder;
pub mod procfs;
pub mod programs;
pub mod proxy;
pub mod ptrace;
pub mod quoting;
pub mod runtime;
pub mod signals;
pub mod spawn;
pub mod terminal;
