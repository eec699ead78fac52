//! `warpstub rank`: one rank of a job, running by itself until a client comes, and again after it has gone.

use std::process::ExitCode;

use anyhow::{Context, Result};

use super::cli;
use crate::config::endpoint::Endpoint;
use crate::host::Launch;
use crate::job::rank_file::{RankFile, file_of};
use crate::job::ranks::rank_of;
use crate::log;
use crate::os::private_folder;
use crate::session::Session;
use crate::target::{self, WrappedCommand};
use crate::transport::Listener;

pub fn run(options: &cli::Rank) -> Result<ExitCode> {
    let rank = rank_of(std::process::id() as i32)
        .context("this is no rank of a job; start it under mpirun, srun or torchrun")?
        .number;
    let launch = Launch::plain(&options.command);
    let (mut command, mut debugger) = WrappedCommand::prepare(launch.clone(), options.device)?;
    let private = private_folder::create()?;
    let socket = private.path().join("socket");
    let listener = Listener::bind(&Endpoint::Unix(socket.clone()), &[])?;
    let cannot_write = || format!("cannot write in {}", options.job.display());
    // Once the program runs, nothing may fail for a cause that could have been found before.
    std::fs::create_dir_all(&options.job)
        .and_then(|()| tempfile::tempfile_in(&options.job))
        .with_context(cannot_write)?;

    let waits = options.wait.as_ref().is_some_and(|ranks| ranks.0.contains(&rank));
    let pid = if waits { debugger.start_program()?.0 } else { launch.start_untraced()? };
    command.adopt(&mut debugger, pid, &[])?;
    RankFile::new(rank, pid, socket).write(&options.job).with_context(cannot_write).unwrap_or_else(log::problem);
    if waits {
        // A client that leaves then lets it go on, and does not kill it.
        debugger.tracer_mut().treat_as_attached(pid)?;
        let job = options.job.display();
        log::problem(format_args!("rank {rank} waits for `warpstub gdb --job {job} --ranks {rank}`"));
    }
    let termination = loop {
        if let Some(termination) = command.follow(&debugger) {
            break termination;
        }
        let wakeup = target::wait(&mut debugger, listener.accept(), None);
        if let Some(connection) = wakeup.client
            && (debugger.pids().contains(&pid) || debugger.attach(pid).map_err(log::problem).is_ok())
        {
            Session::new(&mut debugger, connection, &[]).run(None);
        } else if !wakeup.must_stop {
            continue;
        }
        if debugger.is_asked_to_stop() {
            // The signal is the program's too, whatever the client would have done with it.
            debugger.tracer_mut().interests().program_signals = Some((1..=64).collect());
            debugger.forget_stop_requests();
        }
        debugger.forget_client();
    };
    let _ = std::fs::remove_file(file_of(&options.job, rank));
    Ok(command.end(termination))
}
