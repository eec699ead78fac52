//! `warpstub rank`: one rank of a job, running by itself until a client comes, and again after it has gone.

use std::process::ExitCode;

use anyhow::{Context, Result};

use super::endpoint::{Published, file_of};
use crate::cli;
use crate::debugger::Debugger;
use crate::log;
use crate::server::wait_for;
use crate::session::Session;
use crate::supervisor::plain_launch;
use crate::transport::{Endpoint, Listener};

pub fn run(options: &cli::Rank) -> Result<ExitCode> {
    let rank = super::rank_of(std::process::id() as i32)
        .context("this is no rank of a job; start it under mpirun, srun or torchrun")?
        .number;
    let private = tempfile::Builder::new()
        .prefix("warpstub-")
        .tempdir()
        .context("cannot make a temporary folder; check TMPDIR")?;
    let socket = private.path().join("socket");
    let listener = Listener::bind(&Endpoint::Unix(socket.clone()), &[])?;
    let mut debugger = Debugger::new(plain_launch(&options.command), options.device)?;
    let (pid, _) = debugger.start_program()?;
    let publish = || {
        std::fs::create_dir_all(&options.job)?;
        Published::new(rank, pid, socket).write(&options.job)
    };
    publish().with_context(|| format!("cannot write in {}", options.job.display()))?;

    // A client that leaves then lets it go on, and does not kill it.
    debugger.tracer.process(pid)?.was_attached = true;
    debugger.tracer.awaited = Some((pid, None));
    if options.wait.as_ref().is_some_and(|ranks| ranks.0.contains(&rank)) {
        log::problem(format_args!(
            "rank {rank} waits for `warpstub gdb --job {} --ranks {rank}`",
            options.job.display()
        ));
    } else {
        debugger.detach(pid)?;
    }
    let status = loop {
        debugger.tracer.collect();
        debugger.follow_milestones();
        if let Some((_, Some(status))) = debugger.tracer.awaited {
            break status;
        }
        if let Some(connection) = listener.accept()? {
            if debugger.pids().contains(&pid) || debugger.attach(pid).map_err(log::problem).is_ok() {
                Session::new(&mut debugger, connection, &[]).run(None);
                debugger.forget_client();
            }
        } else if wait_for(
            &[vec![debugger.stop_doorbell(), debugger.tracer.doorbell()], listener.doorbells()].concat(),
            None,
        )[0]
        {
            debugger.forget_client();
            debugger.forward_signals(pid);
        }
    };
    let _ = std::fs::remove_file(file_of(&options.job, rank));
    Ok(status.into())
}
