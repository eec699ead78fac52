//! warpstub: a remote debugging stub that shows a process's host threads and its NVIDIA GPU warps as threads.

mod commands;
mod config;
mod cuda;
mod host;
mod job;
mod log;
mod os;
mod python;
mod report;
mod session;
mod stacks;
mod target;
mod transport;
mod xml;

use std::process::ExitCode;

fn main() -> ExitCode {
    commands::run().unwrap_or_else(|error| {
        log::problem(error);
        ExitCode::FAILURE
    })
}
