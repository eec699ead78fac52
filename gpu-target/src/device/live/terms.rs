//! What the stub, its worker and the debugged program must agree on.

use std::time::Duration;

/// The revision of the driver's debugger interface that the stub is written for.
pub(super) const REVISION: u32 = 163;

/// How long the worker may take to answer. The slowest call that is known to end, stopping a full GPU, takes under a
/// second.
pub(super) const DEADLINE: Duration = Duration::from_secs(20);

/// The flags that ask the driver for lazy loading, for an event when it suspends, for the exceptions of exited warps,
/// and for no events when contexts are pushed and popped.
pub const CAPABILITIES: u32 = 0xf;

/// The variables, in the program's `libcuda` and in the worker's, that say who the debugger is.
pub(super) fn introduction(worker: u32) -> [(&'static str, u32); 3] {
    [("cudbgApiClientPid", worker), ("cudbgApiClientRevision", REVISION), ("cudbgSessionId", 0)]
}
