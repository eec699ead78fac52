//! Starting a process that waits before its `execve`, so that the stub can begin to trace it first.
//!
//! Another thread may hold a lock at the moment of the `fork`, such as the allocator's. So everything is prepared
//! beforehand, and the child makes only system calls, which are async-signal-safe.
#![allow(unsafe_code)]

use std::ffi::{CString, OsStr, OsString, c_char};
use std::fs::File;
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use nix::errno::Errno;
use nix::libc;
use nix::sys::personality::{self, Persona};
use nix::sys::signal::SigSet;
use nix::unistd::{ForkResult, Pid, dup2_stdin, dup2_stdout, setpgid};

use super::inherited;

/// What to execute, and in what surroundings.
#[derive(Debug)]
pub struct Program<'a> {
    pub path: &'a Path,
    /// These begin with the program's own name.
    pub arguments: &'a [OsString],
    pub environment: &'a [(OsString, OsString)],
    pub directory: Option<&'a Path>,
    pub randomizes_addresses: bool,
    /// It stays in the stub's process group, and inherits what the stub did. Otherwise it gets a group of its own, and
    /// no signal is blocked.
    pub is_as_if_alone: bool,
    pub has_no_input: bool,
    /// Its output goes to the stub's standard error.
    pub avoids_stdout: bool,
}

/// A new process that has yet to execute its program.
#[derive(Debug)]
pub struct Child {
    pid: i32,
    release: PipeWriter,
    failure: PipeReader,
}

/// A list of C strings as `execve` takes it.
struct StringList {
    /// The pointers lead into these.
    _strings: Vec<CString>,
    pointers: Vec<*const c_char>,
}

impl StringList {
    fn new(words: impl IntoIterator<Item = impl AsRef<OsStr>>) -> io::Result<Self> {
        let strings = words.into_iter().map(c_string).collect::<io::Result<Vec<_>>>()?;
        let pointers = strings.iter().map(|string| string.as_ptr()).chain([std::ptr::null()]).collect();
        Ok(Self { _strings: strings, pointers })
    }
}

fn c_string(text: impl AsRef<OsStr>) -> io::Result<CString> {
    Ok(CString::new(text.as_ref().as_bytes())?)
}

/// A [`Program`] in a form that can be executed without allocating.
struct Prepared {
    path: CString,
    arguments: StringList,
    /// The arguments for a shell, which runs a file that has no `#!` line.
    script_arguments: StringList,
    environment: StringList,
    directory: Option<CString>,
    randomizes_addresses: bool,
    is_as_if_alone: bool,
    empty_input: Option<File>,
    avoids_stdout: bool,
}

impl Prepared {
    const SHELL: &std::ffi::CStr = c"/bin/sh";

    fn new(program: &Program) -> io::Result<Self> {
        let script = [OsStr::from_bytes(Self::SHELL.to_bytes()), program.path.as_os_str()];
        let assignments = program.environment.iter().map(|(name, value)| [&**name, value].join(OsStr::new("=")));
        Ok(Self {
            path: c_string(program.path)?,
            arguments: StringList::new(program.arguments)?,
            script_arguments: StringList::new(
                script.into_iter().chain(program.arguments.iter().skip(1).map(OsString::as_os_str)),
            )?,
            environment: StringList::new(assignments)?,
            directory: program.directory.map(c_string).transpose()?,
            randomizes_addresses: program.randomizes_addresses,
            is_as_if_alone: program.is_as_if_alone,
            empty_input: program.has_no_input.then(|| File::open("/dev/null")).transpose()?,
            avoids_stdout: program.avoids_stdout,
        })
    }

    /// Runs in the child, and returns only if it fails.
    fn execute(&self) -> nix::Result<std::convert::Infallible> {
        if !self.randomizes_addresses {
            // Containers forbid this, and the program can still be debugged there.
            let _ = personality::get().and_then(|current| personality::set(current | Persona::ADDR_NO_RANDOMIZE));
        }
        if let Some(input) = &self.empty_input {
            dup2_stdin(input)?;
        }
        if self.avoids_stdout {
            // SAFETY: standard error is open for as long as the process lives.
            dup2_stdout(unsafe { std::os::fd::BorrowedFd::borrow_raw(libc::STDERR_FILENO) })?;
        }
        if let Some(directory) = &self.directory {
            nix::unistd::chdir(directory.as_c_str())?;
        }
        if self.is_as_if_alone {
            inherited::restore()?;
        } else {
            setpgid(Pid::from_raw(0), Pid::from_raw(0))?;
            // Rust ignores this signal at start-up, and the program must not inherit that.
            inherited::set_disposition(libc::SIGPIPE, libc::SIG_DFL);
            SigSet::empty().thread_set_mask()?;
        }
        let execute = |path: &std::ffi::CStr, arguments: &StringList| {
            // SAFETY: both lists end with a null pointer, and their strings outlive the call.
            unsafe { libc::execve(path.as_ptr(), arguments.pointers.as_ptr(), self.environment.pointers.as_ptr()) };
            Errno::last()
        };
        Err(match execute(&self.path, &self.arguments) {
            Errno::ENOEXEC => execute(Self::SHELL, &self.script_arguments),
            error => error,
        })
    }
}

impl Child {
    pub fn start(program: &Program) -> io::Result<Self> {
        let prepared = Prepared::new(program)?;
        let ((mut released, release), (failure, mut failure_writer)) = (io::pipe()?, io::pipe()?);
        // SAFETY: the child makes only system calls, and then executes the program or exits.
        if let ForkResult::Parent { child } = unsafe { nix::unistd::fork() }? {
            return Ok(Self { pid: child.as_raw(), release, failure });
        }
        // With this end closed, the read fails if the stub dies.
        drop(release);
        if released.read_exact(&mut [0]).is_ok() {
            let Err(error) = prepared.execute();
            let _ = failure_writer.write_all(&(error as i32).to_ne_bytes());
        }
        // SAFETY: this skips the parent's exit handlers, which are not the child's to run.
        unsafe { libc::_exit(127) }
    }

    pub fn pid(&self) -> i32 {
        self.pid
    }

    /// Lets the process execute its program.
    pub fn release(&mut self) -> io::Result<()> {
        self.release.write_all(&[0])
    }

    /// Waits until the released process has executed its program, or returns why it could not.
    pub fn failure(mut self) -> Option<io::Error> {
        let mut number = [0; size_of::<i32>()];
        self.failure.read_exact(&mut number).ok().map(|()| io::Error::from_raw_os_error(i32::from_ne_bytes(number)))
    }
}
