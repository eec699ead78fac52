//! `warpstub report -- COMMAND`: the report on a command that warpstub runs.

use std::path::Path;
use std::process::ExitCode;
use std::time::Instant;

use anyhow::Result;

use super::output;
use crate::commands::cli;
use crate::config::options::{GpuOptions, Rewrite};
use crate::config::preferences::Preferences;
use crate::host::Launch;
use crate::job::ranks::launchers_of;
use crate::log;
use crate::os::proxy::Termination;
use crate::report::examine::{self, Samples};
use crate::report::model::{Process, Report};
use crate::target::Debugger;
use crate::target::supervisor::{Outcome, Supervisor};

const FAILED: Termination = Termination::Exited(1);
const TIMED_OUT: Termination = Termination::Exited(124);

pub(super) fn run(options: &cli::Report) -> Result<ExitCode> {
    let mut launch = Launch::plain(&options.command);
    launch.avoids_stdout = output::takes_stdout(options);
    launch.variables.extend(options.launch_sites.then(|| ("CUDA_LAUNCH_BLOCKING".into(), Some("1".into()))));
    let stdout = launch.avoids_stdout.then_some(Path::new("/proc/self/fd/1"));
    let outputs = Vec::from_iter([stdout, options.output.as_deref(), options.dump.as_deref()].into_iter().flatten());
    let deadline = options.timeout.and_then(|limit| Instant::now().checked_add(limit));
    let prefer = |preferences: &mut Preferences| preferences.gpu.checked_kernels = options.check_stores.clone();
    let mut supervisor = Supervisor::start(launch, GpuOptions::catching_faults(options.rewrite), &outputs, prefer)?;
    if deadline.is_some() {
        supervisor.keep_orphans_in_reach();
    }

    let outcome = supervisor.run(deadline);
    if let (Outcome::Ended(_), Some(kernel)) = (&outcome, options.check_stores.as_ref().filter(|name| !name.is_empty()))
    {
        supervisor.list_kernels_unless_seen(kernel);
    }
    let (report, termination) = match outcome {
        Outcome::Ended(termination) => (clean_run(supervisor.debugger(), options), termination),
        Outcome::Stopped { pid, .. } => (examine_all(supervisor.debugger(), &[pid], options), FAILED),
        Outcome::TimedOut => (timed_out(&mut supervisor, options), TIMED_OUT),
    };
    let is_written = output::write(&report, options).map_err(log::problem).is_ok();
    // A checked store is stopped before it is made, so there is no error to give to the program.
    if let Outcome::Stopped { pid, .. } = outcome
        && supervisor.debugger().gpu(pid).is_some_and(|gpu| gpu.fatal_fault().is_some())
        && !options.grace.is_zero()
        && !supervisor.run_on_after_fault(pid, Instant::now().checked_add(options.grace))
    {
        log::problem(format_args!(
            "the command was still running {} s after the fault, and has been killed; --grace gives it longer",
            options.grace.as_secs_f64()
        ));
    }
    supervisor.finish(if report.has_fault() || !is_written { FAILED } else { termination })
}

/// The report of a command that has ended with no fault. It says where one could have been missed.
fn clean_run(debugger: &Debugger, options: &cli::Report) -> Report {
    const CAN_MISS: &str = "a bad store just before a kernel's end can be missed";
    const REMEDY: &str = "`warpstub report --check-stores` catches such a store, slowly.";
    const UNWATCHED: &str = "warpstub: these programs were not watched throughout, nor was what they started. \
        If one of them uses a GPU, put `warpstub report` directly before the program that does.";
    let with_list =
        |first: String, list: Vec<String>| [first].into_iter().chain(list.into_iter().map(|line| format!("  {line}")));
    let coverage = debugger.coverage();
    let mut notes = match coverage.gaps() {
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
            with_list(first, gaps).collect()
        }
    };
    let unwatched = debugger.unwatched_programs();
    if !unwatched.is_empty() {
        notes.extend(with_list(UNWATCHED.into(), unwatched));
    }
    let coverage = (debugger.has_gpu() && options.rewrite != Rewrite::Off).then_some(coverage);
    Report { notes, coverage, ..Report::of(Vec::new()) }
}

fn timed_out(supervisor: &mut Supervisor, options: &cli::Report) -> Report {
    let failures = supervisor.attach_to_all().into_iter().map(|error| format!("warpstub: {error:#}"));
    let notes = ["warpstub: the time is up, and the command has been killed.".into()].into_iter().chain(failures);
    let debugger = supervisor.debugger();
    let mut report = examine_all(debugger, &debugger.pids(), options);
    report.notes.splice(..0, notes);
    report
}

fn examine_all(debugger: &mut Debugger, pids: &[i32], options: &cli::Report) -> Report {
    debugger.tracer_mut().pause(None);
    let mut processes: Vec<Process> = pids.iter().map(|&pid| examine::process(debugger, pid, Samples::Two)).collect();
    for process in processes.iter_mut().filter(|_| options.launch_sites) {
        process.launch_site = examine::launch_site(&process.threads);
    }
    // Where there are ranks or users of the GPU, the launchers and shells above them are of no interest.
    let uses_gpu = |pid| debugger.cuda(pid).is_some_and(|cuda| !cuda.waits_for_cuda());
    let is_of_interest = |process: &Process| process.rank.is_some() || process.pid.is_some_and(uses_gpu);
    if processes.iter().any(is_of_interest) {
        processes.retain(is_of_interest);
    }
    // torchrun starts CUDA only to count the GPUs.
    let ranked = processes.iter().filter(|process| process.rank.is_some()).filter_map(|process| process.pid);
    let launchers = launchers_of(ranked);
    let is_launcher = |process: &Process| process.pid.is_some_and(|pid| launchers.contains(&pid));
    let is_idle =
        |process: &Process| process.gpu.as_ref().is_some_and(|gpu| gpu.fault.is_none() && gpu.kernels.is_empty());
    processes.retain(|process| !(process.rank.is_none() && is_launcher(process) && is_idle(process)));
    let busy = processes
        .iter()
        .find(|process| process.gpu.as_ref().is_some_and(|gpu| !gpu.kernels.is_empty()))
        .and_then(|process| process.pid);
    let notes = output::save_dump(busy.and_then(|pid| debugger.gpu(pid)), options.dump.as_deref());
    Report { notes: notes.into_iter().collect(), ..Report::of(processes) }
}
