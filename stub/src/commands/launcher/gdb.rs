//! Starting gdb.

use std::ffi::{OsStr, OsString};
use std::io::Write;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::ExitCode;

use anyhow::Result;

use super::helpers::gdb_helper;
use super::host_core;
use super::stub_command::{LOGIN_SECONDS, joined, over_ssh};
use super::workspace::{Workspace, client_command};
use crate::commands::cli::{Client, Ranks};
use crate::host::arch;
use crate::job::rank_file::RankFile;
use crate::os::procfs;
use crate::os::programs::{find_program, interpreter_of};
use crate::os::quoting::{quote, quote_for_gdb};
use crate::target::check_driver;

pub fn run_gdb(options: &Client) -> Result<ExitCode> {
    options.check_words()?;
    // Unlike the standard library's copies, this one is inherited. It comes first, since a shell can name only 0 to 9.
    let spare_stderr = nix::unistd::dup(std::io::stderr())?;
    let mut workspace = Workspace::new()?;
    let commands = match options.job.as_ref().zip(options.ranks.as_ref()) {
        Some((job, ranks)) => open_ranks(job, ranks, &workspace, &spare_stderr)?,
        None => connect(options, &workspace, &spare_stderr)?,
    };
    let naming = [name_program(options)?, open_host_core(options, &workspace)?].concat();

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
        // These hold the user's words. In a script, a line break in one would start another command.
        .args(naming.iter().flat_map(|command| [OsStr::new("-ex"), command]))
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
    Ok(python_or_else(&python, &format!("shell head -c1 {} >/dev/null", fifo.display())))
}

fn python_or_else(python: &str, command: &str) -> String {
    format!("if $_isvoid($_as_string)\n{command}\nelse\npython {python}\nend")
}

/// An endpoint that is a command's standard input and output. Its words go into a shell script, where gdb never sees them.
fn pipe_to(command: &[impl AsRef<OsStr>], name: &str, workspace: &Workspace, stderr: &OwnedFd) -> Result<String> {
    let script = workspace.write(name, joined("exec ", quote(command)?).as_bytes())?;
    // While gdb has the command's standard error it polls that for each byte that it reads, and gets 0.5 MB/s.
    Ok(format!("| exec /bin/sh {} 2>&{}", script.display(), stderr.as_raw_fd()))
}

fn wait_for_logins() -> String {
    format!("set remotetimeout {LOGIN_SECONDS}")
}

fn connect(options: &Client, workspace: &Workspace, stderr: &OwnedFd) -> Result<Vec<String>> {
    let mut commands = Vec::new();
    let endpoint = if let Some(host) = &options.host {
        commands.push(wait_for_logins());
        pipe_to(&over_ssh(host, options, false)?, "ssh.sh", workspace, stderr)?
    } else {
        // The files are here, so none needs to be sent.
        commands.extend((!options.is_for_file()).then(|| "set sysroot".into()));
        workspace.socket().display().to_string()
    };
    if options.is_for_file() {
        commands.push(format!("file {}", workspace.write("gpu-core-dump", crate::session::dump_program()?)?.display()));
        commands.push("set exec-file-mismatch off".into());
    }
    // If the connection fails the script ends between these, and `run` cannot start the program without the stub.
    commands.extend([
        "set auto-connect-native-target off".into(),
        format!("target extended-remote {endpoint}"),
        "set auto-connect-native-target on".into(),
    ]);
    commands.extend(options.is_for_file().then(|| "monitor cuda status".into()));
    Ok(commands)
}

fn name_program(options: &Client) -> Result<Vec<OsString>> {
    let Some((name, arguments)) = options.split_words().0.split_first() else { return Ok(Vec::new()) };
    let (program, symbols) = if options.host.is_some() {
        (name.into(), joined("target:", name))
    } else {
        let program = find_program(name)?;
        check_driver(options.device.gpu, Some(&program))?;
        // gdb reads no script. It starts in the interpreter, and follows each exec from there.
        let binary = interpreter_of(&program).unwrap_or_else(|| program.clone());
        (program, binary.into())
    };
    Ok(vec![
        joined("file ", quote_for_gdb(&[symbols])),
        joined("set remote exec-file ", program),
        joined("set args ", quote_for_gdb(arguments)),
    ])
}

fn open_host_core(options: &Client, workspace: &Workspace) -> Result<Vec<OsString>> {
    let Some(core) = &options.host_core else { return Ok(Vec::new()) };
    Ok(vec![
        "add-inferior -no-connection".into(),
        "inferior 2".into(),
        joined("file ", quote_for_gdb(&[host_core::program_of(core)?])),
        // gdb's versions disagree on how this name is quoted, so it gets a plain one.
        joined("core-file ", workspace.link("host-core", core)?),
        "inferior 1".into(),
    ])
}

fn open_ranks(job: &Path, ranks: &Ranks, workspace: &Workspace, stderr: &OwnedFd) -> Result<Vec<String>> {
    // gdb resumes several connections together only if each stub works in non-stop mode underneath.
    let together =
        ["maintenance set target-non-stop on", "set schedule-multiple on"].into_iter().filter(|_| ranks.0.len() > 1);
    let mut commands: Vec<String> = together.map(String::from).chain([wait_for_logins()]).collect();
    // A gdb that can read a warp's instruction would try to step a copy of it in the host's memory.
    commands.extend(arch::GDB_NEEDS_CODE_BYTES.then(|| "set displaced-stepping off".into()));
    for (inferior, &rank) in (1..).zip(&ranks.0) {
        let RankFile { host, socket, .. } = RankFile::read(job, rank)?;
        let socket = socket.display().to_string();
        let is_here = host == procfs::host_name();
        let endpoint = if is_here {
            socket
        } else {
            let relay = quote(&["warpstub", "relay", &socket])?;
            let ssh = ["ssh".into(), "-T".into(), "--".into(), host.into(), relay];
            pipe_to(&ssh, &format!("ssh-{rank}.sh"), workspace, stderr)?
        };
        commands.extend((inferior > 1).then(|| format!("add-inferior -no-connection\ninferior {inferior}")));
        commands.extend([
            format!("echo Inferior {inferior} is rank {rank}.\\n"),
            format!("target extended-remote {endpoint}"),
            "monitor helper news".into(),
        ]);
    }
    commands.push("inferior 1".into());
    Ok(commands)
}
