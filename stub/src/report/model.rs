//! A report's contents. These are the fields of its JSON, so within a version they are only ever added to.

use gpu_target::findings::{CheckFinding, Findings, Frame, Kernel};
use serde::{Deserialize, Serialize};

use crate::cuda::{CheckSummary, Coverage};

pub const VERSION: u32 = 1;

#[derive(Debug, Serialize, Deserialize)]
pub struct Report {
    pub version: u32,
    pub processes: Vec<Process>,
    pub missing: Vec<Missing>,
    pub notes: Vec<String>,
    /// After a run with no fault, this says which kernels could have lost one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub coverage: Option<Coverage>,
    /// What the checks have found. Each place is there once.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub findings: Vec<CheckFinding>,
    /// After a run with checks, this says which kernels had them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub checked: Option<CheckSummary>,
}

/// A node or a process that gave no answer.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Missing {
    pub host: String,
    pub rank: Option<u32>,
    pub reason: String,
}

/// A dump has only `command`, which is its path, and `gpu`.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Process {
    pub host: Option<String>,
    pub pid: Option<i32>,
    pub rank: Option<u32>,
    pub command: String,
    pub gpu: Option<Findings>,
    /// What could not be found out, and why.
    pub problems: Vec<String>,
    /// The parts that are missing altogether. Their reasons are among the problems too.
    #[serde(default)]
    pub unread: Vec<Unread>,
    /// The first is the main thread.
    pub threads: Vec<Thread>,
    pub launch_site: Option<LaunchSite>,
    /// Where several places have launched the kernel alike, any of them may be the one.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub possible_launch_sites: Vec<LaunchSite>,
    /// The tensors that the kernel's arguments point into.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tensors: Vec<Tensor>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Part {
    Gpu,
    Python,
    Native,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Unread {
    pub part: Part,
    pub reason: String,
}

impl Process {
    pub fn note_unread(&mut self, part: Part, reason: String) {
        self.problems.push(reason.clone());
        self.unread.push(Unread { part, reason });
    }

    /// The finding of a check that has stopped its GPU.
    pub fn check_finding(&self) -> Option<&CheckFinding> {
        self.gpu.as_ref()?.fault.as_ref()?.check.as_ref()
    }

    /// The kernel that has faulted, or else the only one that is running.
    pub fn main_kernel(&self) -> Option<&Kernel> {
        let Findings { fault, kernels } = self.gpu.as_ref()?;
        kernels.get(fault.as_ref().map_or((kernels.len() == 1).then_some(0), |fault| fault.kernel)?)
    }

    pub fn reason_for_unread(&self, part: Part) -> Option<String> {
        self.unread.iter().find(|unread| unread.part == part).map(|unread| unread.reason.clone())
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Thread {
    pub id: i32,
    pub name: String,
    pub native: Vec<Frame>,
    pub python: Vec<Frame>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct LaunchSite {
    pub thread: i32,
    pub native: Option<Frame>,
    pub python: Option<Frame>,
    /// All of Python's frames at the launch.
    #[serde(default)]
    pub stack: Vec<Frame>,
    /// The node of PyTorch's backward pass that made the launch.
    #[serde(default)]
    pub node: Option<String>,
    /// The launch was put in a graph there.
    #[serde(default)]
    pub is_captured: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Tensor {
    pub argument: String,
    pub name: String,
    pub dtype: String,
    pub shape: Vec<u64>,
    pub address: String,
    /// The index of the bad value, or the one that the bad access would have.
    pub index: Option<Vec<i64>>,
    /// Its memory is known to have been its own at the launch.
    pub is_certain: bool,
}

impl Report {
    pub fn of(processes: Vec<Process>) -> Self {
        let (missing, notes, coverage, checked) = Default::default();
        let stop_of = |process: &Process| {
            Some(CheckFinding { ranks: process.rank.into_iter().collect(), ..process.check_finding()?.clone() })
        };
        let stops = processes.iter().filter_map(stop_of).collect();
        let mut report = Self { version: VERSION, processes, missing, notes, coverage, findings: Vec::new(), checked };
        report.add_findings(stops);
        report
    }

    /// A finding at a place that has one already only adds its ranks.
    pub fn add_findings(&mut self, findings: Vec<CheckFinding>) {
        for finding in findings {
            let key = finding.key();
            match self.findings.iter().position(|known| known.kernel == finding.kernel && known.key() == key) {
                Some(index) => self.findings[index].ranks.extend(finding.ranks),
                None => self.findings.push(finding),
            }
        }
    }

    pub fn of_missing(host: &str, rank: Option<u32>, reason: String) -> Self {
        Self { missing: vec![Missing { host: host.into(), rank, reason }], ..Self::of(Vec::new()) }
    }

    pub fn parse(json: &[u8]) -> anyhow::Result<Self> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }
        let json = json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(json);
        let parsed = serde_json::from_slice::<Self>(json);
        match parsed
            .as_ref()
            .map(|report| report.version)
            .or_else(|_| serde_json::from_slice(json).map(|found: Versioned| found.version))
        {
            Ok(version) if version != VERSION => {
                anyhow::bail!("it has version {version}, and this warpstub reads {VERSION}; upgrade it")
            }
            _ => parsed.map_err(|error| anyhow::anyhow!("it is not from `warpstub report --json` ({error})")),
        }
    }

    /// Whether a fault or a hang could hide in what was not read.
    pub fn is_incomplete(&self) -> bool {
        self.processes.iter().any(|process| !process.unread.is_empty()) || self.has_failed_checks()
    }

    pub fn has_failed_checks(&self) -> bool {
        self.checked.as_ref().is_some_and(|summary| !summary.problems.is_empty())
    }

    pub fn has_fault(&self) -> bool {
        let has_fault = |process: &Process| process.gpu.as_ref().is_some_and(|gpu| gpu.fault.is_some());
        !self.findings.is_empty() || self.processes.iter().any(has_fault)
    }
}

impl FromIterator<Report> for Report {
    fn from_iter<Reports: IntoIterator<Item = Self>>(reports: Reports) -> Self {
        let mut all = Self::of(Vec::new());
        for Self { processes, missing, notes, coverage, findings, checked, .. } in reports {
            all.processes.extend(processes);
            all.missing.extend(missing);
            all.notes.extend(notes);
            coverage.inspect(|more| all.coverage.get_or_insert_default().merge(more));
            all.add_findings(findings);
            checked.inspect(|more| all.checked.get_or_insert_default().merge(more));
        }
        all.processes.sort_by_key(|process| process.rank);
        all.notes.dedup();
        all
    }
}
