//! The command lines of the commands that need no client.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use clap::{ArgGroup, Args};
use cuda_code::rewrite::Checks;
use gpu_target::LineRange;

use crate::config::options::{CheckScope, DriverFeature, GpuOptions, Rewrite, Switch};

#[derive(Debug, Args)]
#[command(group = ArgGroup::new("subject").required(true).multiple(true).args(["command", "pid", "core", "slurm_job", "hosts", "here", "merge"]))]
#[command(group = ArgGroup::new("one_subject").args(["command", "pid", "core", "hosts", "here", "merge"]))]
pub struct Report {
    /// Run this, with all its descendants, until a GPU fault
    #[arg(value_name = "COMMAND", trailing_var_arg = true)]
    pub command: Vec<OsString>,
    /// Look at running processes, and leave them running
    #[arg(long, num_args = 1.., value_parser = clap::value_parser!(i32).range(1..))]
    pub pid: Vec<i32>,
    /// Look at GPU core dumps
    #[arg(long, num_args = 1.., value_name = "FILE")]
    pub core: Vec<PathBuf>,
    /// Look at every rank of a Slurm job
    #[arg(long, value_name = "ID", conflicts_with_all = ["command", "pid", "core", "hosts", "merge"])]
    pub slurm_job: Option<String>,
    /// Look at your ranks on these machines, through ssh
    #[arg(long, value_delimiter = ',', value_name = "HOST,...")]
    pub hosts: Vec<String>,
    /// Look at your ranks on this machine
    #[arg(long)]
    pub here: bool,
    /// Merge reports that were written with --json
    #[arg(long, num_args = 1.., value_name = "FILE")]
    pub merge: Vec<PathBuf>,
    /// Only ranks that have this in their command line
    #[arg(long = "match", value_name = "TEXT")]
    pub matching: Option<String>,
    /// How long each rank may take to answer
    #[arg(long, value_name = "SECONDS", default_value = "15", value_parser = parse_seconds)]
    pub deadline: Duration,
    /// Report on the command as hung after this long, and kill it
    #[arg(long, value_name = "SECONDS", value_parser = parse_seconds, requires = "command")]
    pub timeout: Option<Duration>,
    /// After a GPU fault, how long the command gets to handle its error and end. With 0 it is killed at once
    #[arg(long, value_name = "SECONDS", default_value = "30", value_parser = parse_seconds)]
    pub grace: Duration,
    /// Name the lines that launched the kernel. This makes launches blocking
    #[arg(long, requires = "command")]
    pub launch_sites: bool,
    /// Whether a Python program notes each launch with its stack, so that a report can name the line with no blocking
    #[arg(long, value_enum, default_value_t, value_name = "WHEN")]
    pub launch_ring: DriverFeature,
    /// Check each store's address first, in all kernels or in those of one name
    #[arg(long, value_name = "KERNEL", num_args = 0..=1, require_equals = true, default_missing_value = "", requires = "command")]
    pub check_stores: Option<String>,
    /// Whether to put an error barrier before each exit of a kernel as it loads, so that no fault is lost
    #[arg(long, value_enum, default_value_t, value_name = "WHEN")]
    pub rewrite: Rewrite,
    /// Save the blocks that matter, for `warpstub gdb --core`
    #[arg(long, value_name = "FILE", conflicts_with_all = ["slurm_job", "hosts", "here", "merge"])]
    pub dump: Option<PathBuf>,
    #[command(flatten)]
    pub output: Output,
}

/// The form of a report, and where it goes.
#[derive(Debug, Args)]
pub struct Output {
    /// Write JSON
    #[arg(long, conflicts_with = "html")]
    pub json: bool,
    /// Write a web page
    #[arg(long)]
    pub html: bool,
    /// Write the report to this file
    #[arg(id = "output", long, short, value_name = "FILE")]
    pub file: Option<PathBuf>,
}

#[derive(Debug, Args)]
pub struct Check {
    /// Run this, with all its descendants
    #[arg(value_name = "COMMAND", trailing_var_arg = true, required_unless_present = "coverage")]
    pub command: Vec<OsString>,
    /// Find accesses outside their own allocation, and use after free. This is the default
    #[arg(long)]
    pub bounds: bool,
    /// Find the first NaN or infinity that is computed and stored
    #[arg(long)]
    pub nan: bool,
    /// Find races between warps on shared memory
    #[arg(long)]
    pub races: bool,
    #[command(flatten)]
    pub scope: CheckScope,
    /// Run nothing, and say how much of the code in a cubin, a program or a library the checks cover
    #[arg(long, value_name = "FILE", conflicts_with_all = ["command", "dump", "timeout", "json", "html", "output"])]
    pub coverage: Option<PathBuf>,
    /// Report on the command as hung after this long, and kill it
    #[arg(long, value_name = "SECONDS", value_parser = parse_seconds)]
    pub timeout: Option<Duration>,
    /// After a GPU fault, how long the command gets to handle its error and end. With 0 it is killed at once
    #[arg(long, value_name = "SECONDS", default_value = "30", value_parser = parse_seconds)]
    pub grace: Duration,
    /// Save the block that has stopped, for `warpstub gdb --core`
    #[arg(long, value_name = "FILE")]
    pub dump: Option<PathBuf>,
    #[command(flatten)]
    pub output: Output,
}

