//! Deciding who gets the terminal's input and its Ctrl-C: the stub, or a program that it has started.

use std::io::{IsTerminal, stdin};

use nix::unistd::{Pid, getpgrp, tcgetpgrp, tcsetpgrp};

/// The terminal can vanish at any moment, and nothing is lost then, so failures are not reported.
#[derive(Debug, Default)]
pub struct Terminal {
    /// The leader of the process group that the terminal has been given to.
    holder: Option<i32>,
}

impl Terminal {
    /// Gives the terminal to a new process group, if the stub has it.
    pub fn give_to(&mut self, pid: i32) {
        if stdin().is_terminal() && tcgetpgrp(stdin()) == Ok(getpgrp()) {
            self.holder = tcsetpgrp(stdin(), Pid::from_raw(pid)).ok().map(|()| pid);
        }
    }

    /// Takes the terminal back, if this process has it.
    pub fn take_from(&mut self, pid: i32) {
        if self.holder == Some(pid) {
            let _ = tcsetpgrp(stdin(), getpgrp());
            self.holder = None;
        }
    }
}
