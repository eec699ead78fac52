//! Starting lldb.

use std::os::fd::OwnedFd;
use std::os::unix::net::UnixListener;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, ExitCode};

use anyhow::Result;

use super::{LOGIN_SECONDS, Workspace, client_command, lldb_helper, over_ssh, quote};
use crate::cli::Client;
use crate::host::find_program;
use crate::log;

/// Debian installs each version under a name of its own.
pub fn find_lldb() -> Option<PathBuf> {
    let names = ["lldb".into()].into_iter().chain((14..40).rev().map(|version| format!("lldb-{version}")));
    let folders: Vec<PathBuf> = std::env::split_paths(&std::env::var_os("PATH")?).collect();
    names.flat_map(|name| folders.iter().map(move |folder| folder.join(&name))).find(|path| path.is_file())
}

/// lldb cannot start a program through a plain stub, so the stub starts it, stopped at its first instruction.
pub fn run_lldb(options: &Client) -> Result<ExitCode> {
    anyhow::ensure!(options.job.is_none(), "--job opens ranks as inferiors, which needs `warpstub gdb`");
    let (command, client_arguments) = options.split_words();
    let mut workspace = Workspace::new()?;
    let mut commands =
        vec![format!("command script import {}", quote(&[workspace.write("warpstub_lldb.py", lldb_helper())?])?)];
    let mut program = command.first().and_then(|name| find_program(name).ok());
    if let Some(host) = &options.host {
        relay(UnixListener::bind(workspace.socket())?, over_ssh(host, options, true)?);
        commands.push(format!("settings set plugin.process.gdb-remote.packet-timeout {LOGIN_SECONDS}"));
    } else if !workspace.start_stub(options, true)? {
        return Ok(ExitCode::FAILURE);
    } else if let Some(pid) = options.pid {
        program = crate::host::procfs::executable(pid).ok();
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
fn relay(socket: UnixListener, [ssh, arguments @ ..]: [String; 5]) {
    std::thread::spawn(move || {
        let run = || {
            let stream = OwnedFd::from(socket.accept()?.0);
            Command::new(&ssh)
                .args(arguments)
                .stdin(stream.try_clone()?)
                .stdout(stream)
                .process_group(0)
                .spawn()?
                .wait()
        };
        if let Err(error) = run() {
            log::problem(format_args!("cannot start ssh: {error}"));
        }
    });
}
