//! Starting gdb.

use std::ffi::OsString;
use std::io::Write;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::Path;
use std::process::ExitCode;

use anyhow::Result;

use super::helpers::gdb_helper;
use super::host_core;
use super::stub_command::{LOGIN_SECONDS, over_ssh};
use super::workspace::{Workspace, client_command};
use crate::commands::cli::{Client, Ranks};
use crate::job::rank_file::RankFile;
use crate::os::procfs;
use crate::os::programs::find_program;
use crate::os::quoting::quote;
use crate::target::check_driver;

pub fn run_gdb(options: &Client) -> Result<ExitCode> {
    // Unlike the standard library's copies, this one is inherited. It comes first, since a shell can name only 0 to 9.
    let spare_stderr = nix::unistd::dup(std::io::stderr())?;
    let mut workspace = Workspace::new()?;
    let commands = match options.job.as_ref().zip(options.ranks.as_ref()) {
        Some((job, ranks)) => open_ranks(job, ranks, &spare_stderr)?,
        None => open_target(options, &workspace, &spare_stderr)?,
    };

    // gdb takes as long to start as the stub does to open a dump, so it starts now and waits for a byte here.
    let stub_ready = workspace.fifo("stub-ready")?;
    let mut announcer = std::fs::File::options().read(true).write(true).open(&stub_ready)?;
    let preparation = [
        load_helper(&workspace.write("warpstub.gdb", gdb_helper())?)?,
        // Otherwise gdb lifts and replants every breakpoint at each stop, and a slow link pays for each packet.
        "set breakpoint always-inserted on".into(),
        wait_for_byte(&stub_ready)?,
        format!("source {}", workspace.write("connect.gdb", "")?.display()),
    ];
    let mut client = client_command(options, "gdb".as_ref());
    // A script ends at its first error, and gdb then goes on to the user's own arguments.
    client
        .arg("-q")
        .arg("-x")
        .arg(workspace.write("start.gdb", preparation.join("\n") + "\n")?)
        .args(options.split_words().1);
    workspace.run_client(client, "gdb", |workspace| {
        let is_elsewhere = options.job.is_some() || options.host.is_some();
        let script =
            if is_elsewhere || workspace.start_stub(options, false)? { commands.join("\n") } else { "quit 1".into() };
        workspace.write("connect.gdb", script + "\n")?;
        Ok(announcer.write_all(b"\n")?)
    })
}

/// gdb reads a script with two system calls for each byte, which takes it 50 ms. From gdb 13 on, Python can pass it
/// the whole text.
fn load_helper(script: &Path) -> Result<String> {
    let (path, literal) = (script.display(), serde_json::to_string(script)?);
    let text = format!("open({literal}).read() if hasattr(gdb, 'BreakpointLocation') else 'source ' + {literal}");
    Ok(python_or_else(&format!("gdb.execute({text})"), &format!("source {path}")))
}

/// A gdb command that waits for a byte. Doing it in Python saves starting a shell.
fn wait_for_byte(fifo: &Path) -> Result<String> {
    let python = format!("open({}, 'rb', 0).read(1)", serde_json::to_string(fifo)?);
    Ok(python_or_else(&python, &format!("shell head -c1 {} >/dev/null", quote(&[fifo])?)))
}

fn python_or_else(python: &str, command: &str) -> String {
    format!("if $_isvoid($_as_string)\n{command}\nelse\npython {python}\nend")
}

/// An endpoint that is a command's standard input and output.
fn pipe_to(command: &[impl AsRef<std::ffi::OsStr>], stderr: &OwnedFd) -> Result<String> {
    // While gdb has the command's standard error it polls that for each byte that it reads, and gets 0.5 MB/s.
    Ok(format!("| exec {} 2>&{}", quote(command)?, stderr.as_raw_fd()))
}

fn wait_for_logins() -> String {
    format!("set remotetimeout {LOGIN_SECONDS}")
}

fn open_target(options: &Client, workspace: &Workspace, stderr: &OwnedFd) -> Result<Vec<String>> {
    let (command, mut commands) = (options.split_words().0, Vec::new());
    let host_core =
        options.host_core.as_ref().map(|core| anyhow::Ok((core, host_core::program_of(core)?))).transpose()?;
    let mut program = command.first().map(Into::into);
    let endpoint = if let Some(host) = &options.host {
        commands.push(wait_for_logins());
        pipe_to(&over_ssh(host, options, false)?, stderr)?
    } else {
        program = command.first().map(|name| find_program(name)).transpose()?;
        if program.is_some() {
            check_driver(options.device.gpu, program.as_deref())?;
        }
        // The files are here, so none needs to be sent.
        commands.extend((!options.is_for_file()).then(|| "set sysroot".into()));
        workspace.socket().display().to_string()
    };
    if options.is_for_file() {
        commands
            .push(format!("file {}", quote(&[workspace.write("gpu-core-dump", crate::session::dump_program()?)?])?));
        commands.push("set exec-file-mismatch off".into());
    }
    commands.push(format!("target extended-remote {endpoint}"));
    commands.extend(options.is_for_file().then(|| "monitor cuda status".into()));
    if let Some(path) = &program {
        let file =
            if options.host.is_some() { format!("target:{}", path.display()).into() } else { OsString::from(path) };
        commands.push(format!("file {}", quote(&[file])?));
        commands.push(format!("set remote exec-file {}", path.display()));
        commands.push(format!("set args {}", quote_for_gdb(&command[1..])));
    }
    if let Some((core, program)) = host_core {
        commands.extend([
            "add-inferior -no-connection".into(),
            "inferior 2".into(),
            format!("file {}", quote(&[program])?),
        ]);
        // gdb's versions disagree on how this name is quoted, so it gets a plain one.
        commands.extend([format!("core-file {}", workspace.link("host-core", core)?.display()), "inferior 1".into()]);
    }
    Ok(commands)
}

fn open_ranks(job: &Path, ranks: &Ranks, stderr: &OwnedFd) -> Result<Vec<String>> {
    // gdb resumes several connections together only if each stub works in non-stop mode underneath.
    let together =
        ["maintenance set target-non-stop on", "set schedule-multiple on"].into_iter().filter(|_| ranks.0.len() > 1);
    let mut commands: Vec<String> = together.map(String::from).chain([wait_for_logins()]).collect();
    for (inferior, &rank) in (1..).zip(&ranks.0) {
        let RankFile { host, socket, .. } = RankFile::read(job, rank)?;
        let socket = socket.display().to_string();
        let is_here = host == procfs::host_name();
        let endpoint = if is_here {
            socket
        } else {
            pipe_to(&["ssh", "-T", "--", &host, &quote(&["warpstub", "relay", &socket])?], stderr)?
        };
        commands.extend((inferior > 1).then(|| format!("add-inferior -no-connection\ninferior {inferior}")));
        commands.extend([
            format!("echo Inferior {inferior} is rank {rank}.\\n"),
            format!("target extended-remote {endpoint}"),
        ]);
    }
    commands.push("inferior 1".into());
    Ok(commands)
}

/// gdb splits arguments itself, and unlike a shell honours a backslash inside single quotes.
fn quote_for_gdb(words: &[OsString]) -> String {
    let quoted =
        words.iter().map(|word| format!("\"{}\"", word.to_string_lossy().replace('\\', "\\\\").replace('"', "\\\"")));
    quoted.collect::<Vec<_>>().join(" ")
}
