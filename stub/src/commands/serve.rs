//! The stub itself: it sets up what is debugged, and then serves one client after another.

use anyhow::{Context, Result};
use gpu_target::input_file::InputFile;
use gpu_target::recording::Replay;
use gpu_target::recording::format::holds_recording;

use super::cli::Serve;
use crate::config::endpoint::Endpoint;
use crate::cuda::CudaProcess;
use crate::host::Launch;
use crate::log;
use crate::os::programs::find_program;
use crate::session::{Ending, Session};
use crate::target::{self, Debugger, Wakeup, check_driver};
use crate::transport::Listener;

pub fn run(options: Serve) -> Result<()> {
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
    // Until the debugger is made, Ctrl-C ends a long wait for a large file.
    let input = options.core.as_deref().or(options.replay.as_deref()).map(InputFile::open).transpose()?;
    if let Some(input) = input.as_ref().filter(|input| options.replay.is_some() && !holds_recording(input)) {
        Replay::of_file(input)?;
    }
    let file = input.as_ref().map(CudaProcess::for_client_of_file).transpose()?.zip(input);
    if file.is_none() {
        check_driver(options.device.gpu, program.as_deref())?;
    }

    let launch = Launch {
        command,
        wrapper: options.wrapper.clone(),
        uses_shell: !options.no_startup_with_shell,
        randomizes_addresses: options.no_disable_randomization,
        has_no_input: *endpoint == Endpoint::Stdio,
        avoids_stdout: *endpoint == Endpoint::Stdio,
        ..Launch::default()
    };
    let mut debugger = Debugger::new(launch, options.device)?;
    match (file, pid, program) {
        (Some((cuda, input)), ..) => debugger.open_file(cuda, input),
        (_, Some(pid), _) => debugger.attach(pid)?,
        (.., Some(_)) => drop(debugger.start_program()?),
        _ => anyhow::ensure!(options.multi, "name a program to run, or use --multi, --attach, --core or --replay"),
    }
    let listener = listener.map_or_else(bind, Ok)?;
    if let Some(path) = &options.ready_file {
        std::fs::write(path, "\n").with_context(|| format!("cannot write {}", path.display()))?;
    }

    let mut earlier_stop = None;
    loop {
        listener.announce();
        let connection = loop {
            match target::wait(&mut debugger, listener.accept(), None) {
                Wakeup { must_stop: true, .. } => return Ok(()),
                Wakeup { client: Some(connection), .. } => break connection,
                Wakeup { client: None, .. } => {}
            }
        };
        debugger.reattach();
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
