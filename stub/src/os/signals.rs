//! Receiving and sending signals. They are plain numbers here, since the real-time ones have no names.
#![allow(unsafe_code)]

use std::io;

use nix::errno::Errno;
use nix::libc;
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use serde::{Deserialize, Serialize};

use super::runtime::Watched;

/// A signal that has come to this process.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Received {
    pub number: i32,
    /// For the kernel's SIGCHLD this is the child, and for its other signals 0.
    pub sender: i32,
    pub is_from_kernel: bool,
    /// What `sigqueue` sent with it.
    value: Option<u64>,
}

impl Received {
    /// Sends the same signal to a process or, with a negative id, to a group.
    pub fn pass_to(&self, target: i32) -> io::Result<()> {
        let Some(value) = self.value.filter(|_| target > 0) else { return send(target, self.number) };
        // SAFETY: the pointer is only passed on as a number.
        let result = unsafe { libc::sigqueue(target, self.number, libc::sigval { sival_ptr: value as *mut _ }) };
        Ok(Errno::result(result).map(drop)?)
    }
}

pub fn send(target: i32, signal: i32) -> io::Result<()> {
    // SAFETY: the call takes only numbers.
    Ok(Errno::result(unsafe { libc::kill(target, signal) }).map(drop)?)
}

pub fn all_except(signals: &[Signal]) -> SigSet {
    let mut set = SigSet::all();
    signals.iter().for_each(|&signal| set.remove(signal));
    set
}

/// The signals that end a process unless it catches them, apart from SIGPIPE, which the stub ignores.
pub fn fatal() -> SigSet {
    use Signal::*;
    all_except(&[SIGPIPE, SIGCHLD, SIGCONT, SIGURG, SIGWINCH, SIGTSTP, SIGTTIN, SIGTTOU])
}

/// Blocks the signals, so that they interrupt no system call, and returns a descriptor to read them from.
pub fn descriptor_for(signals: SigSet) -> io::Result<SignalFd> {
    signals.thread_block()?;
    Ok(SignalFd::with_flags(&signals, SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC)?)
}

/// Takes the signals that have come.
pub fn take(descriptor: &SignalFd) -> impl Iterator<Item = Received> {
    std::iter::from_fn(|| descriptor.read_signal().ok()?).map(|info| Received {
        number: info.ssi_signo as i32,
        sender: info.ssi_pid as i32,
        is_from_kernel: info.ssi_code > 0,
        value: (info.ssi_code == libc::SI_QUEUE).then_some(info.ssi_ptr),
    })
}

/// Signals that the stub reads when it is ready to.
#[derive(Debug)]
pub struct Signals(Watched<SignalFd>);

impl Signals {
    pub fn catch(signals: &[Signal]) -> io::Result<Self> {
        Self::catch_set(signals.iter().copied().collect())
    }

    pub fn catch_set(signals: SigSet) -> io::Result<Self> {
        Ok(Self(Watched::new(descriptor_for(signals)?)?))
    }

    pub fn watched(&self) -> &Watched<SignalFd> {
        &self.0
    }

    pub fn take(&self) -> impl Iterator<Item = Received> {
        take(self.0.source())
    }
}
