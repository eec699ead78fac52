//! The conclusions that a small dump keeps, because it lacks the memory and the blocks that they were drawn from.
//!
//! They are stored as JSON in place of a source file, so the format of recordings is the same with and without them.

use super::source_files::read_source;
use crate::findings::{Fault, Findings};
use crate::state::machine::Machine;

/// The path of that source file.
pub(crate) const PATH: &str = "<warpstub>/findings.json";

/// The text to store.
pub(crate) fn encode(mut findings: Findings) -> String {
    // The warps are in the dump itself.
    for kernel in &mut findings.kernels {
        (kernel.groups, kernel.blocks) = Default::default();
    }
    serde_json::to_string(&findings).unwrap_or_default()
}

/// Returns `None` unless the source is a small dump that has them.
pub(super) fn saved_findings(machine: &Machine) -> Option<Findings> {
    machine.source_copy(PATH)?;
    serde_json::from_str(&read_source(machine, PATH)?).ok()
}

pub(crate) fn saved_fault(machine: &Machine) -> Option<Fault> {
    saved_findings(machine)?.fault
}
