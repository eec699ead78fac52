//! What has to be known of a program's file to follow it cheaply. A build executes the same few files thousands of times.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::Metadata;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use nix::libc::{S_ISGID, S_ISUID};
use object::read::elf::{ProgramHeader, Sym};
use object::{Object, ObjectSection, ObjectSegment};

use super::arch;
use crate::os::elf::{Elf, inspect};
use crate::os::procfs;

/// A program with one of these symbols is a debugger, or has a leak checker, which traces its own process.
const SIGNS_OF_TRACING: [&str; 3] = ["ptrace", "__asan_init", "__lsan_init"];
/// A job that builds and runs many programs must not make the stub grow for ever.
const MOST_FILES: usize = 4096;

/// The places in a dynamic linker that tell of loads.
#[derive(Debug, Clone, Copy)]
pub struct Loader {
    /// An empty function, which is called before and after each change to the list of libraries.
    pub announcer: u64,
    /// An instruction that returns.
    pub bypass: u64,
    /// A word that is not 0 while the list is changing. musl exports none.
    pub state: Option<u64>,
}

#[derive(Debug)]
pub struct ProgramFile {
    interpreter: Option<PathBuf>,
    /// These addresses count from the entry point.
    loader: Option<Loader>,
    may_trace: bool,
    set_user: Option<u32>,
    set_group: Option<u32>,
    has_capabilities: bool,
}

impl ProgramFile {
    fn read(path: &Path, metadata: &Metadata) -> Option<Self> {
        inspect(path, |elf| {
            let interpreter = |header: &_| ProgramHeader::interpreter(header, elf.endian(), elf.data()).ok()?;
            let interpreter = elf.elf_program_headers().iter().find_map(interpreter);
            Some(Self {
                interpreter: interpreter.map(|name| OsStr::from_bytes(name).into()),
                loader: loader_in(elf),
                may_trace: SIGNS_OF_TRACING.into_iter().any(|name| dynamic_symbol(elf, name).is_some()),
                set_user: (metadata.mode() & S_ISUID != 0).then_some(metadata.uid()),
                set_group: (metadata.mode() & S_ISGID != 0).then_some(metadata.gid()),
                has_capabilities: rustix::fs::getxattr(path, "security.capability", &mut [0u8; 0]).is_ok(),
            })
        })
    }

    pub fn is_dynamic(&self) -> bool {
        self.interpreter.is_some()
    }

    pub fn may_trace(&self) -> bool {
        self.may_trace
    }

    /// Whether the process lacks rights that this file gives. Linux withholds them from a process that is being traced.
    pub fn gives_more_than(&self, pid: i32) -> bool {
        let is_privileged = self.set_user.is_some() || self.set_group.is_some() || self.has_capabilities;
        is_privileged
            && procfs::status(pid).is_some_and(|status| {
                self.set_user.is_some_and(|user| user != status.euid)
                    || self.set_group.is_some_and(|group| group != status.egid)
                    || (self.has_capabilities && status.capprm == 0)
            })
    }
}

/// The address of a symbol that the file defines, or 0 for one that it only uses.
fn dynamic_symbol(elf: &Elf, name: &str) -> Option<u64> {
    // Asking each symbol for its name would read the file once for each.
    let (names, wanted) = (elf.section_by_name(".dynstr")?.data().ok()?, [name.as_bytes(), b"\0"].concat());
    let is_wanted = |start: u32| names.get(start as usize..).is_some_and(|rest| rest.starts_with(&wanted));
    let symbol = elf.elf_dynamic_symbol_table().iter().find(|symbol| is_wanted(symbol.st_name(elf.endian())))?;
    Some(symbol.st_value(elf.endian()))
}

fn loader_in(elf: &Elf) -> Option<Loader> {
    const STATE_IN_R_DEBUG: u64 = 24;
    const SEARCHED_BYTES: u64 = 64;
    let address_of = |name| dynamic_symbol(elf, name).filter(|&address| address != 0);
    let announcer = address_of("_dl_debug_state")?;
    // The hook replaces the function's own first instruction, so a later one is needed.
    let after = announcer + arch::BREAKPOINT.len() as u64;
    let return_in = |start| {
        let code = elf.segments().find_map(|segment| segment.data_range(start, SEARCHED_BYTES).ok()?);
        code.map(|code| arch::return_instructions(code).next().map(|offset| start + offset as u64))
    };
    let bypass = (after..).step_by(SEARCHED_BYTES as usize).map_while(return_in).flatten().next()?;
    let state = address_of("_r_debug").map(|r_debug| r_debug + STATE_IN_R_DEBUG);
    Some(Loader { announcer, bypass, state }.moved_by(elf.entry().wrapping_neg()))
}

impl Loader {
    fn moved_by(self, distance: u64) -> Self {
        let moved = |address: u64| address.wrapping_add(distance);
        Self { announcer: moved(self.announcer), bypass: moved(self.bypass), state: self.state.map(moved) }
    }
}

/// The files that have been read, by their device, inode and time of change.
#[derive(Debug, Default)]
pub struct ProgramFiles(HashMap<(u64, u64, i64, i64), Option<Rc<ProgramFile>>>);

impl ProgramFiles {
    fn at(&mut self, path: &Path) -> Option<Rc<ProgramFile>> {
        let metadata = path.metadata().ok()?;
        if self.0.len() > MOST_FILES {
            self.0.clear();
        }
        let identity = (metadata.dev(), metadata.ino(), metadata.ctime(), metadata.ctime_nsec());
        self.0.entry(identity).or_insert_with(|| ProgramFile::read(path, &metadata).map(Rc::new)).clone()
    }

    /// Returns `None` if the process's program cannot be read, or is not a 64-bit one.
    pub fn of_process(&mut self, pid: i32) -> Option<Rc<ProgramFile>> {
        self.at(format!("/proc/{pid}/exe").as_ref())
    }

    /// The dynamic linker of a process that is at `entry`, its first instruction. The program may be the linker itself.
    pub fn loader_of(&mut self, pid: i32, program: &ProgramFile, entry: u64) -> Option<Loader> {
        let loader = match &program.interpreter {
            Some(name) => self.at(&procfs::resolve_path_in(pid, name))?.loader,
            None => program.loader,
        };
        loader.map(|loader| loader.moved_by(entry))
    }
}
