//! Resource limits of other processes.
#![allow(unsafe_code)]

use nix::errno::Errno;
use nix::libc;

/// Until this is dropped, a process's writes to files fail. It must have blocked `SIGXFSZ`.
pub struct WriteBan {
    pid: i32,
    earlier: libc::rlimit,
}

impl WriteBan {
    pub fn impose(pid: i32) -> nix::Result<Self> {
        let earlier = swap_file_size_limit(pid, None)?;
        swap_file_size_limit(pid, Some(&libc::rlimit { rlim_cur: 0, ..earlier }))?;
        Ok(Self { pid, earlier })
    }
}

impl Drop for WriteBan {
    fn drop(&mut self) {
        let _ = swap_file_size_limit(self.pid, Some(&self.earlier));
    }
}

fn swap_file_size_limit(pid: i32, new: Option<&libc::rlimit>) -> nix::Result<libc::rlimit> {
    let mut old = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    let new = new.map_or(std::ptr::null(), std::ptr::from_ref);
    // SAFETY: each pointer is null, which is allowed, or to a structure that outlives the call.
    Errno::result(unsafe { libc::prlimit(pid, libc::RLIMIT_FSIZE, new, &mut old) }).map(|_| old)
}
