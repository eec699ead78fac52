//! Asking Slurm where a job runs, and starting a command there.

use std::collections::BTreeMap;
use std::process::Command;

use anyhow::{Context, Result, ensure};

/// Slurm's commands take options from variables that start like this, and a caller inside a job has dozens.
const OPTION_PREFIXES: [&str; 5] = ["SLURM_", "SLURMD_", "SRUN_", "SQUEUE_", "SCONTROL_"];
/// These say how to reach the cluster.
const KEPT_VARIABLES: [&str; 4] = ["SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_JWT", "SLURM_CLUSTERS"];

/// A node's share of a job. Each task of an array has its own, since it may see only its own GPUs.
#[derive(Debug)]
pub struct Share {
    pub node: String,
    /// A heterogeneous job goes by the id of its first component.
    job: String,
    /// Which component holds the node, if the job is heterogeneous.
    component: Option<String>,
    /// The ids that its processes may have, with commas between them. A heterogeneous job has several.
    pub job_ids: String,
}

impl Share {
    /// An `srun` that lacks only the program to run.
    pub fn srun(&self) -> Command {
        let mut command = slurm_command("srun");
        command.args(["--overlap", "--nodes=1", "--ntasks=1", "--mpi=none", "--chdir=/"]);
        command.args([format!("--jobid={}", self.job), format!("--nodelist={}", self.node)]);
        command.args(self.component.iter().map(|offset| format!("--het-group={offset}")));
        command
    }
}

fn slurm_command(program: &str) -> Command {
    let mut command = Command::new(program);
    for (name, _) in std::env::vars_os() {
        let is_option = OPTION_PREFIXES.iter().any(|prefix| name.as_encoded_bytes().starts_with(prefix.as_bytes()));
        if is_option && !KEPT_VARIABLES.iter().any(|kept| name == *kept) {
            command.env_remove(name);
        }
    }
    command
}

fn ask(program: &str, arguments: &[&str]) -> Result<String> {
    let output = slurm_command(program).args(arguments).output();
    let output = output.with_context(|| format!("cannot run Slurm's {program}; is it on the PATH?"))?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr).trim());
    Ok(String::from_utf8_lossy(&output.stdout).trim().into())
}

/// `id` is as `squeue` takes it: a job, an array or a task of one, or a heterogeneous job or a component of one.
pub fn shares_of(id: &str) -> Result<Vec<Share>> {
    let listing = ask("squeue", &["--noheader", "--states=running", "--format=%A %i %N", &format!("--jobs={id}")])?;
    let mut jobs: BTreeMap<&str, Vec<_>> = BTreeMap::new();
    for line in listing.lines() {
        // Asked for one component, squeue lists them all.
        if let [own_id, name, nodes] = line.split_whitespace().collect::<Vec<_>>()[..]
            && (name == id || !id.contains('+'))
        {
            // A component's name is its job's id, a plus and an offset.
            let (job, offset) = name.split_once('+').map_or((own_id, None), |(job, offset)| (job, Some(offset)));
            jobs.entry(job).or_default().push((own_id, offset, nodes));
        }
    }
    ensure!(!jobs.is_empty(), "Slurm job {id} is not running; `squeue` lists the jobs");
    let mut shares = BTreeMap::new();
    for (job, components) in jobs {
        let others = components.iter().map(|&(own_id, ..)| own_id).filter(|&own_id| own_id != job);
        let job_ids = [job].into_iter().chain(others).collect::<Vec<_>>().join(",");
        for (_, offset, nodes) in components {
            for node in ask("scontrol", &["show", "hostnames", nodes])?.lines() {
                let (component, job_ids) = (offset.map(String::from), job_ids.clone());
                let share = Share { node: node.into(), job: job.into(), component, job_ids };
                shares.entry((job, share.node.clone())).or_insert(share);
            }
        }
    }
    Ok(shares.into_values().collect())
}
