//! Starting a program, stopped before its first instruction.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command as Program, Stdio};

use anyhow::{Context, anyhow, bail};
use nix::libc::{PTRACE_EVENT_EXEC, PTRACE_O_EXITKILL, PTRACE_O_TRACECLONE, PTRACE_O_TRACEFORK, PTRACE_O_TRACEVFORK};
use nix::sys::personality::{self, Persona};
use nix::sys::signal::SigSet;
use nix::unistd::{AccessFlags, access};
use protocol_ext::request::LaunchSetting;

use super::lifecycle::TRACE_OPTIONS;
use super::sys::{self, Command, Status};
use super::{Memory, Tracer, procfs};

/// How programs are started.
#[derive(Debug, Clone, Default)]
pub struct Launch {
    /// The program and its arguments.
    pub command: Vec<OsString>,
    /// A command that ends by executing its remaining arguments.
    pub wrapper: Vec<OsString>,
    /// Changes to the stub's own environment; `None` removes a variable.
    pub variables: BTreeMap<OsString, Option<OsString>>,
    pub directory: Option<PathBuf>,
    pub uses_shell: bool,
    pub randomizes_addresses: bool,
    /// The stub's standard input and output carry the protocol, so the program must keep off them.
    pub avoids_stdio: bool,
}

/// The file that `name` stands for: in the working directory, or else on the PATH.
pub fn find_program(name: &OsStr) -> anyhow::Result<PathBuf> {
    let search_path = std::env::var_os("PATH").filter(|_| !name.as_bytes().contains(&b'/')).unwrap_or_default();
    let mut candidates =
        [name.into()].into_iter().chain(std::env::split_paths(&search_path).map(|folder| folder.join(name)));
    let path: PathBuf = candidates.find(|path: &PathBuf| path.is_file()).ok_or_else(|| {
        anyhow!(
            "cannot run {}: there is no such file; check the path, which is on the machine that runs warpstub",
            name.display()
        )
    })?;
    access(&path, AccessFlags::X_OK)
        .map_err(|_| anyhow!("cannot run {}: it is not executable; try `chmod +x`", path.display()))?;
    Ok(std::path::absolute(path)?)
}

impl Launch {
    pub fn apply(&mut self, setting: LaunchSetting) {
        match setting {
            LaunchSetting::SetVariable(text) => {
                self.variables.extend(procfs::split_assignment(&text).map(|(name, value)| (name, Some(value))))
            }
            LaunchSetting::UnsetVariable(name) => drop(self.variables.insert(OsStr::from_bytes(&name).into(), None)),
            LaunchSetting::ResetVariables => self.variables.clear(),
            LaunchSetting::Directory(path) => {
                let path = Path::new(OsStr::from_bytes(&path));
                let in_home = path.strip_prefix("~").ok().and_then(|rest| Some(std::env::home_dir()?.join(rest)));
                self.directory = (path != Path::new("")).then(|| in_home.unwrap_or(path.into()));
            }
            LaunchSetting::Shell(enabled) => self.uses_shell = enabled,
            LaunchSetting::DisableRandomization(disabled) => self.randomizes_addresses = !disabled,
        }
    }

    /// What to execute, and how many execs lead from there to the program.
    fn program(&self) -> anyhow::Result<(Program, usize)> {
        let (name, arguments) =
            self.command.split_first().context("no program is named; use `set remote exec-file PROGRAM`")?;
        let mut words = [self.wrapper.as_slice(), &[find_program(name)?.into()], arguments].concat();
        if self.uses_shell {
            // The words are the shell's own arguments, so they reach the program as they are.
            let is_posix =
                |shell: &OsString| !["csh", "fish", "nu"].iter().any(|odd| shell.as_bytes().ends_with(odd.as_bytes()));
            let shell = std::env::var_os("SHELL").filter(|shell| is_posix(shell) && Path::new(shell).is_file());
            words.splice(..0, [shell.unwrap_or("/bin/sh".into()), "-c".into(), "exec \"$@\"".into(), "sh".into()]);
        }
        let mut program = Program::new(&words[0]);
        program.args(&words[1..]).process_group(0);
        for (name, value) in &self.variables {
            match value {
                Some(value) => program.env(name, value),
                None => program.env_remove(name),
            };
        }
        if let Some(directory) = &self.directory {
            anyhow::ensure!(
                directory.is_dir(),
                "cannot run in {}: there is no such directory; check `set cwd`",
                directory.display()
            );
            program.current_dir(directory);
        }
        if self.avoids_stdio {
            program.stdin(Stdio::null()).stdout(io::stderr());
        }
        Ok((program, 1 + usize::from(self.uses_shell) + usize::from(!self.wrapper.is_empty())))
    }
}

impl Tracer {
    /// Returns the new process's id.
    pub fn launch(&mut self, launch: &Launch) -> anyhow::Result<i32> {
        let (mut program, exec_count) = launch.program()?;
        let context = || format!("cannot run {}", launch.command[0].display());
        let ((mut gate, mut opener), (mut complaints, mut complainer)) = (io::pipe()?, io::pipe()?);
        let pid = sys::fork(|| {
            if !launch.randomizes_addresses {
                let _ = personality::get().and_then(|current| personality::set(current | Persona::ADDR_NO_RANDOMIZE));
            }
            let _ = SigSet::empty().thread_set_mask();
            if gate.read_exact(&mut [0]).is_ok() {
                let _ = write!(complainer, "{}", program.exec());
            }
        })?;
        drop(complainer);

        // What the shell and the wrapper start on the way is not the user's.
        let options = TRACE_OPTIONS | PTRACE_O_EXITKILL;
        let early_options = options & !(PTRACE_O_TRACECLONE | PTRACE_O_TRACEFORK | PTRACE_O_TRACEVFORK);
        if let Err(error) = sys::command(Command::Seize, pid, early_options) {
            let _ = sys::signal_thread(pid, pid, nix::libc::SIGKILL);
            bail!("{}: ptrace is refused ({error}); in a container, add CAP_SYS_PTRACE", context());
        }
        opener.write_all(&[0])?;
        if let Err(end) = run_through_execs(pid, exec_count) {
            let mut complaint = String::new();
            let _ = complaints.read_to_string(&mut complaint);
            bail!("{}: {}", context(), if complaint.is_empty() { end } else { complaint });
        }
        sys::command(Command::SetOptions, pid, options)?;
        self.add_process(pid, Memory::open(pid)?, false);
        self.add_thread(pid, pid);
        if let Err(error) = self.check_architecture(pid) {
            self.kill(pid)?;
            return Err(error.context(context()));
        }
        Ok(pid)
    }
}

/// Ends outside the last `execve`, so that the first step executes the first instruction.
fn run_through_execs(pid: i32, mut remaining: usize) -> Result<(), String> {
    loop {
        let signal = match sys::wait(pid, true).map(|(_, status)| status) {
            Some(Status::Exited(code)) => return Err(format!("it exited with status {code} while starting")),
            Some(Status::Killed(signal)) => return Err(format!("signal {signal} killed it while starting")),
            None => return Err("it vanished while starting".into()),
            Some(Status::Syscall) => return Ok(()),
            Some(Status::Signal(signal)) => signal,
            Some(Status::Event(event, _)) => {
                remaining = remaining.saturating_sub((event == PTRACE_EVENT_EXEC).into());
                0
            }
        };
        let _ = sys::command(if remaining == 0 { Command::UntilSyscall } else { Command::Continue }, pid, signal);
    }
}
