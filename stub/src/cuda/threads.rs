//! The threads that CUDA adds to a process: warps, and the driver's own host threads.

use gpu_target::Handle;
use protocol_ext::thread_id::ThreadId;

use crate::host::{RunnableThreads, Tracer};
use crate::os::procfs;

/// Warps get thread ids from here up. Linux's end at 2^22.
const FIRST_WARP_TID: i32 = 1_000_000_000;

pub fn warp_thread(pid: i32, warp: Handle) -> ThreadId {
    ThreadId { pid, tid: FIRST_WARP_TID + warp.0 as i32 }
}

/// Returns `None` for a host thread.
pub fn warp_of(tid: i32) -> Option<Handle> {
    u32::try_from(tid.checked_sub(FIRST_WARP_TID)?)
        .ok()
        .filter(|handle| (1..Handle::LIMIT).contains(handle))
        .map(Handle)
}

/// Whether the driver started this thread for itself.
pub fn is_driver_thread(thread: ThreadId) -> bool {
    let is_its_name =
        |rest: &str| rest.starts_with('-') || (!rest.is_empty() && rest.chars().all(|digit| digit.is_ascii_hexdigit()));
    thread.tid != thread.pid
        && procfs::thread_name(thread.tid).is_some_and(|name| name.strip_prefix("cuda").is_some_and(is_its_name))
}

/// Pauses a process for a run of the driver's threads alone.
///
/// The thread that serves a debugger has no name of its own. It outlives a detach, and the next attach waits for it to end.
pub(super) fn driver_threads(tracer: &mut Tracer, pid: i32) -> RunnableThreads {
    let assistants = tracer.assistants(pid);
    RunnableThreads::only(tracer, pid, |thread| assistants.contains(&thread.tid) || is_driver_thread(thread))
}
