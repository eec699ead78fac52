//! gdb's numbers for signals, which differ from Linux's.

use gdbstub::common::Signal as Gdb;
use nix::libc::*;

/// Linux's signals below the real-time ones, apart from `SIGSTKFLT`, which gdb has no number for.
const STANDARD: [(i32, Gdb); 30] = [
    (SIGHUP, Gdb::SIGHUP),
    (SIGINT, Gdb::SIGINT),
    (SIGQUIT, Gdb::SIGQUIT),
    (SIGILL, Gdb::SIGILL),
    (SIGTRAP, Gdb::SIGTRAP),
    (SIGABRT, Gdb::SIGABRT),
    (SIGBUS, Gdb::SIGBUS),
    (SIGFPE, Gdb::SIGFPE),
    (SIGKILL, Gdb::SIGKILL),
    (SIGUSR1, Gdb::SIGUSR1),
    (SIGSEGV, Gdb::SIGSEGV),
    (SIGUSR2, Gdb::SIGUSR2),
    (SIGPIPE, Gdb::SIGPIPE),
    (SIGALRM, Gdb::SIGALRM),
    (SIGTERM, Gdb::SIGTERM),
    (SIGCHLD, Gdb::SIGCHLD),
    (SIGCONT, Gdb::SIGCONT),
    (SIGSTOP, Gdb::SIGSTOP),
    (SIGTSTP, Gdb::SIGTSTP),
    (SIGTTIN, Gdb::SIGTTIN),
    (SIGTTOU, Gdb::SIGTTOU),
    (SIGURG, Gdb::SIGURG),
    (SIGXCPU, Gdb::SIGXCPU),
    (SIGXFSZ, Gdb::SIGXFSZ),
    (SIGVTALRM, Gdb::SIGVTALRM),
    (SIGPROF, Gdb::SIGPROF),
    (SIGWINCH, Gdb::SIGWINCH),
    (SIGIO, Gdb::SIGIO),
    (SIGPWR, Gdb::SIGPWR),
    (SIGSYS, Gdb::SIGSYS),
];

/// The number 0 stands for no signal on both sides.
pub fn to_gdb(signal: i32) -> u8 {
    let found = match signal {
        0 => Gdb::SIGZERO,
        32 => Gdb::SIG32,
        33..=63 => Gdb(Gdb::SIG33.0 + (signal - 33) as u8),
        64 => Gdb::SIG64,
        _ => STANDARD.iter().find(|(linux, _)| *linux == signal).map_or(Gdb::UNKNOWN, |(_, gdb)| *gdb),
    };
    found.0
}

pub fn from_gdb(number: u8) -> Option<i32> {
    (1..=64).find(|&signal| to_gdb(signal) == number)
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
