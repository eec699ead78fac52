//! Gathering reports from many processes and nodes at once. Each comes from a warpstub of its own, with a deadline.

use std::io::{Read, Seek};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::model::Report;
use crate::host::procfs;
use crate::job;
use crate::launcher::quote;

/// How much longer a node may take than its ranks, so that it can say which of those were silent.
const NODE_ALLOWANCE: Duration = Duration::from_secs(5);
/// Each costs a few descriptors.
const MOST_AT_ONCE: usize = 256;

struct Errand {
    host: String,
    rank: Option<u32>,
    command: Command,
}

/// Output goes to files, so that no child waits for a reader.
fn start(command: &mut Command) -> Result<(Child, [std::fs::File; 2])> {
    let outputs = [tempfile::tempfile()?, tempfile::tempfile()?];
    let child = command.stdin(Stdio::null()).stdout(outputs[0].try_clone()?).stderr(outputs[1].try_clone()?).spawn();
    Ok((child.with_context(|| format!("cannot start {}", command.get_program().display()))?, outputs))
}

fn finish((mut child, outputs): (Child, [std::fs::File; 2]), started: Instant, limit: Duration) -> Result<Report> {
    while child.try_wait()?.is_none() {
        if started.elapsed() >= limit {
            // A warpstub detaches before it ends.
            let _ = kill(Pid::from_raw(child.id() as i32), Signal::SIGTERM);
            anyhow::bail!("silent for {:.0} s", limit.as_secs_f64());
        }
        std::thread::sleep(Duration::from_millis(5));
    }
    let [answer, complaint] = outputs.map(|mut file| {
        let mut bytes = Vec::new();
        file.rewind()
            .and_then(|()| file.read_to_end(&mut bytes))
            .map_or(String::new(), |_| String::from_utf8_lossy(&bytes).into_owned())
    });
    // A login script may have printed something first.
    let json = answer.lines().rfind(|line| line.starts_with('{'));
    Report::parse(json.with_context(|| complaint.lines().next().unwrap_or("it gave no report").to_owned())?.as_bytes())
}

fn run(mut errands: Vec<Errand>, limit: Duration) -> Report {
    let mut reports = Vec::new();
    for batch in errands.chunks_mut(MOST_AT_ONCE) {
        let (started, children) =
            (Instant::now(), batch.iter_mut().map(|errand| start(&mut errand.command)).collect::<Vec<_>>());
        reports.extend(batch.iter().zip(children).map(|(errand, child)| {
            let report = child.and_then(|child| finish(child, started, limit));
            report.unwrap_or_else(|error| Report::of_missing(&errand.host, errand.rank, format!("{error:#}")))
        }));
    }
    reports.into_iter().collect()
}

pub fn processes(pids: &[i32], limit: Duration) -> Report {
    let errand = |&pid: &i32| {
        let mut command = Command::new("/proc/self/exe");
        command.args(["report", "--json", "--pid", &pid.to_string()]);
        Errand { host: procfs::host_name(), rank: job::rank_of(pid).map(|rank| rank.number), command }
    };
    run(pids.iter().map(errand).collect(), limit)
}

/// What each node is asked.
fn request(limit: Duration, filter: &job::Filter) -> Vec<String> {
    let filters = [("match", &filter.text), ("slurm-job", &filter.slurm_job)];
    let filters = filters.into_iter().filter_map(|(name, value)| Some(format!("--{name}={}", value.as_ref()?)));
    ["report", "--json", "--here", "--deadline", &limit.as_secs_f64().to_string()]
        .map(String::from)
        .into_iter()
        .chain(filters)
        .collect()
}

pub fn hosts(hosts: &[String], limit: Duration, filter: &job::Filter) -> Result<Report> {
    let remote = format!("warpstub {}", quote(&request(limit, filter))?);
    let errand = |host: &String| {
        let mut command = Command::new("ssh");
        command.args(["-T", "-oBatchMode=yes", "--", host, &remote]);
        Errand { host: host.clone(), rank: None, command }
    };
    Ok(run(hosts.iter().map(errand).collect(), limit + NODE_ALLOWANCE))
}

fn ask_slurm(words: &[&str]) -> Result<String> {
    let output = Command::new(words[0])
        .args(&words[1..])
        .output()
        .with_context(|| format!("cannot run Slurm's {}; is it on the PATH?", words[0]))?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr).trim());
    Ok(String::from_utf8_lossy(&output.stdout).trim().into())
}

/// Each node gets a step of its own, so that a dead one costs only its own ranks.
pub fn slurm_job(id: &str, limit: Duration, filter: &job::Filter) -> Result<Report> {
    let nodes = ask_slurm(&["squeue", "--noheader", "--states=running", "--format=%N", &format!("--jobs={id}")])?;
    ensure!(!nodes.is_empty(), "Slurm job {id} is not running; `squeue` lists the jobs");
    let own_path = std::env::current_exe()?;
    let errand = |node: &str| {
        let mut command = Command::new("srun");
        command
            .args(["--overlap", "--nodes=1", "--ntasks=1", "--mpi=none", "--chdir=/"])
            .args([format!("--jobid={id}"), format!("--nodelist={node}")]);
        command.arg(&own_path).args(request(limit, filter));
        Errand { host: node.into(), rank: None, command }
    };
    Ok(run(
        ask_slurm(&["scontrol", "show", "hostnames", &nodes])?.lines().map(errand).collect(),
        limit + NODE_ALLOWANCE,
    ))
}
