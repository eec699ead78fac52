//! `warpstub report`: what went wrong, with no client.

use std::io::Write;
use std::path::Path;
use std::process::ExitCode;
use std::time::Instant;

use anyhow::{Context, Result, bail};
use gpu_target::Gpu;

use super::{cli, report_files};
use crate::config::options::{GpuMode, GpuOptions, Rewrite, Switch};
use crate::host::Launch;
use crate::job::ranks::{Filter, local_ranks};
use crate::log;
use crate::os::procfs;
use crate::report::examine::Samples;
use crate::report::model::{Process, Report};
use crate::report::{Format, collect, examine, render};
use crate::target::Debugger;
use crate::target::supervisor::{Outcome, Supervisor};

const TIMED_OUT: u8 = 124;

pub fn run(options: &cli::Report) -> Result<ExitCode> {
    report_files::check(options)?;
    let (report, status, faulted) =
        if options.command.is_empty() { (look(options)?, 0, None) } else { supervise(options)? };
    let output = render(&report, format_of(options))?;
    match &options.output {
        Some(path) => report_files::write(path, &output)?,
        // A clean run's note is no part of the command's output.
        None if format_of(options) == Format::Text && !options.command.is_empty() => {
            anstream::stderr().write_all(output.as_bytes())?
        }
        None => anstream::stdout().write_all(output.as_bytes())?,
    }
    if let Some((mut supervisor, pid)) = faulted.filter(|_| !options.grace.is_zero())
        && !supervisor.run_on_after_fault(pid, Instant::now().checked_add(options.grace))
    {
        log::problem(format_args!(
            "the command was still running {} s after the fault, and has been killed; --grace gives it longer",
            options.grace.as_secs_f64()
        ));
    }
    Ok(if report.has_fault() || !report.missing.is_empty() { ExitCode::FAILURE } else { status.into() })
}

fn format_of(options: &cli::Report) -> Format {
    match (options.json, options.html) {
        (true, _) => Format::Json,
        (_, true) => Format::Html,
        _ => Format::Text,
    }
}

fn gpu_options(rewrite: Rewrite) -> GpuOptions {
    GpuOptions { gpu: GpuMode::Auto, faults: Switch::On, rewrite }
}

/// The report of a command that has ended with no fault. It says where one could have been missed.
fn clean_run(debugger: &Debugger, options: &cli::Report) -> Report {
    const CAN_MISS: &str = "a bad store just before a kernel's end can be missed";
    const REMEDY: &str = "`warpstub report --check-stores` catches such a store, slowly.";
    let coverage = debugger.coverage();
    let notes = match coverage.gaps() {
        _ if !debugger.has_gpu() => {
            vec!["warpstub: there is no NVIDIA driver here, so no GPU fault could be seen.".into()]
        }
        _ if options.check_stores.is_some() => vec!["warpstub: no GPU fault was seen, and no bad store.".into()],
        _ if options.rewrite == Rewrite::Off => {
            vec![format!("warpstub: no GPU fault was seen, but with --rewrite=off {CAN_MISS}. {REMEDY}")]
        }
        gaps if gaps.is_empty() => vec!["warpstub: no GPU fault was seen.".into()],
        gaps => {
            let first =
                format!("warpstub: no GPU fault was seen, but {CAN_MISS} in code that was loaded as it is. {REMEDY}");
            [first].into_iter().chain(gaps.iter().map(|gap| format!("  {gap}"))).collect()
        }
    };
    let coverage = (debugger.has_gpu() && options.rewrite != Rewrite::Off).then_some(coverage);
    Report { notes, coverage, ..Report::of(Vec::new()) }
}

fn save_dump(gpu: Option<&mut Gpu>, path: Option<&Path>) -> Option<String> {
    let path = path?;
    Some(match gpu.context("no GPU is in use").and_then(|gpu| Ok(gpu.write_small_dump(path)?)) {
        Ok(size) => format!("Saved {} kB, for `warpstub gdb --core {}`.", size.div_ceil(1000), path.display()),
        Err(error) => format!("warpstub: no dump was saved: {error}"),
    })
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
    let mut debugger = Debugger::new(Launch::default(), gpu_options(Rewrite::Off))?;
    debugger.attach(pid)?;
    let mut report = Report::of(vec![examine::process(&mut debugger, pid, Samples::Two)]);
    report.notes.extend(save_dump(debugger.gpu(pid), dump));
    debugger.detach(pid).map(|()| report)
}

/// A command that is paused at a GPU fault, and the process that has the fault.
type Faulted = (Supervisor, i32);

fn supervise(options: &cli::Report) -> Result<(Report, u8, Option<Faulted>)> {
    let mut launch = Launch::plain(&options.command);
    launch.avoids_stdio = format_of(options) != Format::Text && options.output.is_none();
    launch.variables.extend(options.launch_sites.then(|| ("CUDA_LAUNCH_BLOCKING".into(), Some("1".into()))));
    let deadline = options.timeout.and_then(|limit| Instant::now().checked_add(limit));
    let mut supervisor = Supervisor::start(launch, gpu_options(options.rewrite), |preferences| {
        preferences.gpu.checked_kernels = options.check_stores.clone()
    })?;
    let outcome = supervisor.run(deadline);
    let debugger = supervisor.debugger();
    debugger.tracer_mut().pause(None);
    let (pids, mut notes) = match outcome {
        Outcome::Ended(status) => return Ok((clean_run(debugger, options), status, None)),
        Outcome::Stopped { pid, .. } => (vec![pid], Vec::new()),
        Outcome::TimedOut => {
            (debugger.pids(), vec!["warpstub: the time is up, and the command has been killed.".into()])
        }
    };
    let mut processes: Vec<Process> = pids.iter().map(|&pid| examine::process(debugger, pid, Samples::Two)).collect();
    for process in processes.iter_mut().filter(|_| options.launch_sites) {
        process.launch_site = examine::launch_site(&process.threads);
    }
    // Where there are ranks or users of the GPU, the launchers and shells above them are of no interest.
    let interest = |process: &Process| (process.rank.is_some(), process.gpu.is_some());
    let most = processes.iter().map(interest).max().unwrap_or_default();
    processes.retain(|process| if most.0 { interest(process).0 } else { interest(process) == most });
    let busy = processes
        .iter()
        .find(|process| process.gpu.as_ref().is_some_and(|gpu| !gpu.kernels.is_empty()))
        .and_then(|process| process.pid);
    notes.extend(save_dump(busy.and_then(|pid| debugger.gpu(pid)), options.dump.as_deref()));
    // A checked store is stopped before it is made, so there is no error to give to the program.
    let faulted = match outcome {
        Outcome::Stopped { pid, .. } => debugger.gpu(pid).and_then(|gpu| gpu.fatal_fault()).map(|_| pid),
        _ => None,
    };
    Ok((Report { notes, ..Report::of(processes) }, TIMED_OUT, faulted.map(|pid| (supervisor, pid))))
}
