//! The report on a command that warpstub runs.

use std::ffi::OsString;
use std::path::Path;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::Result;
use cuda_code::rewrite::Checks;

use super::output;
use crate::commands::cli;
use crate::config::options::{CheckScope, DriverFeature, GpuOptions, Rewrite};
use crate::config::preferences::Preferences;
use crate::cuda::CheckResults;
use crate::host::Launch;
use crate::job::ranks::launchers_of;
use crate::log;
use crate::os::procfs;
use crate::os::proxy::Termination;
use crate::report::add_blocked_launch;
use crate::report::examine::{self, Samples};
use crate::report::model::{Part, Process, Report};
use crate::target::Debugger;
use crate::target::supervisor::{Outcome, Supervisor};

const NO_FAULT: &str = "warpstub: no GPU fault was seen";
const FAILED: Termination = Termination::Exited(1);
const TIMED_OUT: Termination = Termination::Exited(124);

/// What `report` and `check` need to know to run a command.
pub(super) struct Run<'a> {
    command: &'a [OsString],
    gpu: GpuOptions,
    scope: CheckScope,
    launch_sites: bool,
    launch_ring: DriverFeature,
    timeout: Option<Duration>,
    grace: Duration,
    dump: Option<&'a Path>,
    output: &'a cli::Output,
}

impl<'a> Run<'a> {
    pub fn of_report(options: &'a cli::Report) -> Self {
        let cli::Report { command, launch_sites, timeout, grace, output, .. } = options;
        let stores = Checks { bounds: true, skips_loads: true, ..Checks::default() };
        let gpu = GpuOptions {
            check: options.check_stores.as_ref().map(|_| stores),
            ..GpuOptions::catching_faults(options.rewrite)
        };
        let scope = CheckScope {
            only_kernel: options.check_stores.clone().filter(|name| !name.is_empty()),
            ..CheckScope::default()
        };
        Self {
            command,
            gpu,
            scope,
            launch_sites: *launch_sites,
            launch_ring: options.launch_ring,
            timeout: *timeout,
            grace: *grace,
            dump: options.dump.as_deref(),
            output,
        }
    }

    pub fn of_check(options: &'a cli::Check) -> Self {
        let cli::Check { command, timeout, grace, output, .. } = options;
        let checks = options.chosen().unwrap_or(Checks { bounds: true, ..Checks::default() });
        let gpu = GpuOptions { check: Some(checks), ..GpuOptions::catching_faults(Rewrite::On) };
        let (scope, dump) = (options.scope.clone(), options.dump.as_deref());
        Self {
            command,
            gpu,
            scope,
            launch_sites: false,
            launch_ring: DriverFeature::Off,
            timeout: *timeout,
            grace: *grace,
            dump,
            output,
        }
    }

    fn checks_only_stores(&self) -> bool {
        self.gpu.check.is_some_and(|checks| checks.skips_loads)
    }
}

pub(super) fn run(options: &Run) -> Result<ExitCode> {
    let mut launch = Launch::plain(options.command);
    launch.avoids_stdout = output::takes_stdout(options.output, true);
    launch.variables.extend(options.launch_sites.then(|| ("CUDA_LAUNCH_BLOCKING".into(), Some("1".into()))));
    let stdout = launch.avoids_stdout.then_some(Path::new("/proc/self/fd/1"));
    let outputs = Vec::from_iter([stdout, options.output.file.as_deref(), options.dump].into_iter().flatten());
    let deadline = options.timeout.and_then(|limit| Instant::now().checked_add(limit));
    let prefer = |preferences: &mut Preferences| {
        (preferences.check_scope, preferences.launch_ring) = (options.scope.clone(), options.launch_ring);
    };
    let mut supervisor = Supervisor::start(launch, options.gpu, &outputs, prefer)?;
    if deadline.is_some() {
        supervisor.keep_orphans_in_reach();
    }

    let outcome = supervisor.run(deadline);
    if let (Outcome::Ended(_), Some(kernel)) = (&outcome, &options.scope.only_kernel) {
        supervisor.list_kernels_unless_seen(kernel);
    }
    let (mut report, termination) = match outcome {
        Outcome::Ended(_) if !supervisor.debugger().unread_faults().is_empty() => {
            (unread_faults(supervisor.debugger()), FAILED)
        }
        Outcome::Ended(termination) => (clean_run(supervisor.debugger(), options), termination),
        Outcome::Stopped { pid, .. } => (examine_all(supervisor.debugger(), &[pid], options), FAILED),
        Outcome::TimedOut => (timed_out(&mut supervisor, options), TIMED_OUT),
    };
    add_check_results(&mut report, &mut supervisor, options);
    let is_written = output::write(&report, options.output, true).map_err(log::problem).is_ok();
    // A check stops a warp before its access, so there is no error to give to the program.
    if let Outcome::Stopped { pid, .. } = outcome
        && report.processes.iter().all(|process| process.check_finding().is_none())
        && supervisor.debugger().gpu(pid).is_some_and(|gpu| gpu.fatal_fault().is_some())
        && !options.grace.is_zero()
        && !supervisor.run_on_after_fault(pid, Instant::now().checked_add(options.grace))
    {
        log::problem(format_args!(
            "the command was still running {} s after the fault, and has been killed; --grace gives it longer",
            options.grace.as_secs_f64()
        ));
    }
    let has_failed = report.has_fault() || report.has_failed_checks() || !is_written;
    supervisor.finish(if has_failed { FAILED } else { termination })
}

