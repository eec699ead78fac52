//! Starting gdb.

use std::ffi::OsString;
use std::os::fd::AsRawFd;
use std::process::ExitCode;

use anyhow::Result;

use super::{Workspace, client_command, gdb_helper, over_ssh, quote};
use crate::cli::Client;
use crate::debugger::check_driver;
use crate::host::find_program;

pub fn run_gdb(options: &Client) -> Result<ExitCode> {
    let (command, client_arguments) = options.split_words();
    // Unlike the standard library's copies, this one is inherited.
    let spare_stderr = options.host.as_ref().map(|_| nix::unistd::dup(std::io::stderr())).transpose()?;
    let mut workspace = Workspace::new()?;
    let mut commands = vec![format!("source {}", workspace.write("warpstub.gdb", gdb_helper())?.display())];
    let mut program = command.first().map(Into::into);

    let endpoint = if let Some((host, spare_stderr)) = options.host.as_ref().zip(spare_stderr.as_ref()) {
        // ssh may ask for a password.
        commands.push("set remotetimeout 120".into());
        // While gdb has ssh's standard error it polls that for each byte that it reads, and gets 0.5 MB/s.
        format!("| exec {} 2>&{}", quote(&over_ssh(host, options, false)?)?, spare_stderr.as_raw_fd())
    } else {
        program = command.first().map(|name| find_program(name)).transpose()?;
        if program.is_some() {
            check_driver(options.device.gpu, program.as_deref())?;
        }
        if !workspace.start_stub(options, false)? {
            return Ok(ExitCode::FAILURE);
        }
        if options.core.is_none() {
            // The files are here, so none needs to be sent.
            commands.push("set sysroot".into());
        }
        workspace.socket().display().to_string()
    };
    if options.core.is_some() {
        commands
            .push(format!("file {}", quote(&[workspace.write("gpu-core-dump", crate::session::dump_program()?)?])?));
        commands.push("set exec-file-mismatch off".into());
    }
    // Otherwise gdb lifts and replants every breakpoint at each stop, and a slow link pays for each packet.
    commands.push("set breakpoint always-inserted on".into());
    commands.push(format!("target extended-remote {endpoint}"));
    match &program {
        Some(path) => {
            let file =
                if options.host.is_some() { format!("target:{}", path.display()).into() } else { OsString::from(path) };
            commands.push(format!("file {}", quote(&[file])?));
            commands.push(format!("set remote exec-file {}", path.display()));
            commands.push(format!("set args {}", quote_for_gdb(&command[1..])));
        }
        None if options.core.is_some() => commands.push("monitor cuda status".into()),
        None => {}
    }

    if let Some(core) = &options.host_core {
        // gdb's versions disagree on how this name is quoted, so it gets a plain one.
        let link = workspace.link("host-core", core)?;
        commands.extend(["add-inferior -no-connection", "inferior 2"].map(String::from));
        commands.push(format!("file {}", quote(&[super::host_core::program_of(core)?])?));
        commands.extend([format!("core-file {}", link.display()), "inferior 1".into()]);
    }
    let mut client = client_command(options, "gdb".as_ref());
    // A script ends at its first error, and gdb then goes on to the user's own arguments.
    client.arg("-q").arg("-x").arg(workspace.write("start.gdb", commands.join("\n") + "\n")?).args(client_arguments);
    workspace.run_client(client, "gdb")
}

/// gdb splits arguments itself, and unlike a shell honours a backslash inside single quotes.
fn quote_for_gdb(words: &[OsString]) -> String {
    let quoted =
        words.iter().map(|word| format!("\"{}\"", word.to_string_lossy().replace('\\', "\\\\").replace('"', "\\\"")));
    quoted.collect::<Vec<_>>().join(" ")
}
