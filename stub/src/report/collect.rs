//! Gathering reports from many processes and nodes at once. Each comes from a warpstub of its own, with a deadline.

use std::fs::File;
use std::io::{Read, Seek};
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tokio::process::{Child, Command};
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::model::Report;
use crate::job::ranks::{Filter, rank_of};
use crate::job::slurm::{Share, shares_of};
use crate::os::procfs;
use crate::os::quoting::quote;
use crate::os::runtime::Runtime;

/// How much longer a node may take than its ranks, so that it can say which of those were silent.
const NODE_ALLOWANCE: Duration = Duration::from_secs(5);
/// Each request costs a few descriptors.
const MOST_AT_ONCE: usize = 256;
/// How long a warpstub gets to detach after `SIGTERM`. Killing it in the middle of that could harm its process.
const TIME_TO_DETACH: Duration = Duration::from_secs(10);
/// How long ssh or srun gets to end after `SIGTERM`. The warpstub at the far end detaches by itself.
const TIME_TO_DISCONNECT: Duration = Duration::from_secs(1);

/// A command that prints the report of one process or one node.
struct Request {
    host: String,
    rank: Option<u32>,
    command: Command,
    time_to_end: Duration,
}

impl Request {
    fn of_node(host: &str, command: Command) -> Self {
        Self { host: host.into(), rank: None, command, time_to_end: TIME_TO_DISCONNECT }
    }

    async fn answer(&mut self, limit: Duration) -> Result<Report> {
        // Output goes to files, since a pipe would stay open for as long as anything that the command leaves behind.
        let (answer, complaint) = (tempfile::tempfile()?, tempfile::tempfile()?);
        let child =
            self.command.stdin(Stdio::null()).stdout(answer.try_clone()?).stderr(complaint.try_clone()?).spawn();
        // The command would otherwise keep its copies of the files open.
        self.command.stdout(Stdio::null()).stderr(Stdio::null());
        let mut child =
            child.with_context(|| format!("cannot start {}", self.command.as_std().get_program().display()))?;
        if timeout(limit, child.wait()).await.is_err() {
            end(child, self.time_to_end).await?;
            bail!("silent for {:.0} s", limit.as_secs_f64());
        }
        // A login script may have printed something first.
        match text_of(answer)?.lines().rfind(|line| line.starts_with('{')) {
            Some(json) => Report::parse(json.as_bytes()),
            None => bail!("{}", reason_in(&text_of(complaint)?).unwrap_or("it gave no report")),
        }
    }
}

/// The line that says why a command failed. A banner comes before ssh's own reason, and srun sums up after its own.
fn reason_in(complaint: &str) -> Option<&str> {
    let lines = || complaint.lines().map(str::trim).filter(|line| !line.is_empty());
    let own = lines().rfind(|line| line.starts_with("warpstub: "));
    own.or_else(|| lines().find(|line| line.contains("error: "))).or_else(|| lines().next_back())
}

fn text_of(mut file: File) -> Result<String> {
    let mut bytes = Vec::new();
    file.rewind()?;
    file.read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

/// Asks a child to end, kills it if it does not, and reaps it.
async fn end(mut child: Child, time_to_end: Duration) -> Result<()> {
    if let Some(pid) = child.id() {
        kill(Pid::from_raw(pid as i32), Signal::SIGTERM)?;
    }
    if timeout(time_to_end, child.wait()).await.is_err() {
        // A process that is stuck in the kernel cannot even be killed, and must not hold up the report.
        timeout(TIME_TO_DISCONNECT, child.kill()).await.unwrap_or(Ok(()))?;
    }
    Ok(())
}

fn run(requests: impl Iterator<Item = Request>, limit: Duration) -> Result<Report> {
    let places = Arc::new(Semaphore::new(MOST_AT_ONCE));
    Runtime::get()?.block_on(async {
        let start = |mut request: Request| {
            let places = places.clone();
            tokio::spawn(async move {
                let _place = places.acquire().await;
                let answer = request.answer(limit).await;
                answer.unwrap_or_else(|error| Report::of_missing(&request.host, request.rank, format!("{error:#}")))
            })
        };
        let mut reports = Vec::new();
        for task in requests.map(start).collect::<Vec<_>>() {
            reports.push(task.await?);
        }
        Ok(reports.into_iter().collect())
    })
}

pub fn processes(pids: &[i32], limit: Duration) -> Result<Report> {
    let request = |&pid: &i32| {
        let mut command = Command::new("/proc/self/exe");
        command.args(["report", "--json", "--pid", &pid.to_string()]);
        let rank = rank_of(pid).map(|rank| rank.number);
        Request { host: procfs::host_name(), rank, command, time_to_end: TIME_TO_DETACH }
    };
    run(pids.iter().map(request), limit)
}

/// The arguments of the warpstub on each node.
fn node_arguments(limit: Duration, filter: &Filter) -> Vec<String> {
    let filters = [("match", &filter.text), ("slurm-job", &filter.slurm_job)];
    let filters = filters.into_iter().filter_map(|(name, value)| Some(format!("--{name}={}", value.as_ref()?)));
    ["report", "--json", "--here", "--deadline", &limit.as_secs_f64().to_string()]
        .map(String::from)
        .into_iter()
        .chain(filters)
        .collect()
}

pub fn hosts(hosts: &[String], limit: Duration, filter: &Filter) -> Result<Report> {
    let remote = quote(&[vec!["warpstub".into()], node_arguments(limit, filter)].concat())?;
    let request = |host: &String| {
        let mut command = Command::new("ssh");
        command.args(["-T", "-oBatchMode=yes", "--", host]).arg(&remote);
        Request::of_node(host, command)
    };
    run(hosts.iter().map(request), limit + NODE_ALLOWANCE)
}

/// Each node gets a step of its own, so that a dead one costs only its own ranks.
pub fn slurm_job(id: &str, limit: Duration, filter: &Filter) -> Result<Report> {
    let own_path = std::env::current_exe()?;
    let request = |share: Share| {
        let filter = Filter { text: filter.text.clone(), slurm_job: Some(share.job_ids.clone()) };
        let mut command = Command::from(share.srun());
        command.arg(&own_path).args(node_arguments(limit, &filter));
        Request::of_node(&share.node, command)
    };
    run(shares_of(id)?.into_iter().map(request), limit + NODE_ALLOWANCE)
}