fn add_check_results(report: &mut Report, supervisor: &mut Supervisor, options: &Run) {
    let Some(checks) = options.gpu.check else { return };
    let CheckResults { mut summary, findings, launched } = supervisor.debugger().check_results();
    if !findings.is_empty() {
        report.notes.retain(|note| !note.contains(NO_FAULT));
    }
    report.add_findings(findings);
    let is_unused = |pattern: &&String| !launched.iter().any(|name| CheckScope::fits(pattern, name));
    if let Some(pattern) = options.scope.kernels.iter().find(is_unused).filter(|_| !report.has_fault()) {
        summary.problems.insert(format!("--kernel {pattern} fits no kernel that was launched"));
        supervisor.list_kernels_unless_seen(pattern);
    }
    summary.checks = checks.list().map(|check| check.name().into()).collect();
    report.checked = (!options.checks_only_stores()).then_some(summary);
}

/// The report of a command that has ended with no fault. It says where one could have been missed.
fn clean_run(debugger: &Debugger, options: &Run) -> Report {
    const CAN_MISS: &str = "a bad store just before a kernel's end can be missed";
    const REMEDY: &str = "`warpstub report --check-stores` catches such a store.";
    const UNWATCHED: &str = "warpstub: these programs were not watched throughout, nor was what they started. \
        If one of them uses a GPU, put `warpstub report` directly before the program that does.";
    let with_list =
        |first: String, list: Vec<String>| [first].into_iter().chain(list.into_iter().map(|line| format!("  {line}")));
    let coverage = debugger.coverage();
    let mut notes = match coverage.gaps() {
        _ if !debugger.has_gpu() => {
            vec!["warpstub: there is no NVIDIA driver here, so no GPU fault could be seen.".into()]
        }
        _ if options.checks_only_stores() => vec![format!("{NO_FAULT}, and no bad store.")],
        _ if options.gpu.rewrite == Rewrite::Off => {
            vec![format!("{NO_FAULT}, but with --rewrite=off {CAN_MISS}. {REMEDY}")]
        }
        gaps if gaps.is_empty() => vec![format!("{NO_FAULT}.")],
        gaps => {
            let first = format!("{NO_FAULT}, but {CAN_MISS} in code that was loaded as it is. {REMEDY}");
            with_list(first, gaps).collect()
        }
    };
    let unwatched = debugger.unwatched_programs();
    if !unwatched.is_empty() {
        notes.extend(with_list(UNWATCHED.into(), unwatched));
    }
    let coverage = (debugger.has_gpu() && options.gpu.rewrite != Rewrite::Off).then_some(coverage);
    Report { notes, coverage, ..Report::of(Vec::new()) }
}

fn unread_faults(debugger: &Debugger) -> Report {
    let process = |&pid: &i32| {
        let mut process = Process { host: Some(procfs::host_name()), pid: Some(pid), ..Process::default() };
        process.note_unread(Part::Gpu, "the driver announced a GPU fault, but did not hold it".into());
        process
    };
    Report::of(debugger.unread_faults().iter().map(process).collect())
}

fn timed_out(supervisor: &mut Supervisor, options: &Run) -> Report {
    let failures = supervisor.attach_to_all().into_iter().map(|error| format!("warpstub: {error:#}"));
    let notes = ["warpstub: the time is up, and the command has been killed.".into()].into_iter().chain(failures);
    let debugger = supervisor.debugger();
    let mut report = examine_all(debugger, &debugger.pids(), options);
    report.notes.splice(..0, notes);
    report
}

fn examine_all(debugger: &mut Debugger, pids: &[i32], options: &Run) -> Report {
    debugger.tracer_mut().pause(None);
    let mut processes: Vec<Process> = pids.iter().map(|&pid| examine::process(debugger, pid, Samples::Two)).collect();
    for process in processes.iter_mut().filter(|_| options.launch_sites) {
        add_blocked_launch(process);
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
    let notes = output::save_dump(busy.and_then(|pid| debugger.gpu(pid)), options.dump);
    Report { notes: notes.into_iter().collect(), ..Report::of(processes) }
}
