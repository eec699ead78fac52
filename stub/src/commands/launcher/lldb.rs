//! Starting lldb.

use std::os::fd::OwnedFd;
use std::path::Path;
use std::process::ExitCode;

use anyhow::Result;
use tokio::net::UnixListener;
use tokio::process::Command;

use super::helpers::lldb_helper;
use super::stub_command::{LOGIN_SECONDS, over_ssh};
use super::workspace::{Workspace, client_command};
use crate::commands::cli::Client;
use crate::log;
use crate::os::programs::{find_lldb, find_program};
use crate::os::quoting::quote;
use crate::os::runtime::Runtime;

/// lldb cannot start a program through a plain stub, so the stub starts it, stopped at its first instruction.
pub fn run_lldb(options: &Client) -> Result<ExitCode> {
    anyhow::ensure!(options.job.is_none(), "--job opens ranks as inferiors, which needs `warpstub gdb`");
    let (command, client_arguments) = options.split_words();
    let mut workspace = Workspace::new()?;
    let mut commands =
        vec![format!("command script import {}", quote(&[workspace.write("warpstub_lldb.py", lldb_helper())?])?)];
    let mut program = command.first().and_then(|name| find_program(name).ok());
    if let Some(host) = &options.host {
        relay(&workspace.socket(), over_ssh(host, options, true)?)?;
        commands.push(format!("settings set plugin.process.gdb-remote.packet-timeout {LOGIN_SECONDS}"));
    } else if !workspace.start_stub(options, true)? {
        return Ok(ExitCode::FAILURE);
    } else if let Some(pid) = options.pid {
        program = crate::os::procfs::executable(pid).ok();
    }
    if let Some(core) = &options.host_core {
        commands.push(format!("target create --core {}", quote(&[core, &super::host_core::program_of(core)?])?));
    }
    if options.is_for_file() {
        program = Some(std::env::current_exe()?);
    }
    commands.extend(program.map(|path| quote(&[path])).transpose()?.map(|path| format!("target create {path}")));
    commands.push(format!(
        "process connect --plugin gdb-remote {}",
        quote(&[format!("unix-connect://{}", workspace.socket().display())])?
    ));

    let mut client = client_command(options, &find_lldb().unwrap_or("lldb".into()));
    client.args(commands.iter().flat_map(|command| ["-o", command])).args(client_arguments);
    workspace.run_client(client, "lldb", |_| Ok(()))
}

/// lldb connects only to sockets. This hands its connection to ssh as standard input and output.
fn relay(socket: &Path, [ssh, arguments @ ..]: [String; 5]) -> Result<()> {
    let hand_over = async move |listener: UnixListener| {
        let stream = listener.accept().await?.0.into_std()?;
        stream.set_nonblocking(false)?;
        let (input, output) = (OwnedFd::from(stream.try_clone()?), OwnedFd::from(stream));
        let mut child = Command::new(&ssh).args(arguments).stdin(input).stdout(output).process_group(0).spawn()?;
        child.wait().await
    };
    Runtime::get()?.enter(|| {
        let listener = UnixListener::bind(socket)?;
        tokio::spawn(async move {
            if let Err(error) = hand_over(listener).await {
                log::problem(format_args!("cannot start ssh: {error}"));
            }
        });
        Ok(())
    })
}
