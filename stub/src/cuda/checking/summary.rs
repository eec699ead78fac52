//! What the checks have found in a run, and what they have covered.

use std::collections::BTreeSet;

use gpu_target::findings::CheckFinding;
use serde::{Deserialize, Serialize};

use crate::cuda::coverage::Coverage;

/// This is also a field of a report's JSON. It counts the kernels that were launched, in each process.
#[derive(Debug, Default, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct CheckSummary {
    /// The names of the checks.
    pub checks: BTreeSet<String>,
    /// The kernels that were checked, and the others by the reason.
    pub kernels: Coverage,
    /// The kernels that were checked only in part, by the reason.
    pub parts: Coverage,
    /// What has kept the checks from working as they should.
    pub problems: BTreeSet<String>,
}

impl CheckSummary {
    pub fn merge(&mut self, other: &Self) {
        self.checks.extend(other.checks.iter().cloned());
        self.kernels.merge(&other.kernels);
        self.parts.merge(&other.parts);
        self.problems.extend(other.problems.iter().cloned());
    }
}

#[derive(Debug, Default, Clone)]
pub struct CheckResults {
    pub summary: CheckSummary,
    pub findings: Vec<CheckFinding>,
    /// The mangled names of the kernels that were launched.
    pub launched: BTreeSet<String>,
}

impl CheckResults {
    pub fn merge(&mut self, other: Self) {
        self.summary.merge(&other.summary);
        self.findings.extend(other.findings);
        self.launched.extend(other.launched);
    }
}
