//! Following a command's processes at the least cost until they load CUDA, and letting go of those that tracing would
//! change.
//!
//! Nothing but tracing can stop an unchanged program at the moment that it loads the driver. So every process is traced,
//! with one hook in its dynamic linker, and no descriptor or CUDA side is kept for it.

use std::collections::{BTreeSet, HashMap};
use std::ffi::CStr;
use std::io;
use std::os::unix::fs::MetadataExt;

use nix::libc::{AT_EXECFN, CLONE_UNTRACED, PTRACE_ATTACH, PTRACE_SEIZE, SYS_clone, SYS_ptrace};
use protocol_ext::thread_id::ThreadId;

use crate::host::program_file::{Loader, ProgramFiles};
use crate::host::{Tracer, arch};
use crate::os::procfs;

const LEAK_CHECKERS: [&str; 3] = ["/libasan.so", "/liblsan.so", "/libclang_rt.asan"];
/// A list of more programs than this would help nobody.
const MOST_UNWATCHED: usize = 20;

/// Why a fault in a process would go unseen.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
pub enum Unwatched {
    #[error("it is setuid or has other rights, which a traced program does not get")]
    Privileged,
    #[error("it cannot be read, or is a 32-bit program")]
    Unreadable,
    #[error("it is a debugger, or one is tracing it")]
    Traced,
    #[error("its leak check needs it untraced; that usually comes at its very end")]
    LeakCheck,
    #[error("its dynamic linker does not announce libraries")]
    SilentLoader,
    #[error("it was still using CUDA when the command ended")]
    LeftRunning,
}

#[derive(Debug, Default)]
pub struct Follower {
    files: ProgramFiles,
    /// The processes that can still start CUDA.
    loaders: HashMap<i32, Loader>,
    unwatched: BTreeSet<(String, Unwatched)>,
}

/// The system calls by which a process would trace one of the job's.
fn tracing_calls() -> Option<Vec<u64>> {
    Some(vec![SYS_ptrace as u64, SYS_clone as u64])
}

impl Follower {
    /// For a process that is at the first instruction of a new program.
    pub fn on_exec(&mut self, tracer: &mut Tracer, pid: i32) -> io::Result<()> {
        self.forget(pid);
        let (Some(program), Ok(registers)) = (self.files.of_process(pid), tracer.registers(pid)) else {
            return self.let_go(tracer, pid, Unwatched::Unreadable);
        };
        if program.gives_more_than(pid) {
            execute_again(tracer, pid)?;
            return self.let_go(tracer, pid, Unwatched::Privileged);
        }
        tracer.catch_syscalls(pid, tracing_calls().filter(|_| program.may_trace()))?;
        if let Some(loader) = self.files.loader_of(pid, &program, registers.pc()) {
            tracer.set_bypassed_hook(pid, loader.announcer, loader.bypass)?;
            self.loaders.insert(pid, loader);
        } else if program.is_dynamic() {
            self.note_unwatched(pid, Unwatched::SilentLoader);
        }
        tracer.memory_mut(pid).map(|memory| memory.close())
    }

    /// CUDA cannot be used in a child that was forked after it had started.
    pub fn on_fork(&mut self, parent: i32, child: i32, has_cuda_started: bool) {
        let loader = self.loaders.get(&parent).copied().filter(|_| !has_cuda_started);
        self.loaders.extend(loader.map(|loader| (child, loader)));
    }

    pub fn forget(&mut self, pid: i32) {
        self.loaders.remove(&pid);
    }

