//! What the checks have found and covered, in words.

use gpu_target::findings::{CheckFinding, CheckKind, CheckedPlace, Kernel, own_frames};
use gpu_target::{Dim3, ranges};

use super::model::Report;
use super::summary::{MOST_FRAMES, Section, at_most, count, describe_launch, stack_text};
use crate::cuda::CheckSummary;

/// The JSON has them all.
const MOST_FINDINGS: usize = 50;
const MOST_CALLERS: usize = 3;

fn thread_text(place: &CheckedPlace) -> String {
    format!("block {}, thread {}", Dim3::from(place.block), Dim3::from(place.thread))
}

fn describe_other(section: &mut Section, finding: &CheckFinding, other: &CheckedPlace) {
    let label = match finding.kind {
        CheckKind::Race => "Races with",
        _ if finding.is_made_from_finite || finding.operands.is_empty() => "Made by",
        _ => "First use",
    };
    let place = stack_text(own_frames(&other.frames))
        .into_iter()
        .take(1)
        .map(|frame| format!("{frame}, {}", thread_text(other)));
    section.add(label, place.chain(other.source_line.clone()).chain(other.instruction.clone()));
    section.add("Operands", (!finding.operands.is_empty()).then(|| finding.operands.join(", ")));
}

/// `launch` is known where the finding has stopped its kernel.
fn describe_finding(finding: &CheckFinding, launch: Option<&Kernel>) -> Section {
    let CheckFinding { place, lanes, size, effect, space, address, .. } = finding;
    let mut section = Section {
        title: format!("{} in {}", finding.kind.title(), finding.kernel),
        is_alarming: true,
        rows: Vec::new(),
    };
    section.add("Finding", [finding.summary.clone()]);
    section.add("Ranks", (!finding.ranks.is_empty()).then(|| ranges(finding.ranks.iter().copied())));
    launch.into_iter().for_each(|kernel| describe_launch(&mut section, kernel));
    let others = (lanes.len() > 1).then(|| format!("; also in lanes {}", ranges(lanes[1..].iter().copied())));
    let lane = lanes.first().map(|lane| format!(", lane {lane}{}", others.unwrap_or_default()));
    section.add("Thread", [thread_text(place) + &lane.unwrap_or_default()]);
    section.add("Access", [format!("{size}-byte {effect} at {space} address {address}")]);
    section.add("Instruction", place.instruction.clone());
    section.add("Source", place.source_line.clone());
    section.add("GPU stack", at_most(2 * MOST_FRAMES, stack_text(&place.frames)));
    finding.other.iter().for_each(|other| describe_other(&mut section, finding, other));
    let callers = |frames| stack_text(frames).into_iter().take(MOST_CALLERS);
    if let Some(allocation) = &finding.allocation {
        section.add("Allocated", callers(&allocation.allocated_by));
        section.add("Freed", allocation.freed_by.iter().flat_map(|stack| callers(stack)));
    }
    let unknown = "no line is known; for PyTorch's backward pass, `torch.autograd.set_detect_anomaly(True)` gives the forward one";
    let has_no_file = finding.launched_by.iter().all(|frame| frame.file.is_none());
    section.add("Launched by", callers(&finding.launched_by).chain(has_no_file.then(|| unknown.into())));
    section.add("Note", finding.notes.iter().cloned());
    section
}

pub(super) fn describe_findings(report: &Report) -> Vec<Section> {
    let launch_of = |finding: &CheckFinding| {
        let is_its_own = |own: &CheckFinding| own.place == finding.place && own.address == finding.address;
        let gpu =
            report.processes.iter().find(|process| process.check_finding().is_some_and(is_its_own))?.gpu.as_ref()?;
        gpu.kernels.get(gpu.fault.as_ref()?.kernel?)
    };
    report.findings.iter().take(MOST_FINDINGS).map(|finding| describe_finding(finding, launch_of(finding))).collect()
}

pub(super) fn describe_summary(summary: &CheckSummary, findings: usize) -> Section {
    let (checked, unchecked) = summary.kernels.counts();
    let title = format!("Checked for {}", Vec::from_iter(summary.checks.iter().map(String::as_str)).join(", "));
    let mut section = Section { title, is_alarming: !summary.problems.is_empty(), rows: Vec::new() };
    section.add(
        "Findings",
        [match findings {
            0 => "none".into(),
            1..=MOST_FINDINGS => findings.to_string(),
            _ => format!("{findings}, of which {MOST_FINDINGS} are shown; --json has them all"),
        }],
    );
    section.add("Kernels", [format!("{checked} of the {} launched", count(checked + unchecked, "kernel"))]);
    section.add("In part", summary.parts.gaps());
    section.add("Not checked", summary.kernels.gaps());
    section.add("Problem", summary.problems.iter().cloned());
    section
}
