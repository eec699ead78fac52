//! The stub's life: set up what is debugged, then serve one client after another.

use std::os::fd::BorrowedFd;
use std::time::Duration;

use anyhow::{Context, Result};
use gpu_target::recording::Replay;
use gpu_target::recording::format::is_recording;
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use crate::cli::Serve;
use crate::debugger::{Debugger, check_driver};
use crate::gpu::GpuSide;
use crate::host::{Launch, find_program};
use crate::log;
use crate::session::{Ending, Session};
use crate::transport::{Endpoint, Listener};

/// Waits until any of `doorbells` is readable or closed, or for `limit`, and says which are.
pub fn wait_for(doorbells: &[BorrowedFd], limit: Option<Duration>) -> Vec<bool> {
    // Rounded down, a wait would end just too early, again and again.
    let limit = limit.and_then(|limit| (limit + Duration::from_millis(1)).try_into().ok()).unwrap_or(PollTimeout::NONE);
    let mut polled: Vec<PollFd> = doorbells.iter().map(|&doorbell| PollFd::new(doorbell, PollFlags::POLLIN)).collect();
    while poll(&mut polled, limit) == Err(Errno::EINTR) {}
    polled.iter().map(|polled| polled.any().unwrap_or(true)).collect()
}

pub fn serve(options: Serve) -> Result<()> {
    let endpoint = options.endpoint.as_ref().context("say where to listen, such as :2345")?;
    let pid = options.pid()?;
    let command = if pid.is_some() { Vec::new() } else { options.command.clone() };
    let program = command.first().map(|name| find_program(name)).transpose()?;
    if options.own_session {
        nix::unistd::setsid()?;
    }
    // A port in use is refused before any program is touched. A socket file appears only once the program is there.
    let bind = || Listener::bind(endpoint, &options.allow);
    let listener = (!matches!(endpoint, Endpoint::Unix(_))).then(bind).transpose()?;
    if let Some(path) = options.replay.as_deref().filter(|path| !is_recording(path)) {
        Replay::open(path)?;
    }
    // Until the debugger is made, Ctrl-C ends a long wait for a large file.
    let dump = options.core.as_ref().or(options.replay.as_ref()).map(|path| GpuSide::for_dump(path)).transpose()?;
    if dump.is_none() {
        check_driver(options.device.gpu, program.as_deref())?;
    }

    let launch = Launch {
        command,
        wrapper: options.wrapper.clone(),
        uses_shell: !options.no_startup_with_shell,
        randomizes_addresses: options.no_disable_randomization,
        avoids_stdio: *endpoint == Endpoint::Stdio,
        ..Launch::default()
    };
    let mut debugger = Debugger::new(launch, options.device)?;
    match (dump, pid, program) {
        (Some(dump), ..) => debugger.add_dump(dump),
        (_, Some(pid), _) => debugger.attach(pid)?,
        (.., Some(_)) => drop(debugger.start_program()?),
        _ => anyhow::ensure!(options.multi, "name a program to run, or use --multi, --attach, --core or --replay"),
    }
    let listener = listener.map_or_else(bind, Ok)?;
    if let Some(path) = &options.ready_file {
        std::fs::write(path, "").with_context(|| format!("cannot write {}", path.display()))?;
    }

    let mut earlier_stop = None;
    loop {
        listener.announce();
        let connection = loop {
            if let Some(connection) = listener.accept()? {
                break connection;
            }
            let doorbells = [vec![debugger.stop_doorbell(), debugger.tracer.doorbell()], listener.doorbells()].concat();
            if wait_for(&doorbells, None)[0] {
                return Ok(());
            }
            debugger.tracer.collect();
            debugger.follow_milestones();
        };
        debugger.welcome_client();
        let Ending::ClientLeft { expects_more, last_stop } =
            Session::new(&mut debugger, connection, &options.disable_packet).run(earlier_stop.take())
        else {
            return Ok(());
        };
        debugger.forget_client();
        earlier_stop = last_stop;
        if options.once || *endpoint == Endpoint::Stdio || !(options.multi || expects_more) {
            return Ok(());
        }
        log::status("Remote side has terminated connection.  warpstub will reopen the connection.");
    }
}
