//! `warpstub report` and `warpstub check`: what went wrong, with no client.

mod command;
mod files;
mod output;

use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use output::save_dump;

use super::cli;
use crate::config::options::{GpuOptions, Rewrite};
use crate::cuda::driver;
use crate::host::Launch;
use crate::job::ranks::{Filter, local_ranks};
use crate::os::procfs;
use crate::report::examine::Samples;
use crate::report::model::Report;
use crate::report::{collect, examine};
use crate::target::Debugger;

pub fn run(options: &cli::Report) -> Result<ExitCode> {
    files::check(&options.output, options.dump.as_deref(), &options.core)?;
    if !options.command.is_empty() {
        return command::run(&command::Run::of_report(options));
    }
    let report = look(options)?;
    output::write(&report, &options.output, false)?;
    let is_clean = !report.has_fault() && report.missing.is_empty() && !report.is_incomplete();
    Ok(if is_clean { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

pub fn check(options: &cli::Check) -> Result<ExitCode> {
    files::check(&options.output, options.dump.as_deref(), &[])?;
    ensure!(
        driver::is_installed(),
        "there is no NVIDIA driver here, so nothing could be checked; --coverage FILE needs none"
    );
    command::run(&command::Run::of_check(options))
}

fn look(options: &cli::Report) -> Result<Report> {
    let (limit, filter) =
        (options.deadline, Filter { text: options.matching.clone(), slurm_job: options.slurm_job.clone() });
    let read = |path: &Path| Report::parse(&std::fs::read(path)?);
    let of_dump = |path: &Path| {
        let (process, mut cuda) = examine::dump(path)?;
        Ok(Report {
            notes: Vec::from_iter(save_dump(Some(cuda.gpu_mut()), options.dump.as_deref())),
            ..Report::of(vec![process])
        })
    };
    if options.dump.is_some() && options.pid.len() + options.core.len() != 1 {
        bail!("--dump saves one process; give it a command, one --pid or one --core");
    }
    match (options.pid.as_slice(), &options.slurm_job) {
        (&[pid], _) => attach(pid, options.dump.as_deref()),
        (pids @ [_, ..], _) => collect::processes(pids, limit),
        _ if options.here => match local_ranks(&filter)?.as_slice() {
            [] => bail!("no rank of yours is running on {}", procfs::host_name()),
            pids => collect::processes(pids, limit),
        },
        (_, Some(id)) => collect::slurm_job(id, limit, &filter),
        _ if !options.hosts.is_empty() => collect::hosts(&options.hosts, limit, &filter),
        _ if !options.core.is_empty() => options.core.iter().map(|path| of_dump(path)).collect(),
        _ => options
            .merge
            .iter()
            .map(|path| read(path).with_context(|| format!("cannot read {}", path.display())))
            .collect(),
    }
}

fn attach(pid: i32, dump: Option<&Path>) -> Result<Report> {
    let mut debugger = Debugger::new(Launch::default(), GpuOptions::catching_faults(Rewrite::Off))?;
    debugger.tracer_mut().be_transparent();
    debugger.attach(pid)?;
    let mut report = Report::of(vec![examine::process(&mut debugger, pid, Samples::Two)]);
    report.notes.extend(save_dump(debugger.gpu(pid), dump));
    debugger.detach(pid).map(|()| report)
}
