//! `warpstub gdb` and `warpstub lldb`: the user's own client, connected to a stub of its own.

mod gdb;
mod helpers;
mod host_core;
mod lldb;

use std::ffi::{OsStr, OsString};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitCode};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap::ValueEnum;
pub use gdb::run_gdb;
pub use helpers::{gdb_helper, lldb_helper};
pub use lldb::{find_lldb, run_lldb};
use nix::sys::signal::{SigSet, Signal, kill};
use nix::unistd::Pid;

use crate::cli::Client;
use crate::host::signals;
use crate::server::wait_for;

/// How long a client waits for a stub behind ssh, which may ask for a password.
const LOGIN_SECONDS: u32 = 120;

/// The stub's arguments, for an endpoint. With `runs_program` the program is started at once.
fn stub_arguments(options: &Client, endpoint: OsString, runs_program: bool) -> Vec<OsString> {
    let choices =
        [("gpu", options.device.gpu.to_possible_value()), ("faults", options.device.faults.to_possible_value())];
    let choices = choices.into_iter().filter_map(|(name, value)| Some(format!("--{name}={}", value?.get_name())));
    let common = ["--once", "--quiet"].map(String::from).into_iter().chain(choices).map(OsString::from);
    let target = match (&options.core, &options.replay, options.pid) {
        (Some(path), ..) => vec!["--core".into(), path.into(), endpoint],
        (_, Some(path), _) => vec!["--replay".into(), path.into(), endpoint],
        (.., Some(pid)) => vec!["--attach".into(), endpoint, pid.to_string().into()],
        _ if runs_program => [&[endpoint], options.split_words().0].concat(),
        _ => vec!["--multi".into(), endpoint],
    };
    common.chain(target).collect()
}

/// Words for a shell, or for a client that splits them as one does.
pub fn quote(words: &[impl AsRef<OsStr>]) -> Result<String> {
    let words: Option<Vec<&str>> = words.iter().map(|word| word.as_ref().to_str()).collect();
    Ok(shlex::try_join(words.context("an argument is not valid UTF-8")?)?)
}

/// The command that runs a stub on another machine, on ssh's own streams. No port is opened there.
fn over_ssh(host: &str, options: &Client, runs_program: bool) -> Result<[String; 5]> {
    let remote = quote(&[vec!["warpstub".into()], stub_arguments(options, "-".into(), runs_program)].concat())?;
    Ok(["ssh".into(), "-T".into(), "--".into(), host.into(), remote])
}

/// A private folder for the socket and the helper, and the stub if it runs here. Both go when the client ends.
struct Workspace {
    folder: tempfile::TempDir,
    stub: Option<Child>,
}

impl Workspace {
    fn new() -> Result<Self> {
        let folder = tempfile::Builder::new()
            .prefix("warpstub-")
            .tempdir()
            .context("cannot make a temporary folder; check TMPDIR")?;
        Ok(Self { folder, stub: None })
    }

    fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> Result<PathBuf> {
        let path = self.folder.path().join(name);
        std::fs::write(&path, contents).with_context(|| format!("cannot write {}", path.display()))?;
        Ok(path)
    }

    fn link(&self, name: &str, original: &Path) -> Result<PathBuf> {
        let path = self.folder.path().join(name);
        std::os::unix::fs::symlink(std::path::absolute(original)?, &path)?;
        Ok(path)
    }

    fn socket(&self) -> PathBuf {
        self.folder.path().join("socket")
    }

    /// Waits until it listens. Returns false if it gave up, in which case it has said why.
    fn start_stub(&mut self, options: &Client, runs_program: bool) -> Result<bool> {
        let (socket, ready) = (self.socket(), self.folder.path().join("ready"));
        let endpoint = OsStr::from_bytes(&[b"unix:", socket.as_os_str().as_bytes()].concat()).to_owned();
        // Caught before the stub exists: it has a session of its own, so Ctrl-C would end only this process.
        let ctrl_c = signals::divert(&[Signal::SIGINT])?;
        let mut command = Command::new(std::env::current_exe()?);
        command.args(["--own-session", "--ready-file"]).arg(&ready);
        let stub = self.stub.insert(command.args(stub_arguments(options, endpoint, runs_program)).spawn()?);
        while !ready.exists() {
            if stub.try_wait()?.is_some() {
                self.stub = None;
                return Ok(false);
            }
            ensure!(!wait_for(&[ctrl_c.as_fd()], Some(Duration::from_millis(1)))[0], "interrupted");
        }
        SigSet::from(Signal::SIGINT).thread_unblock()?;
        Ok(true)
    }

    /// `meanwhile` is called once the client has started.
    fn run_client(
        &mut self,
        mut client: Command,
        package: &str,
        meanwhile: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<ExitCode> {
        let mut child = match client.spawn() {
            Ok(child) => child,
            Err(error) => bail!(
                "cannot start {}: {error}; install {package}, or name it with --client",
                client.get_program().display()
            ),
        };
        meanwhile(self).inspect_err(|_| terminate(&mut child))?;
        // Ctrl-C is for the client.
        SigSet::from_iter([Signal::SIGINT, Signal::SIGQUIT]).thread_block()?;
        let status = child.wait()?;
        Ok(ExitCode::from(status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8))
    }
}

impl Drop for Workspace {
    fn drop(&mut self) {
        // One that no client reached would wait for ever. It detaches before it ends.
        self.stub.iter_mut().for_each(terminate);
    }
}

fn terminate(child: &mut Child) {
    let _ = kill(Pid::from_raw(child.id() as i32), Signal::SIGTERM);
    let _ = child.wait();
}

fn client_command(options: &Client, default: &Path) -> Command {
    Command::new(options.client.as_deref().unwrap_or(default))
}
