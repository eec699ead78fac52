//! Starting lldb.

use std::ffi::OsString;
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
use crate::os::programs::{find_lldb, find_program, interpreter_of};
use crate::os::runtime::Runtime;

/// lldb cannot start a program through a plain stub, so the stub starts it, stopped at its first instruction.
pub fn run_lldb(options: &Client) -> Result<ExitCode> {
    anyhow::ensure!(options.job.is_none(), "--job opens ranks as inferiors, which needs `warpstub gdb`");
    options.check_words()?;
    let (command, client_arguments) = options.split_words();
    let mut workspace = Workspace::new()?;
    let mut commands =
        vec![format!("command script import {}", workspace.write("warpstub_lldb.py", lldb_helper())?.display())];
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
        let program = word_for(&super::host_core::program_of(core)?, "host-program", &workspace)?;
        commands.push(format!("target create --core {} {program}", word_for(core, "host-core", &workspace)?));
    }
    if options.is_for_file() {
        program = Some(std::env::current_exe()?);
    }
    if let Some(interpreter) = program.as_deref().and_then(interpreter_of) {
        commands.push("settings set target.process.stop-on-exec false".into());
        program = Some(interpreter);
    }
    if let Some(program) = program {
        commands.push(format!("target create {}", word_for(&program, "program", &workspace)?));
    }
    commands.push(format!("process connect --plugin gdb-remote unix-connect://{}", workspace.socket().display()));

    let mut client = client_command(options, &find_lldb().unwrap_or("lldb".into()));
    client.args(commands.iter().flat_map(|command| ["-o", command])).args(client_arguments);
    workspace.run_client(client, "lldb", |_| Ok(()))
}

/// A path as one word of a command. No quoting hides a line break or a backtick from lldb, so such a file gets a link.
fn word_for(path: &Path, link_name: &str, workspace: &Workspace) -> Result<String> {
    let is_special = |character: char| character.is_control() || "`'\"\\".contains(character);
    Ok(match std::path::absolute(path)?.to_str().filter(|text| !text.contains(is_special)) {
        Some(text) => format!("'{text}'"),
        None => workspace.link(link_name, path)?.display().to_string(),
    })
}

/// lldb connects only to sockets. This hands its connection to ssh as standard input and output.
fn relay(socket: &Path, [ssh, arguments @ ..]: [OsString; 5]) -> Result<()> {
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
