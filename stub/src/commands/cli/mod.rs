//! The command line. The stub's own part is gdbserver's.

mod tools;

use std::ffi::{OsStr, OsString};
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use clap::{Args, Parser, Subcommand};
use ipnet::IpNet;
pub use tools::{Check, Output, Rank, Ranks, Record, Report};

use crate::config::endpoint::Endpoint;
use crate::config::options::{GpuOptions, Packet};

const USAGE: &str = "warpstub [OPTIONS] COMM PROGRAM [ARGS...]
       warpstub [OPTIONS] --multi COMM
       warpstub [OPTIONS] --attach COMM PID
       warpstub [OPTIONS] (--core | --replay) FILE COMM
       warpstub gdb|lldb (PROGRAM [ARGS...] | --pid PID | --core FILE | --replay FILE) [-- CLIENT_ARGS...]
       warpstub report (-- COMMAND... | --pid PID... | --core FILE... | --slurm-job ID | --hosts HOSTS)
       warpstub check [--bounds] [--nan] [--races] -- COMMAND...
       warpstub record --kernel NAME -o FILE -- COMMAND...";

/// Debug host threads and NVIDIA GPU warps from stock gdb or lldb.
#[derive(Debug, Parser)]
#[command(name = "warpstub", version, override_usage = USAGE, args_conflicts_with_subcommands = true, arg_required_else_help = true)]
#[command(disable_help_subcommand = true)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Option<Command>,
    #[command(flatten)]
    pub serve: Serve,
}

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Start gdb, connected to a stub of its own and with the helper loaded
    Gdb(Client),
    /// Start lldb in the same way
    Lldb(Client),
    /// Say what went wrong in a program or a job that faults or hangs
    Report(Report),
    /// Find the bugs that raise no fault: accesses out of bounds, NaNs and races
    Check(Check),
    /// Record one block of a kernel, to step through it backwards later
    Record(Record),
    /// Run one rank of a job so that `warpstub gdb --job` can reach it
    Rank(Rank),
    #[command(hide = true)]
    Relay { socket: PathBuf },
    /// Print the gdb helper, which adds `cuda` and `info cuda`
    Gdbinit,
    /// Print the same helper as a Python module for lldb
    Lldbinit,
    /// Check that this machine can debug, and say how to mend what is wrong
    Doctor,
    /// Open gdb inside a recorded kernel, which needs no GPU
    Demo {
        /// Show a finding of `warpstub check`, and open gdb in its lane
        #[arg(long)]
        check: bool,
        /// Arguments for gdb
        #[arg(last = true, value_name = "GDB_ARGS")]
        words: Vec<OsString>,
    },
    /// Print the completions for a shell
    Completions { shell: clap_complete::Shell },
    /// Print the manual page, for `man -l -`
    Manual,
    #[command(name = crate::cuda::driver::WORKER_COMMAND, hide = true)]
    DriverWorker { container: Option<i32> },
}

#[derive(Debug, Args)]
pub struct Serve {
    /// Where to listen: :PORT (loopback only), HOST:PORT, unix:PATH, or - for standard input and output
    #[arg(value_name = "COMM")]
    pub endpoint: Option<Endpoint>,
    /// The program and its arguments, or with --attach a process id
    #[arg(value_name = "PROGRAM", trailing_var_arg = true, conflicts_with_all = ["core", "replay"])]
    pub command: Vec<OsString>,
    /// Start with no program; the client runs or attaches to them
    #[arg(long)]
    pub multi: bool,
    /// Attach to a running process
    #[arg(long, conflicts_with_all = ["core", "check"])]
    pub attach: bool,
    /// Serve an NVIDIA GPU core dump
    #[arg(long, value_name = "FILE")]
    pub core: Option<PathBuf>,
    /// Serve a recording
    #[arg(long, value_name = "FILE", conflicts_with_all = ["core", "attach"])]
    pub replay: Option<PathBuf>,
    /// Exit when the first client leaves
    #[arg(long)]
    pub once: bool,
    #[command(flatten)]
    pub device: GpuOptions,
    /// Let in other machines only from this network (repeatable)
    #[arg(long, value_name = "CIDR", value_parser = parse_network)]
    pub allow: Vec<IpNet>,
    /// Start programs through this command, which must end by executing them; end it with --
    #[arg(long, value_name = "WORD", num_args = 1.., allow_hyphen_values = true, value_terminator = "--")]
    pub wrapper: Vec<OsString>,
    /// Start programs through a shell (the default)
    #[arg(long, overrides_with = "no_startup_with_shell")]
    pub startup_with_shell: bool,
    /// Start programs directly
    #[arg(long)]
    pub no_startup_with_shell: bool,
    /// Turn address space randomisation off in programs (the default)
    #[arg(long, overrides_with = "no_disable_randomization")]
    pub disable_randomization: bool,
    /// Leave address space randomisation on
    #[arg(long)]
    pub no_disable_randomization: bool,
    /// Act as if these packets were not supported
    #[arg(long, value_enum, value_delimiter = ',', value_name = "PACKETS")]
    pub disable_packet: Vec<Packet>,
    /// Print only problems
    #[arg(long)]
    pub quiet: bool,
    /// Leave the terminal's job control, so that the client alone gets Ctrl-C and the program can still read
    #[arg(long, hide = true)]
    pub own_session: bool,
    /// Write a line to this file once a client can connect. A socket's own file appears a moment too early
    #[arg(long, hide = true)]
    pub ready_file: Option<PathBuf>,
    /// Log what the stub does
    #[arg(long)]
    pub debug: bool,
    /// Log every packet
    #[arg(long)]
    pub remote_debug: bool,
    /// Append those logs to this file, not to standard error
    #[arg(long, value_name = "FILE")]
    pub debug_file: Option<PathBuf>,
}

