//! Reaching a process that runs in a container.

use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nix::sched::{CloneFlags, setns, unshare};
use nix::sys::wait::waitpid;
use nix::unistd::{ForkResult, fork, geteuid};

use super::procfs;

/// Whether process `pid` has another namespace of this kind than the stub has.
fn differs(pid: i32, kind: &str) -> bool {
    let theirs = std::fs::read_link(format!("/proc/{pid}/ns/{kind}")).ok();
    theirs.is_some() && theirs != std::fs::read_link(format!("/proc/self/ns/{kind}")).ok()
}

/// Whether paths can mean other files to process `pid` than they do to the stub.
pub fn is_in_container(pid: i32) -> bool {
    differs(pid, "mnt")
}

/// Whether process ids, sockets or shared memory mean something else to process `pid` than they do to the stub.
pub fn is_isolated(pid: i32) -> bool {
    ["pid", "net", "ipc"].iter().any(|kind| differs(pid, kind))
}

/// Whether process `pid` finds the same file at this absolute path as the stub does.
pub fn shares_file(pid: i32, path: &Path) -> bool {
    let identity = |path: &Path| path.metadata().ok().map(|found| (found.dev(), found.ino()));
    let theirs = || Path::new(&format!("/proc/{pid}/root")).join(path.strip_prefix("/").unwrap_or(path));
    !is_in_container(pid) || identity(path).is_some_and(|own| Some(own) == identity(&theirs()))
}

/// The plainest path by which the stub reaches what process `pid` calls `path`.
pub fn path_from_outside(pid: i32, path: &str) -> PathBuf {
    if shares_file(pid, path.as_ref()) { path.into() } else { procfs::path_in(pid, path) }
}

/// Runs `work` where paths mean what they do to process `pid`, which may be in a container.
pub fn in_mount_namespace_of<T: Send>(pid: i32, work: impl FnOnce() -> io::Result<T> + Send) -> io::Result<T> {
    if !is_in_container(pid) {
        return work();
    }
    // A thread of its own can enter the namespace without taking the stub along.
    let visit = || {
        unshare(CloneFlags::CLONE_FS)?;
        setns(File::open(format!("/proc/{pid}/ns/mnt"))?, CloneFlags::CLONE_NEWNS)?;
        work()
    };
    std::thread::scope(|scope| scope.spawn(visit).join()).unwrap_or_else(|_| Err(io::ErrorKind::Other.into()))
}

/// Goes on inside the container of process `pid`. The caller must have only one thread.
///
/// Only a new process gets an id there. So this returns in a child, and the parent ends when the child does.
#[allow(unsafe_code)]
pub fn move_into_container_of(pid: i32) -> io::Result<()> {
    // The user namespace gives its owner the right to enter the others. Root has that right, and would lose its id.
    let kinds = ["user", "pid", "net", "ipc", "mnt"].into_iter().skip(geteuid().is_root().into());
    let open = |kind| File::open(format!("/proc/{pid}/ns/{kind}"));
    for namespace in kinds.filter(|kind| differs(pid, kind)).map(open).collect::<io::Result<Vec<_>>>()? {
        setns(namespace, CloneFlags::empty())?;
    }
    // SAFETY: no other thread exists, so the child inherits no lock that is held.
    if let ForkResult::Parent { child } = unsafe { fork() }? {
        waitpid(child, None)?;
        std::process::exit(0);
    }
    Ok(())
}
