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
use crate::target::{self, Debugger};
use crate::transport::Listener;

pub fn run(options: &cli::Rank) -> Result<ExitCode> {
    let rank = rank_of(std::process::id() as i32)
        .context("this is no rank of a job; start it under mpirun, srun or torchrun")?
        .number;
    let private = private_folder::create()?;
    let socket = private.path().join("socket");
    let listener = Listener::bind(&Endpoint::Unix(socket.clone()), &[])?;
    let mut debugger = Debugger::new(Launch::plain(&options.command), options.device)?;
    let (pid, _) = debugger.start_program()?;
    let publish = || {
        std::fs::create_dir_all(&options.job)?;
        RankFile::new(rank, pid, socket).write(&options.job)
    };
    publish().with_context(|| format!("cannot write in {}", options.job.display()))?;

    // A client that leaves then lets it go on, and does not kill it.
    debugger.tracer_mut().treat_as_attached(pid)?;
    debugger.tracer_mut().await_exit(pid);
    if options.wait.as_ref().is_some_and(|ranks| ranks.0.contains(&rank)) {
        log::problem(format_args!(
            "rank {rank} waits for `warpstub gdb --job {} --ranks {rank}`",
            options.job.display()
        ));
    } else {
        debugger.detach(pid)?;
    }
    let status = loop {
        if let Some(status) = debugger.tracer().awaited_status() {
            break status;
        }
        let wakeup = target::wait(&mut debugger, listener.accept(), None);
        if wakeup.must_stop {
            debugger.forget_client();
            debugger.forward_signals(pid);
        } else if let Some(connection) = wakeup.client
            && (debugger.pids().contains(&pid) || debugger.attach(pid).map_err(log::problem).is_ok())
        {
            Session::new(&mut debugger, connection, &[]).run(None);
            debugger.forget_client();
        }
    };
    let _ = std::fs::remove_file(file_of(&options.job, rank));
    Ok(status.into())
}
