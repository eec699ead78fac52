//! `warpstub gdb` and `warpstub lldb`: the user's own client, connected to a stub of its own.

mod gdb;
mod helpers;
mod host_core;
mod lldb;
mod stub_command;
mod workspace;

pub use gdb::run_gdb;
pub use helpers::{gdb_helper, lldb_helper};
pub use lldb::run_lldb;