#[derive(Debug, Default, Args)]
pub struct Client {
    /// The program and its arguments; after --, arguments for the client. gdb's form, CLIENT_ARGS... --args PROGRAM ARGS..., works too
    #[arg(value_name = "PROGRAM", trailing_var_arg = true, allow_hyphen_values = true, required_unless_present_any = ["pid", "core", "replay", "job"])]
    pub words: Vec<OsString>,
    /// Attach to a running process
    #[arg(long, conflicts_with_all = ["core", "check"])]
    pub pid: Option<i32>,
    /// Open an NVIDIA GPU core dump
    #[arg(long, value_name = "FILE")]
    pub core: Option<PathBuf>,
    /// Open a recording
    #[arg(long, value_name = "FILE", conflicts_with_all = ["core", "pid"])]
    pub replay: Option<PathBuf>,
    /// Open ranks of the job that `warpstub rank` has published in this folder (gdb only)
    #[arg(long, value_name = "FOLDER", requires = "ranks", conflicts_with_all = ["core", "pid", "replay", "host"])]
    pub job: Option<PathBuf>,
    /// Which ranks to open, as in 0,4-7
    #[arg(long, requires = "job")]
    pub ranks: Option<Ranks>,
    /// Open the host's core file of the same process beside it
    #[arg(long, value_name = "FILE", requires = "core", conflicts_with = "host")]
    pub host_core: Option<PathBuf>,
    /// Run the stub on this machine, through ssh. It must have warpstub on its PATH
    #[arg(long, value_name = "SSH_HOST")]
    pub host: Option<String>,
    /// The debugger to start, in place of the one on the PATH
    #[arg(long, value_name = "PATH")]
    pub client: Option<PathBuf>,
    #[command(flatten)]
    pub device: GpuOptions,
}

fn parse_network(text: &str) -> Result<IpNet, &'static str> {
    let single = || text.parse::<std::net::IpAddr>().map(IpNet::from);
    text.parse().or_else(|_| single()).map_err(|_| "expected a network such as 10.1.0.0/16, or one address")
}

impl Serve {
    pub fn pid(&self) -> Result<Option<i32>> {
        let pid = || match self.command.as_slice() {
            [word] => word.to_str()?.parse().ok().filter(|&pid| pid > 0),
            _ => None,
        };
        self.attach.then(|| pid().context("--attach needs one process id, after COMM")).transpose()
    }
}

impl Client {
    pub fn is_for_file(&self) -> bool {
        self.core.is_some() || self.replay.is_some()
    }

    fn runs_program(&self) -> bool {
        self.pid.is_none() && self.job.is_none() && !self.is_for_file()
    }

    /// The program with its arguments, and the client's arguments.
    pub fn split_words(&self) -> (&[OsString], &[OsString]) {
        if !self.runs_program() {
            return (&[], &self.words);
        }
        let starts_with_option = self.words.first().is_some_and(|word| is_option(word));
        let marker = self.words.iter().position(|word| starts_with_option && (word == "--args" || word == "-args"));
        let words = match marker {
            None => &self.words[..],
            Some(0) => &self.words[1..],
            // The client's arguments came first, so a later `--` is the program's.
            Some(marker) => return (&self.words[marker + 1..], &self.words[..marker]),
        };
        match words.iter().position(|word| word == "--") {
            Some(separator) => (&words[..separator], &words[separator + 1..]),
            None => (words, &[]),
        }
    }

    /// The client's options may come before `--args`, so clap lets any through.
    pub fn check_words(&self) -> Result<()> {
        match self.split_words().0.first() {
            Some(word) if is_option(word) => bail!(
                "{} is no option of warpstub; see --help, and put the client's options after `--` or before `--args`",
                word.display()
            ),
            None if self.runs_program() => bail!("name a program after --args"),
            _ => Ok(()),
        }
    }
}

fn is_option(word: &OsStr) -> bool {
    word.as_encoded_bytes().starts_with(b"-")
}
