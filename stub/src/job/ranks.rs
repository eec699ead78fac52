//! Which process is which rank.

use std::collections::BTreeMap;
use std::ffi::OsStr;

use anyhow::{Context, Result};

use crate::host::libraries;
use crate::os::procfs;

/// Launchers nest, as torchrun does inside srun, so the innermost comes first.
const RANK_VARIABLES: [&str; 5] = ["RANK", "OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK", "SLURM_PROCID"];

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    /// The place of its variable among [`RANK_VARIABLES`].
    launcher: usize,
    pub number: u32,
}

/// Which ranks on a node are wanted.
#[derive(Debug)]
pub struct Filter {
    /// Part of the command line.
    pub text: Option<String>,
    pub slurm_job: Option<String>,
}

fn variable(pid: i32, wanted: &str) -> Option<String> {
    procfs::environment(pid).ok()?.remove(OsStr::new(wanted))?.into_string().ok()
}

pub fn rank_of(pid: i32) -> Option<Rank> {
    RANK_VARIABLES
        .iter()
        .enumerate()
        .find_map(|(launcher, name)| Some(Rank { launcher, number: variable(pid, name)?.parse().ok()? }))
}

/// The user's own ranks on this machine, one process for each.
pub fn local_ranks(filter: &Filter) -> Result<Vec<i32>> {
    let is_wanted = |&pid: &i32| {
        let is_own = procfs::owner(pid) == Some(nix::unistd::geteuid().as_raw());
        // The step that runs a batch script has no number, and is no rank.
        let is_in_job = |job: &String| {
            variable(pid, "SLURM_JOB_ID").as_ref() == Some(job) && variable(pid, "SLURM_STEP_ID").is_some()
        };
        let is_ours = procfs::executable(pid).ok() == std::env::current_exe().ok();
        is_own
            && !is_ours
            && filter.slurm_job.as_ref().is_none_or(is_in_job)
            && filter.text.as_ref().is_none_or(|text| procfs::command_line(pid).contains(text))
    };
    let mut holders: BTreeMap<Rank, Vec<i32>> = BTreeMap::new();
    for (rank, pid) in procfs::pids()
        .context("cannot list the processes")?
        .into_iter()
        .filter(is_wanted)
        .filter_map(|pid| Some((rank_of(pid)?, pid)))
    {
        holders.entry(rank).or_default().push(pid);
    }
    let innermost = holders.keys().next().map(|rank| rank.launcher);
    holders.retain(|rank, _| Some(rank.launcher) == innermost);
    Ok(holders.into_values().filter_map(|pids| pids.into_iter().min_by_key(|&pid| unlikeliness(pid))).collect())
}

/// A rank's wrapper scripts and its data loaders have its variables too. The rank is the oldest that does the work.
fn unlikeliness(pid: i32) -> impl Ord {
    let lacks = |library| libraries::mapped_files(pid, library).is_empty();
    let is_shell = procfs::executable(pid).is_ok_and(|path| path.as_os_str().as_encoded_bytes().ends_with(b"sh"));
    (lacks("libcuda.so"), lacks("libmpi"), is_shell, procfs::start_time(pid))
}
