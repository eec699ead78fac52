//! Signals: gdb's numbers for them, and the stub's own.

use std::io;

use nix::libc::*;
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};

const GDB_UNKNOWN: u8 = 143;

/// Linux's signals below the real-time ones, by gdb's number. 0 marks those that Linux lacks.
const BY_GDB_NUMBER: [i32; 33] = [
    0, SIGHUP, SIGINT, SIGQUIT, SIGILL, SIGTRAP, SIGABRT, 0, SIGFPE, SIGKILL, SIGBUS, SIGSEGV, SIGSYS, SIGPIPE,
    SIGALRM, SIGTERM, SIGURG, SIGSTOP, SIGTSTP, SIGCONT, SIGCHLD, SIGTTIN, SIGTTOU, SIGIO, SIGXCPU, SIGXFSZ, SIGVTALRM,
    SIGPROF, SIGWINCH, 0, SIGUSR1, SIGUSR2, SIGPWR,
];

pub fn to_gdb(signal: i32) -> u8 {
    match signal {
        32 => 77,
        33..=63 => signal as u8 + 12,
        64 => 78,
        _ => BY_GDB_NUMBER.iter().position(|&found| found == signal).map_or(GDB_UNKNOWN, |number| number as u8),
    }
}

pub fn from_gdb(number: u8) -> Option<i32> {
    (1..=64).find(|&signal| to_gdb(signal) == number)
}

/// Turns signals to the stub into something to poll for.
pub fn divert(signals: &[Signal]) -> io::Result<SignalFd> {
    let set: SigSet = signals.iter().copied().collect();
    set.thread_block()?;
    Ok(SignalFd::with_flags(&set, SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_signal_survives_the_round_trip() {
        assert!((1..=64).all(|signal| from_gdb(to_gdb(signal)) == Some(signal)));
        assert_eq!([SIGBUS, SIGUSR1, 34].map(to_gdb), [10, 30, 46]);
    }
}
