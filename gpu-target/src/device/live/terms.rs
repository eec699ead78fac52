//! What the stub, its worker and the debugged program must agree on.

use std::time::Duration;

pub(super) const REVISION: u32 = 163;

/// The slowest call that is known to end, stopping a full GPU, takes under a second.
pub(super) const DEADLINE: Duration = Duration::from_secs(20);

/// Lazy loading, suspend events, exceptions of exited warps, and no context push and pop events.
pub const CAPABILITIES: u32 = 0xf;

/// The variables, in the program's `libcuda` and in the worker's, that say who the debugger is.
pub(super) fn introduction(worker: u32) -> [(&'static str, u32); 3] {
    [("cudbgApiClientPid", worker), ("cudbgApiClientRevision", REVISION), ("cudbgSessionId", 0)]
}
