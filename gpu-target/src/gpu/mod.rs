//! [`Gpu`], the one type through which a debugger uses this crate. It only hands each call to the part that does the work.

mod client;
mod inspection;
mod kernel_breakpoints;
mod parts;
mod run_control;

pub use client::Client;
pub use parts::Gpu;
