//! The sections of a whole report, in order.

use std::collections::BTreeSet;

use gpu_target::ranges;

use super::checks::{describe_findings, describe_summary};
use super::model::{Part, Process, Report};
use super::summary::{MOST_ROWS, Section, at_most, describe_process};

const MOST_DETAILED_PROCESSES: usize = 2;

fn describe_unread(processes: &[Process]) -> Section {
    let mut section = Section { title: "Incomplete".into(), is_alarming: true, rows: Vec::new() };
    for (part, label) in [(Part::Gpu, "GPU"), (Part::Python, "Python"), (Part::Native, "Native")] {
        let reason_of = |process| Some((process, Process::reason_for_unread(process, part)?));
        let (affected, mut reasons): (Vec<&Process>, Vec<String>) = processes.iter().filter_map(reason_of).unzip();
        let who = match affected.iter().map(|process| process.rank).collect::<Option<BTreeSet<u32>>>() {
            _ if affected.is_empty() => continue,
            Some(ranks) => format!("rank{} {}", if ranks.len() == 1 { "" } else { "s" }, ranges(ranks)),
            None => {
                let pids = affected.iter().filter_map(|process| Some(process.pid?.to_string()));
                let pids = at_most(MOST_ROWS, pids.collect()).join(", ");
                format!("process{} {pids}", if affected.len() == 1 { "" } else { "es" })
            }
        };
        // A lone process's own section has given the reason.
        reasons.retain(|_| processes.len() > 1);
        reasons.dedup();
        let reasons = at_most(MOST_DETAILED_PROCESSES, reasons);
        section.add(label, [format!("not read in {who}")].into_iter().chain(reasons));
    }
    section
}

/// Of many processes only the first with faults are told of, or else the `odd` one.
pub fn sections(report: &Report, odd: Option<&Process>) -> Vec<Section> {
    let faulted = report.processes.iter().filter(|process| process.gpu.as_ref().is_some_and(|gpu| gpu.fault.is_some()));
    let faulted = faulted.filter(|process| process.check_finding().is_none()).take(MOST_DETAILED_PROCESSES);
    let mut sections: Vec<Section> =
        describe_findings(report).into_iter().chain(faulted.map(describe_process)).collect();
    if sections.is_empty() {
        sections.extend(odd.map(describe_process));
    }
    let mut missing = Section { title: "No answer".into(), is_alarming: true, rows: Vec::new() };
    for found in &report.missing {
        let rank = found.rank.map(|rank| format!(", rank {rank}")).unwrap_or_default();
        missing.add("Node", [format!("{}{rank}: {}", found.host, found.reason)]);
    }
    sections.extend([missing, describe_unread(&report.processes)].into_iter().filter(|found| !found.rows.is_empty()));
    sections.extend(report.checked.as_ref().map(|summary| describe_summary(summary, report.findings.len())));
    sections
}
