//! The command line, and one module for each command.

mod check_coverage;
mod cli;
mod demo;
mod doctor;
mod launcher;
mod rank;
mod record;
mod reference;
mod relay;
mod report;
mod serve;

use std::io::Write;
use std::process::ExitCode;

use clap::Parser;
use cli::{Cli, Command};

use crate::log;
use crate::os::runtime;

pub fn run() -> anyhow::Result<ExitCode> {
    let cli = Cli::parse();
    log::init(cli.serve.quiet || cli.command.is_some(), cli.serve.debug_file.as_deref())?;
    log::show_debug(cli.serve.debug);
    log::show_packets(cli.serve.remote_debug);
    gpu_target::waiting::call_while_waiting(runtime::beat_if_due);
    match cli.command {
        None => serve::run(cli.serve)?,
        Some(Command::Gdb(options)) => return launcher::run_gdb(&options),
        Some(Command::Lldb(options)) => return launcher::run_lldb(&options),
        Some(Command::Report(options)) => return report::run(&options),
        Some(Command::Check(options)) => match &options.coverage {
            Some(file) => check_coverage::run(file, &options)?,
            None => return report::check(&options),
        },
        Some(Command::Record(options)) => return record::run(&options),
        Some(Command::Rank(options)) => return rank::run(&options),
        Some(Command::Relay { socket }) => relay::run(&socket)?,
        Some(Command::Gdbinit) => std::io::stdout().write_all(launcher::gdb_helper().as_bytes())?,
        Some(Command::Lldbinit) => std::io::stdout().write_all(launcher::lldb_helper().as_bytes())?,
        Some(Command::Doctor) => return Ok(doctor::run()),
        Some(Command::Demo { check, words }) => return demo::run(check, words),
        Some(Command::Completions { shell }) => reference::write_completions(shell, &mut std::io::stdout())?,
        Some(Command::Manual) => reference::write_manual(&mut std::io::stdout().lock())?,
        Some(Command::DriverWorker { container }) => crate::cuda::driver::serve(container)?,
    }
    Ok(ExitCode::SUCCESS)
}
