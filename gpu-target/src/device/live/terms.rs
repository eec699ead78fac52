//! What the stub, its worker and the debugged program must agree on.

use std::time::Duration;

use super::revisions::Revision;

/// How long the worker may take to answer. The slowest call that is known to end, stopping a full GPU, takes under a
/// second.
pub(super) const DEADLINE: Duration = Duration::from_secs(20);

/// The variables, in the program's `libcuda` and in the worker's, that say who the debugger is.
pub(super) fn introduction(worker: u32, revision: Revision) -> [(&'static str, u32); 3] {
    [("cudbgApiClientPid", worker), ("cudbgApiClientRevision", revision.version[2]), ("cudbgSessionId", 0)]
}
