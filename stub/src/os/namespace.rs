//! Reaching the files of a process that runs in a container.

use std::fs::File;
use std::io;

use nix::sched::{CloneFlags, setns, unshare};

/// Runs `work` where paths mean what they do to process `pid`, which may be in a container.
pub fn in_mount_namespace_of<T: Send>(pid: i32, work: impl FnOnce() -> io::Result<T> + Send) -> io::Result<T> {
    let theirs = format!("/proc/{pid}/ns/mnt");
    if std::fs::read_link(&theirs)
        .ok()
        .is_none_or(|theirs| Some(theirs) == std::fs::read_link("/proc/self/ns/mnt").ok())
    {
        return work();
    }
    // A thread of its own can enter the namespace without taking the stub along.
    let visit = || {
        unshare(CloneFlags::CLONE_FS)?;
        setns(File::open(&theirs)?, CloneFlags::CLONE_NEWNS)?;
        work()
    };
    std::thread::scope(|scope| scope.spawn(visit).join()).unwrap_or_else(|_| Err(io::ErrorKind::Other.into()))
}
