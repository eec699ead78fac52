//! How many kernels have their error barriers or their checks, and why the others lack them.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

/// A framework can have thousands of kernels that are left out for one reason.
const MOST_NAMES: usize = 100;

/// This is also a field of a report's JSON.
#[derive(Debug, Default, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Coverage {
    covered_kernels: usize,
    /// The others, by the reason.
    uncovered: BTreeMap<String, Uncovered>,
}

#[derive(Debug, Default, Clone, PartialEq, Eq, Serialize, Deserialize)]
struct Uncovered {
    kernels: usize,
    /// The number of modules whose kernels could not even be listed.
    modules: usize,
    /// The names of the first kernels.
    names: BTreeSet<String>,
}

impl Uncovered {
    fn add_names(&mut self, names: impl Iterator<Item = String>) {
        let room = MOST_NAMES.saturating_sub(self.names.len());
        self.names.extend(names.take(room));
    }
}

impl Coverage {
    pub(super) fn add_covered(&mut self, kernels: usize) {
        self.covered_kernels += kernels;
    }

    pub(super) fn add_kernel(&mut self, reason: impl ToString, mangled_name: &str) {
        let group = self.uncovered.entry(reason.to_string()).or_default();
        group.kernels += 1;
        group.add_names(std::iter::once(mangled_name).map(gpu_target::short_name));
    }

    pub(super) fn add_module(&mut self, reason: impl ToString) {
        self.uncovered.entry(reason.to_string()).or_default().modules += 1;
    }

    /// The numbers of kernels that are covered, and that are not.
    pub fn counts(&self) -> (usize, usize) {
        (self.covered_kernels, self.uncovered.values().map(|group| group.kernels).sum())
    }

    pub fn merge(&mut self, other: &Self) {
        self.covered_kernels += other.covered_kernels;
        for (reason, more) in &other.uncovered {
            let group = self.uncovered.entry(reason.clone()).or_default();
            (group.kernels, group.modules) = (group.kernels + more.kernels, group.modules + more.modules);
            group.add_names(more.names.iter().cloned());
        }
    }

    /// A line for each reason why something is not covered.
    pub fn gaps(&self) -> Vec<String> {
        const MOST_SHOWN: usize = 4;
        let count = |number: usize, thing| format!("{number} {thing}{}", if number == 1 { "" } else { "s" });
        let describe = |(reason, group): (&String, &Uncovered)| {
            let mut names: Vec<&str> = group.names.iter().take(MOST_SHOWN).map(String::as_str).collect();
            names.extend((group.names.len() > MOST_SHOWN).then_some("..."));
            let kernels =
                (group.kernels > 0).then(|| format!("{} ({})", count(group.kernels, "kernel"), names.join(", ")));
            let modules = (group.modules > 0).then(|| count(group.modules, "module"));
            format!("{}: {reason}", kernels.into_iter().chain(modules).collect::<Vec<_>>().join(" and "))
        };
        self.uncovered.iter().map(describe).collect()
    }
}
