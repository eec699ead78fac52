//! How a program is to be started.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use protocol_ext::request::LaunchSetting;

use crate::os::procfs;
use crate::os::programs::{Lookup, look_up};
use crate::os::spawn::{Child, Program};

/// How programs are started.
#[derive(Debug, Clone, Default)]
pub struct Launch {
    /// The program and its arguments.
    pub command: Vec<OsString>,
    /// The command is looked up as a shell does it, and runs as it would with no debugger.
    pub is_as_if_alone: bool,
    /// A command that ends by executing its remaining arguments.
    pub wrapper: Vec<OsString>,
    /// Changes to the stub's own environment. `None` removes a variable.
    pub variables: BTreeMap<OsString, Option<OsString>>,
    pub directory: Option<PathBuf>,
    pub uses_shell: bool,
    pub randomizes_addresses: bool,
    /// The stub's standard input carries the protocol.
    pub has_no_input: bool,
    /// The stub's standard output carries the protocol or a report, so the program's goes to standard error.
    pub avoids_stdout: bool,
}

impl Launch {
    /// A command that is to run as it would with no debugger.
    pub fn plain(command: &[OsString]) -> Self {
        Self { command: command.into(), is_as_if_alone: true, randomizes_addresses: true, ..Self::default() }
    }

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

    pub fn program_file(&self) -> Result<PathBuf> {
        let name = self.command.first().context("no program is named; use `set remote exec-file PROGRAM`")?;
        look_up(name, if self.is_as_if_alone { Lookup::AsShell } else { Lookup::AsGdb })
    }

    /// How many execs lead to the program.
    pub(super) fn exec_count(&self) -> usize {
        1 + usize::from(self.uses_shell) + usize::from(!self.wrapper.is_empty())
    }

    pub fn environment(&self) -> Vec<(OsString, OsString)> {
        let inherited = std::env::vars_os().filter(|(name, _)| !self.variables.contains_key(name));
        let changed = self.variables.iter().filter_map(|(name, value)| Some((name.clone(), value.clone()?)));
        inherited.chain(changed).collect()
    }

    /// Starts the command with no tracing, and returns its process id.
    pub fn start_untraced(&self) -> Result<i32> {
        let mut child = self.start()?;
        child.release()?;
        let pid = child.pid();
        child.failure().map_or(Ok(pid), Err).with_context(|| format!("cannot run {}", self.command[0].display()))
    }

    /// Makes the process, which waits to be released.
    pub(super) fn start(&self) -> Result<Child> {
        let (file, name) = (self.program_file()?, &self.command[0]);
        let own_name = if self.is_as_if_alone { name.clone() } else { file.clone().into() };
        let mut words = [self.wrapper.as_slice(), &[own_name], &self.command[1..]].concat();
        if self.uses_shell {
            // The words are the shell's own arguments, so they reach the program as they are.
            let is_posix =
                |shell: &OsString| !["csh", "fish", "nu"].iter().any(|odd| shell.as_bytes().ends_with(odd.as_bytes()));
            let shell = std::env::var_os("SHELL").filter(|shell| is_posix(shell) && Path::new(shell).is_file());
            words.splice(..0, [shell.unwrap_or("/bin/sh".into()), "-c".into(), "exec \"$@\"".into(), "sh".into()]);
        }
        let directory = self.directory.as_deref();
        if let Some(directory) = directory {
            ensure!(
                directory.is_dir(),
                "cannot run in {}: there is no such directory; check `set cwd`",
                directory.display()
            );
        }
        // A script is told the path by which it was executed.
        let path = match self.is_as_if_alone {
            true if name.as_bytes().contains(&b'/') => name.into(),
            true => file,
            false => which::which(&words[0]).unwrap_or_else(|_| words[0].clone().into()),
        };
        let program = Program {
            path: &path,
            arguments: &words,
            environment: &self.environment(),
            directory,
            randomizes_addresses: self.randomizes_addresses,
            is_as_if_alone: self.is_as_if_alone,
            has_no_input: self.has_no_input,
            avoids_stdout: self.avoids_stdout,
        };
        Child::start(&program).with_context(|| format!("cannot run {}", name.display()))
    }
}
