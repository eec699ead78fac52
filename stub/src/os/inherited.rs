//! What the stub inherited from its parent and has changed since, so that a program can inherit the same.
//!
//! Before `main`, Rust ignores SIGPIPE and opens the standard descriptors that are closed. So they are looked at sooner.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::OnceLock;

use nix::errno::Errno;
use nix::libc;
use nix::sys::signal::SigSet;

/// The stub cannot leave these as it found them.
const CHANGED_SIGNALS: [i32; 2] = [libc::SIGPIPE, libc::SIGCHLD];

#[derive(Debug)]
struct Original {
    mask: SigSet,
    dispositions: [libc::sighandler_t; CHANGED_SIGNALS.len()],
    is_closed: [bool; 3],
}

static ORIGINAL: OnceLock<Original> = OnceLock::new();

// SAFETY: the C library calls each function in this section once, and this one needs nothing that Rust sets up.
#[unsafe(link_section = ".init_array")]
#[used]
static BEFORE_MAIN: extern "C" fn() = {
    extern "C" fn note_original() {
        // While SIGCHLD is ignored the kernel sends none, and every wait for a child would last for ever.
        let dispositions = CHANGED_SIGNALS.map(|signal| set_disposition(signal, libc::SIG_DFL));
        let mask = SigSet::thread_get_mask().unwrap_or(SigSet::empty());
        ORIGINAL.get_or_init(|| Original { mask, dispositions, is_closed: [0, 1, 2].map(|fd| flags_of(fd).is_err()) });
    }
    note_original
};

/// Returns the earlier disposition. At the start of a program that is never a handler.
pub(super) fn set_disposition(signal: i32, default_or_ignore: libc::sighandler_t) -> libc::sighandler_t {
    debug_assert!([libc::SIG_DFL, libc::SIG_IGN].contains(&default_or_ignore));
    // SAFETY: no handler is installed.
    unsafe { libc::signal(signal, default_or_ignore) }
}

fn flags_of(descriptor: RawFd) -> nix::Result<i32> {
    // SAFETY: the call takes only numbers, and changes nothing.
    Errno::result(unsafe { libc::fcntl(descriptor, libc::F_GETFD) })
}

/// Puts everything back, in a child that is about to execute a program. It makes only system calls.
pub(super) fn restore() -> nix::Result<()> {
    let Some(original) = ORIGINAL.get() else { return Ok(()) };
    for (signal, disposition) in CHANGED_SIGNALS.into_iter().zip(original.dispositions) {
        set_disposition(signal, disposition);
    }
    for (descriptor, _) in (0..).zip(original.is_closed).filter(|&(_, is_closed)| is_closed) {
        nix::unistd::close(descriptor)?;
    }
    original.mask.thread_set_mask()
}

/// Lets go of the inherited files, except those that the `kept` paths lead to. Otherwise the far end of a pipe would
/// not notice when the program closes it.
pub fn release_files(kept: &[&Path]) -> io::Result<()> {
    let identity = |path: &Path| path.metadata().ok().map(|file| (file.dev(), file.ino()));
    let (kept, nothing) = (Vec::from_iter(kept.iter().map(|path| identity(path))), open_null()?);
    for (descriptor, _) in super::procfs::descriptors(std::process::id() as i32) {
        // The stub opens all of its own with this flag.
        let is_inherited = flags_of(descriptor).is_ok_and(|flags| flags & libc::FD_CLOEXEC == 0);
        if is_inherited && !kept.contains(&identity(format!("/proc/self/fd/{descriptor}").as_ref())) {
            // SAFETY: the descriptor stays open, so whatever refers to it stays valid.
            Errno::result(unsafe { libc::dup2(nothing.as_raw_fd(), descriptor) })?;
        }
    }
    Ok(())
}

fn open_null() -> io::Result<File> {
    File::options().read(true).write(true).open("/dev/null")
}
