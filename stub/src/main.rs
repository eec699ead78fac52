//! warpstub: a remote debugging stub that shows a process's host threads and its NVIDIA GPU warps as threads.

mod cli;
mod debugger;
mod doctor;
mod dumps;
mod gpu;
mod host;
mod job;
mod launcher;
mod log;
mod preferences;
mod record;
mod report;
mod server;
mod session;
mod supervisor;
mod transport;

use std::io::Write;
use std::process::ExitCode;

use clap::Parser;
use cli::{Cli, Command};

fn main() -> ExitCode {
    run(Cli::parse()).unwrap_or_else(|error| {
        log::problem(error);
        ExitCode::FAILURE
    })
}

fn run(cli: Cli) -> anyhow::Result<ExitCode> {
    log::init(cli.serve.quiet || cli.command.is_some(), cli.serve.debug_file.as_deref())?;
    log::show_debug(cli.serve.debug);
    log::show_packets(cli.serve.remote_debug);
    match cli.command {
        None => server::serve(cli.serve)?,
        Some(Command::Gdb(options)) => return launcher::run_gdb(&options),
        Some(Command::Lldb(options)) => return launcher::run_lldb(&options),
        Some(Command::Report(options)) => return report::run(&options),
        Some(Command::Record(options)) => return record::run(&options),
        Some(Command::Rank(options)) => return job::rank::run(&options),
        Some(Command::Relay { socket }) => job::endpoint::relay(&socket)?,
        Some(Command::Gdbinit) => std::io::stdout().write_all(launcher::gdb_helper().as_bytes())?,
        Some(Command::Lldbinit) => std::io::stdout().write_all(launcher::lldb_helper().as_bytes())?,
        Some(Command::Doctor) => return Ok(doctor::run()),
        Some(Command::DriverWorker) => gpu_target::device::live::serve_as_worker()?,
    }
    Ok(ExitCode::SUCCESS)
}