impl Check {
    /// Returns `None` if the user has named no check.
    pub fn chosen(&self) -> Option<Checks> {
        let Self { bounds, nan, races, .. } = *self;
        Some(Checks { bounds, nan, races, skips_loads: false }).filter(|checks| *checks != Checks::default())
    }
}

#[derive(Debug, Args)]
pub struct Record {
    /// The kernel, with or without its namespaces and template arguments
    #[arg(long, value_name = "NAME", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub kernel: String,
    /// Which of its launches, from 1
    #[arg(long, value_name = "N", default_value = "1", value_parser = parse_launch)]
    pub launch: NonZeroUsize,
    /// Which block
    #[arg(long, value_name = "X,Y,Z", default_value = "0", value_parser = parse_block)]
    pub block: [u32; 3],
    /// Only this warp of the block, from 0. The others run at full speed
    #[arg(long, value_name = "N")]
    pub warp: Option<u32>,
    /// Only these lines, and what they call. The rest runs at full speed
    #[arg(long, value_name = "[FILE:]A-B")]
    pub lines: Option<LineRange>,
    /// The most instructions to record, counting each warp's
    #[arg(long, value_name = "STEPS", default_value_t = crate::target::recording::DEFAULT_LIMIT)]
    pub limit: u64,
    /// Whether to compute the steps on the host where that is exact, and have the GPU confirm many at once. For sm_90
    #[arg(long, value_enum, default_value_t, value_name = "SWITCH")]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "on")]
    pub compute: Switch,
    /// Whether to put an error barrier before each exit of a kernel as it loads, so that no fault is lost
    #[arg(long, value_enum, default_value_t, value_name = "WHEN")]
    pub rewrite: Rewrite,
    /// The recording
    #[arg(long, short, value_name = "FILE")]
    pub output: PathBuf,
    /// The program and its arguments
    #[arg(value_name = "COMMAND", trailing_var_arg = true, required = true)]
    pub command: Vec<OsString>,
}

#[derive(Debug, Args)]
pub struct Rank {
    /// Where to publish this rank: a folder that all the nodes see
    #[arg(long, value_name = "FOLDER")]
    pub job: PathBuf,
    /// These ranks wait for a client before they start, as in 0,4-7
    #[arg(long, value_name = "RANKS")]
    pub wait: Option<Ranks>,
    #[command(flatten)]
    pub device: GpuOptions,
    /// The program and its arguments
    #[arg(value_name = "COMMAND", trailing_var_arg = true, required = true)]
    pub command: Vec<OsString>,
}

#[derive(Debug, Clone)]
pub struct Ranks(pub BTreeSet<u32>);

impl std::str::FromStr for Ranks {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const MOST: u32 = 1 << 20;
        let range = |part: &str| {
            let (first, last) = part.split_once('-').unwrap_or((part, part));
            Some(first.parse().ok()?..=last.parse().ok()?).filter(|range| !range.is_empty() && *range.end() < MOST)
        };
        let ranges: Option<Vec<_>> = text.split(',').map(range).collect();
        Ok(Self(ranges.ok_or("expected ranks such as 0,4-7")?.into_iter().flatten().collect()))
    }
}

fn parse_seconds(text: &str) -> Result<Duration, &'static str> {
    const LONGEST: f64 = 1e9;
    let seconds = text.parse().ok().filter(|seconds| (0.0..LONGEST).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or("expected a number of seconds")
}

fn parse_launch(text: &str) -> Result<NonZeroUsize, &'static str> {
    text.parse().map_err(|_| "launches are counted from 1, so the first is --launch 1")
}

fn parse_block(text: &str) -> Result<[u32; 3], &'static str> {
    let parts: Result<Vec<u32>, _> = text.trim_matches(['(', ')']).split(',').map(|part| part.trim().parse()).collect();
    let parts = parts.ok().filter(|parts| parts.len() <= 3).ok_or("expected up to three numbers, such as 2,0,1")?;
    Ok([0, 1, 2].map(|axis| parts.get(axis).copied().unwrap_or(0)))
}
