//! Which process is which rank.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};

use super::environment::Environment;
use crate::host::libraries;
use crate::os::procfs;
use crate::python;

/// Where a rank's number comes from.
#[derive(Debug, Clone, Copy)]
enum Source {
    Variable(&'static str),
    /// `torch.multiprocessing.spawn` sets no variable, and passes each worker its index.
    SpawnIndex,
}

/// Launchers nest, as torchrun does inside srun, so the innermost comes first.
const SOURCES: [Source; 6] = [
    Source::Variable("RANK"),
    Source::SpawnIndex,
    Source::Variable("OMPI_COMM_WORLD_RANK"),
    Source::Variable("PMIX_RANK"),
    Source::Variable("PMI_RANK"),
    Source::Variable("SLURM_PROCID"),
];
/// These tell apart the launches on a node, each of which numbers its ranks from 0.
const LAUNCH_VARIABLES: [&str; 3] = ["SLURM_JOB_ID", "SLURM_STEP_ID", "PMIX_NAMESPACE"];
/// torchrun gives each worker of each launch its own value.
const WORKER_VARIABLE: &str = "TORCHELASTIC_ERROR_FILE";
/// The driver starts this thread in a process that uses a GPU. A forked child has the library, but not the thread.
const DRIVER_THREAD: &str = "cuda-EvtHandlr";
/// A process id that is used again while the parents are read could make a circle.
const MOST_ANCESTORS: usize = 256;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    /// The place of its source among [`SOURCES`].
    launcher: usize,
    pub number: u32,
}

/// Which ranks on a node are wanted.
#[derive(Debug)]
pub struct Filter {
    /// Part of the command line.
    pub text: Option<String>,
    /// Job ids, with commas between them.
    pub slurm_job: Option<String>,
}

pub fn rank_of(pid: i32) -> Option<Rank> {
    ranks_in(pid, &Environment::of(pid)).next()
}

/// The process's own rank, and then those that it has inherited from outer launchers.
fn ranks_in(pid: i32, environment: &Environment) -> impl Iterator<Item = Rank> {
    let number = move |source| match source {
        Source::Variable(name) => environment.get(name)?.parse().ok(),
        // torchrun's workers are many, and need no look at their stacks.
        Source::SpawnIndex if environment.get("RANK").is_some() => None,
        Source::SpawnIndex => spawn_index(pid),
    };
    (0..).zip(SOURCES).filter_map(move |(launcher, source)| Some(Rank { launcher, number: number(source)? }))
}

fn spawn_index(pid: i32) -> Option<u32> {
    // Reading a stack is slow, and a worker always runs its parent's interpreter.
    parent_with_same_program(pid)?;
    python::local(pid, "torch/multiprocessing/spawn.py", "_wrap", "i")?.parse().ok()
}

fn parent_with_same_program(pid: i32) -> Option<i32> {
    let program = procfs::executable(pid).ok()?;
    parent_of(pid).filter(|&parent| procfs::executable(parent).is_ok_and(|other| other == program))
}

/// A worker that was spawned or has changed its title has lost its command line, but its parent still has it.
fn has_in_command(pid: i32, text: &str) -> bool {
    let family = std::iter::successors(Some(pid), |&pid| parent_with_same_program(pid));
    family.take(MOST_ANCESTORS).any(|pid| procfs::command_line(pid).contains(text))
}

fn parent_of(pid: i32) -> Option<i32> {
    procfs::stat(pid).map(|stat| stat.ppid)
}

/// Every process above these ranks.
pub fn launchers_of(ranks: impl Iterator<Item = i32>) -> BTreeSet<i32> {
    ranks.flat_map(|pid| std::iter::successors(parent_of(pid), |&pid| parent_of(pid)).take(MOST_ANCESTORS)).collect()
}

pub fn uses_gpu(pid: i32) -> bool {
    procfs::tids(pid).into_iter().any(|tid| procfs::thread_name(tid).is_some_and(|name| name == DRIVER_THREAD))
}

/// The user's own ranks on this machine, one process for each, and then every other process that uses a GPU.
pub fn local_ranks(filter: &Filter) -> Result<Vec<i32>> {
    let is_wanted = |&pid: &i32| {
        procfs::owner(pid) == Some(nix::unistd::geteuid().as_raw())
            && procfs::executable(pid).ok() != std::env::current_exe().ok()
            // srun gives itself the variables of the step that it starts.
            && !procfs::executable(pid).is_ok_and(|path| path.ends_with("srun"))
            && filter.text.as_ref().is_none_or(|text| has_in_command(pid, text))
    };
    let is_in_job = |(_, environment): &(i32, Environment)| {
        let own = environment.get("SLURM_JOB_ID");
        filter.slurm_job.as_ref().is_none_or(|jobs| jobs.split(',').any(|job| Some(job) == own))
    };
    let pids = procfs::pids().context("cannot list the processes")?.into_iter().filter(is_wanted);
    let processes: Vec<_> = pids.map(|pid| (pid, Environment::of(pid))).filter(is_in_job).collect();

    let mut chosen = one_for_each_rank(&processes);
    // A launcher can be a rank of an outer one, as mpirun's daemons are of srun.
    let launchers = launchers_of(chosen.iter().copied());
    chosen.retain(|pid| !launchers.contains(pid));
    let others = processes.iter().map(|&(pid, _)| pid).filter(|&pid| !chosen.contains(&pid) && uses_gpu(pid));
    Ok([chosen.clone(), others.collect()].concat())
}

fn one_for_each_rank(processes: &[(i32, Environment)]) -> Vec<i32> {
    let (mut holders, mut outer_ranks) = (BTreeMap::<_, Vec<i32>>::new(), BTreeSet::new());
    for (pid, environment) in processes {
        let mut ranks = ranks_in(*pid, environment);
        let Some(rank) = ranks.next() else { continue };
        let launch @ [job, step, _] = LAUNCH_VARIABLES.map(|name| environment.get(name));
        // A batch script has a task's number, but is no step and no rank.
        if matches!(SOURCES[rank.launcher], Source::Variable("SLURM_PROCID")) && job.is_some() && step.is_none() {
            continue;
        }
        outer_ranks.extend(ranks.map(|outer| (launch, outer)));
        holders.entry((launch, rank, environment.get(WORKER_VARIABLE))).or_default().push(*pid);
    }
    holders.retain(|&(launch, rank, _), _| !outer_ranks.contains(&(launch, rank)));
    holders.into_values().filter_map(|pids| pids.into_iter().min_by_key(|&pid| unlikeliness(pid))).collect()
}

/// A rank's wrapper scripts and its data loaders have its variables too. The rank is the oldest that does the work.
fn unlikeliness(pid: i32) -> impl Ord {
    let lacks = |library| libraries::mapped_files(pid, library).is_empty();
    let is_shell = procfs::executable(pid).is_ok_and(|path| path.as_os_str().as_encoded_bytes().ends_with(b"sh"));
    // What starts a container stays outside its process namespace.
    let depth = Reverse(procfs::status(pid).and_then(|status| status.nspid).map(|ids| ids.len()));
    let lacks_work = (!uses_gpu(pid), lacks("libcuda.so"), lacks("libmpi"));
    (lacks_work, is_shell, !python::is_loaded(pid), depth, procfs::start_time(pid))
}