    /// For a hook in a process with no CUDA side. Returns whether it needs one now.
    pub fn on_hook(&mut self, tracer: &mut Tracer, ThreadId { pid, tid }: ThreadId, address: u64) -> io::Result<bool> {
        let Some(loader) = self.loaders.get(&pid) else { return Ok(false) };
        let memory = tracer.memory(pid)?;
        let is_changing = |state| memory.read_permitted(tid, state, 1).is_ok_and(|byte| byte != [0]);
        if address == loader.announcer && loader.state.is_some_and(is_changing) {
            return Ok(false);
        }
        let files = match procfs::raw_mappings(tid) {
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                self.note_unwatched(pid, Unwatched::Unreadable);
                return Ok(false);
            }
            files => files?,
        };
        let has = |name: &str| memchr::memmem::find(&files, name.as_bytes()).is_some();
        if LEAK_CHECKERS.into_iter().any(has) {
            tracer.catch_syscalls(pid, tracing_calls())?;
        }
        Ok(has("/libcuda.so"))
    }

    /// For a thread at the entry of a system call that was caught. Returns the processes that the call needs untraced.
    pub fn on_syscall(tracer: &mut Tracer, thread: ThreadId) -> io::Result<Vec<(i32, Unwatched)>> {
        let registers = tracer.registers(thread.tid)?;
        let [first, second] = [0, 1].map(|index| registers.syscall_argument(index));
        if registers.syscall() == SYS_clone as u64 {
            return Ok(Vec::from_iter(
                (first & CLONE_UNTRACED as u64 != 0).then_some((thread.pid, Unwatched::LeakCheck)),
            ));
        }
        let attaches = [PTRACE_ATTACH, PTRACE_SEIZE].map(u64::from).contains(&first);
        let target = tracer.thread(second as i32).filter(|_| attaches).map(|target| target.pid);
        // A debugger's children come to it from now on, and it goes last because it must find the target free.
        let children = procfs::descendants(thread.pid, |_| true).into_iter().filter(|&pid| tracer.is_tracing(pid));
        Ok(target.into_iter().chain(children).chain([thread.pid]).map(|pid| (pid, Unwatched::Traced)).collect())
    }

    fn let_go(&mut self, tracer: &mut Tracer, pid: i32, reason: Unwatched) -> io::Result<()> {
        self.note_unwatched(pid, reason);
        tracer.detach(pid)
    }

    pub fn note_unwatched(&mut self, pid: i32, reason: Unwatched) {
        if self.unwatched.len() < MOST_UNWATCHED {
            self.unwatched.extend(procfs::thread_name(pid).map(|name| (name, reason)));
        }
    }

    /// The programs in which a fault would have gone unseen, by name.
    pub fn unwatched(&self) -> impl Iterator<Item = &(String, Unwatched)> {
        self.unwatched.iter()
    }
}

/// Has a process that is at its first instruction execute its program once more, with the same words.
fn execute_again(tracer: &mut Tracer, pid: i32) -> io::Result<()> {
    const OWN_FILE: &CStr = c"/proc/self/exe";
    let mut registers = tracer.registers(pid)?;
    let (code, stack, memory) = (registers.pc(), registers.stack_pointer(), tracer.memory_mut(pid)?);
    let identity = |path: std::path::PathBuf| path.metadata().ok().map(|file| (file.dev(), file.ino()));
    // The name that was executed may be a script's, and the words are then the interpreter's already.
    let names_program = |&name: &u64| {
        let named = memory.read_text(name).ok().and_then(|name| identity(procfs::resolve_path_in(pid, name.as_ref())));
        named == identity(format!("/proc/{pid}/exe").into())
    };
    let name = procfs::auxiliary_value(pid, AT_EXECFN).filter(names_program);
    memory.write(code, &[arch::EXECUTE_PROGRAM, OWN_FILE.to_bytes_with_nul()].concat())?;
    // The stack holds the number of arguments, their list, a null pointer and the environment's list.
    let (arguments, count) = (stack + 8, memory.read_u64(stack)?);
    let name = name.unwrap_or(code + arch::EXECUTE_PROGRAM.len() as u64);
    // The result of the exec that is ending may yet replace the first argument.
    registers.set_arguments(&[0, name, arguments, arguments + 8 * (count + 1)], memory)?;
    tracer.set_registers(pid, &registers)
}
