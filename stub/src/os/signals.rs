//! Signals that are sent to the stub itself.

use std::io;
use std::os::fd::AsFd;
use std::rc::Rc;

use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};

use super::runtime::{Watched, is_readable};

/// Signals that the stub reads when it is ready to. They are blocked, so they interrupt no system call.
#[derive(Debug, Clone)]
pub struct Signals(Rc<Watched<SignalFd>>);

impl Signals {
    pub fn catch(signals: &[Signal]) -> io::Result<Self> {
        let set: SigSet = signals.iter().copied().collect();
        set.thread_block()?;
        let descriptor = SignalFd::with_flags(&set, SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC)?;
        Ok(Self(Watched::new(descriptor)?.into()))
    }

    pub fn watched(&self) -> &Watched<SignalFd> {
        &self.0
    }

    pub fn is_pending(&self) -> bool {
        is_readable(self.0.source().as_fd())
    }

    /// Takes the signals that have come.
    pub fn take(&self) -> Vec<Signal> {
        let received = std::iter::from_fn(|| self.0.source().read_signal().ok()?);
        received.filter_map(|info| Signal::try_from(info.ssi_signo as i32).ok()).collect()
    }
}
