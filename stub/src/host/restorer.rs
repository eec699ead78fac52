//! Takes the breakpoints out of a process that outlives a stub which was killed.
//!
//! SIGKILL leaves the stub no time for that. So a second process is told of each breakpoint, and acts when its pipe ends.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use super::arch::{BREAKPOINT, Instruction};

pub const RESTORER_COMMAND: &str = "restore-breakpoints";
/// A message with this for its address says that all is well, and that there is nothing to restore.
const DISMISSAL: u64 = 0;

#[derive(Debug)]
pub(super) struct Restorer(Child);

impl Restorer {
    /// `memory` stays with its address space, so it can never reach a later process of the same id.
    pub fn start(memory: &File) -> io::Result<Self> {
        let mut command = Command::new("/proc/self/exe");
        // Whoever kills the stub by its name or its group must not hit this process too.
        command.arg0("restorer").arg(RESTORER_COMMAND).process_group(0);
        command.stdin(Stdio::piped()).stdout(memory.try_clone()?).stderr(Stdio::null()).spawn().map(Self)
    }

    /// Says what belongs at an address. A breakpoint instruction means that nothing is to be done there.
    pub fn note(&self, address: u64, original: Instruction) -> io::Result<()> {
        let mut pipe = self.0.stdin.as_ref().ok_or(io::ErrorKind::BrokenPipe)?;
        pipe.write_all(&[&address.to_ne_bytes()[..], &original].concat())
    }
}

impl Drop for Restorer {
    fn drop(&mut self) {
        // Both fail only if it has gone already.
        let _ = self.note(DISMISSAL, BREAKPOINT).and_then(|()| self.0.wait());
    }
}

/// This is the second process's own side. Its standard output is the memory.
pub fn serve_as_restorer() -> io::Result<()> {
    let (mut pipe, mut originals) = (io::stdin().lock(), HashMap::new());
    let (mut address, mut instruction) = ([0; 8], Instruction::default());
    while pipe.read_exact(&mut address).and_then(|()| pipe.read_exact(&mut instruction)).is_ok() {
        match u64::from_ne_bytes(address) {
            DISMISSAL => return Ok(()),
            address => originals.insert(address, instruction),
        };
    }
    let memory = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    for (address, original) in originals {
        if memory.read_exact_at(&mut instruction, address).is_ok() && instruction == BREAKPOINT {
            memory.write_all_at(&original, address)?;
        }
    }
    Ok(())
}
