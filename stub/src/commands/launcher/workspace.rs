//! What a launcher makes for its client, and clears away afterwards.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, anyhow, bail};
use nix::sys::signal::{SigSet, Signal, kill};
use nix::sys::stat::Mode;
use nix::unistd::Pid;
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;
use tokio::process::{Child, Command};

use super::stub_command::stub_arguments;
use crate::commands::cli::Client;
use crate::os::private_folder;
use crate::os::runtime::Runtime;
use crate::os::signals::Signals;

/// A private folder for the socket and the helper, and the stub if it runs here. Both go when the client ends.
///
/// The paths in it need no quoting, so they are the only ones that go into a client's scripts.
pub(super) struct Workspace {
    folder: tempfile::TempDir,
    stub: Option<Child>,
    runtime: Runtime,
}

impl Workspace {
    pub fn new() -> Result<Self> {
        Ok(Self { folder: private_folder::create()?, stub: None, runtime: Runtime::get()? })
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> Result<PathBuf> {
        let path = self.folder.path().join(name);
        std::fs::write(&path, contents).with_context(|| format!("cannot write {}", path.display()))?;
        Ok(path)
    }

    pub fn link(&self, name: &str, original: &Path) -> Result<PathBuf> {
        let path = self.folder.path().join(name);
        std::os::unix::fs::symlink(std::path::absolute(original)?, &path)?;
        Ok(path)
    }

    pub fn fifo(&self, name: &str) -> Result<PathBuf> {
        let path = self.folder.path().join(name);
        nix::unistd::mkfifo(&path, Mode::S_IRWXU)?;
        Ok(path)
    }

    pub fn socket(&self) -> PathBuf {
        self.folder.path().join("socket")
    }

    /// Starts the stub, and waits until it listens. Returns false if it gave up, in which case it has said why.
    pub fn start_stub(&mut self, options: &Client, runs_program: bool) -> Result<bool> {
        let (socket, ready) = (self.socket(), self.fifo("ready")?);
        let endpoint = OsStr::from_bytes(&[b"unix:", socket.as_os_str().as_bytes()].concat()).to_owned();
        // Caught before the stub exists: it has a session of its own, so Ctrl-C would end only this process.
        let ctrl_c = Signals::catch(&[Signal::SIGINT])?;
        let mut command = Command::new(std::env::current_exe()?);
        command.args(["--own-session", "--ready-file"]).arg(&ready);
        command.args(stub_arguments(options, endpoint, runs_program));
        let is_listening = self.runtime.block_on(async {
            let mut ready = pipe::OpenOptions::new().read_write(true).open_receiver(&ready)?;
            let stub = self.stub.insert(command.spawn()?);
            tokio::select! {
                line = ready.read_u8() => Ok(line.map(|_| true)?),
                status = stub.wait() => Ok(status.map(|_| false)?),
                () = ctrl_c.watched().readable() => Err(anyhow!("interrupted")),
            }
        })?;
        SigSet::from(Signal::SIGINT).thread_unblock()?;
        Ok(is_listening)
    }

    /// `meanwhile` is called once the client has started.
    pub fn run_client(
        &mut self,
        mut client: Command,
        package: &str,
        meanwhile: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<ExitCode> {
        let mut child = match self.runtime.enter(|| client.spawn()) {
            Ok(child) => child,
            Err(error) => bail!(
                "cannot start {}: {error}; install {package}, or name it with --client",
                client.as_std().get_program().display()
            ),
        };
        meanwhile(self).inspect_err(|_| terminate(&mut child, self.runtime))?;
        // Ctrl-C is for the client.
        SigSet::from_iter([Signal::SIGINT, Signal::SIGQUIT]).thread_block()?;
        let status = self.runtime.block_on(child.wait())?;
        Ok(ExitCode::from(status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8))
    }
}

impl Drop for Workspace {
    fn drop(&mut self) {
        // A stub that no client reached would wait for ever. It detaches before it ends.
        self.stub.iter_mut().for_each(|stub| terminate(stub, self.runtime));
    }
}

fn terminate(child: &mut Child, runtime: Runtime) {
    // A child that has been waited for has no id.
    if let Some(pid) = child.id() {
        let _ = kill(Pid::from_raw(pid as i32), Signal::SIGTERM);
        let _ = runtime.block_on(child.wait());
    }
}

pub(super) fn client_command(options: &Client, default: &Path) -> Command {
    Command::new(options.client.as_deref().unwrap_or(default))
}
