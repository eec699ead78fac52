//! `ptrace` and `waitpid`. The wrappers in nix lack some requests, and refuse the signals that have no names.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::io;

use nix::errno::Errno;
use nix::libc::{self, c_uint};

const SIGNAL_INFO_SIZE: usize = 128;

/// What `waitpid` said.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Status {
    Exited(u8),
    Killed(i32),
    /// A signal is about to be delivered.
    Signal(i32),
    Syscall,
    /// One of `PTRACE_EVENT_*`, and the signal that came with it.
    Event(i32, i32),
}

impl Status {
    fn decode(status: i32) -> Self {
        match (libc::WIFSTOPPED(status), status >> 16, libc::WSTOPSIG(status)) {
            (false, ..) if libc::WIFEXITED(status) => Self::Exited(libc::WEXITSTATUS(status) as u8),
            (false, ..) => Self::Killed(libc::WTERMSIG(status)),
            (true, 0, signal) if signal == libc::SIGTRAP | 0x80 => Self::Syscall,
            (true, 0, signal) => Self::Signal(signal),
            (true, event, signal) => Self::Event(event, signal),
        }
    }
}

/// Waits for one thread, or with -1 for any. Returns `None` if it has no new status, or is not a child.
pub fn wait(tid: i32, block: bool) -> Option<(i32, Status)> {
    let (mut status, flags) = (0, libc::__WALL | if block { 0 } else { libc::WNOHANG });
    loop {
        // SAFETY: `status` outlives the call.
        match Errno::result(unsafe { libc::waitpid(tid, &mut status, flags) }) {
            Err(Errno::EINTR) => {}
            Err(_) | Ok(0) => return None,
            Ok(tid) => return Some((tid, Status::decode(status))),
        }
    }
}

/// What job control has done to a child.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum JobChange {
    Stopped(i32),
    Continued,
}

/// This is only for the caller's own child. From any other process it would take news that is meant for the parent.
pub fn job_change(pid: i32) -> Option<JobChange> {
    use nix::sys::wait::{Id, WaitPidFlag, WaitStatus, waitid};
    let flags = WaitPidFlag::WSTOPPED | WaitPidFlag::WCONTINUED | WaitPidFlag::WNOHANG;
    match waitid(Id::Pid(nix::unistd::Pid::from_raw(pid)), flags).ok()? {
        WaitStatus::Stopped(_, signal) => Some(JobChange::Stopped(signal as i32)),
        WaitStatus::Continued(_) => Some(JobChange::Continued),
        _ => None,
    }
}

/// # Safety
/// `address` and `data` must be what `request` takes, and any memory behind them must be large enough for it.
unsafe fn ptrace(request: c_uint, tid: i32, address: usize, data: *mut c_void) -> io::Result<i64> {
    // SAFETY: the caller vouches for the arguments.
    Ok(Errno::result(unsafe { libc::syscall(libc::SYS_ptrace, request, tid, address, data) })?)
}

/// The requests that take two numbers, and touch no memory of ours.
#[derive(Debug, Clone, Copy)]
#[repr(u32)]
pub enum Command {
    Seize = libc::PTRACE_SEIZE,
    SetOptions = libc::PTRACE_SETOPTIONS,
    Interrupt = libc::PTRACE_INTERRUPT,
    Continue = libc::PTRACE_CONT,
    Step = libc::PTRACE_SINGLESTEP,
    UntilSyscall = libc::PTRACE_SYSCALL,
    /// Leaves a thread that job control has stopped as it is, until a SIGCONT.
    Listen = libc::PTRACE_LISTEN,
    Detach = libc::PTRACE_DETACH,
}

/// `argument` is the options for the first two commands, and otherwise a signal or 0.
pub fn command(command: Command, tid: i32, argument: i32) -> io::Result<()> {
    // SAFETY: no `Command` takes a pointer.
    unsafe { ptrace(command as c_uint, tid, 0, argument as *mut c_void) }.map(drop)
}

pub fn event_message(tid: i32) -> io::Result<u64> {
    let mut message = 0u64;
    // SAFETY: the request writes one word.
    unsafe { ptrace(libc::PTRACE_GETEVENTMSG, tid, 0, (&raw mut message).cast()) }.map(|_| message)
}

/// Where a word is read from. Each architecture needs one of these.
#[derive(Debug, Clone, Copy)]
#[repr(u32)]
pub enum Area {
    #[cfg(target_arch = "aarch64")]
    Memory = libc::PTRACE_PEEKTEXT,
    #[cfg(target_arch = "x86_64")]
    User = libc::PTRACE_PEEKUSER,
}

pub fn read_word(area: Area, tid: i32, offset: usize) -> io::Result<u64> {
    let mut word = 0u64;
    // SAFETY: the system call, unlike libc's wrapper, writes one word through the pointer.
    unsafe { ptrace(area as c_uint, tid, offset, (&raw mut word).cast()) }.map(|_| word)
}

#[cfg(target_arch = "x86_64")]
pub fn write_user_word(tid: i32, offset: usize, word: u64) -> io::Result<()> {
    // SAFETY: the request takes the word by value.
    unsafe { ptrace(libc::PTRACE_POKEUSER, tid, offset, word as *mut c_void) }.map(drop)
}

fn transfer_register_set(request: c_uint, tid: i32, set: u32, buffer: &mut [u8]) -> io::Result<usize> {
    let mut vector = libc::iovec { iov_base: buffer.as_mut_ptr().cast(), iov_len: buffer.len() };
    // SAFETY: both requests stay within the vector, which describes `buffer`.
    unsafe { ptrace(request, tid, set as usize, (&raw mut vector).cast()) }.map(|_| vector.iov_len)
}

/// Returns how much of `buffer` was filled.
pub fn read_register_set(tid: i32, set: u32, buffer: &mut [u8]) -> io::Result<usize> {
    transfer_register_set(libc::PTRACE_GETREGSET, tid, set, buffer)
}

pub fn write_register_set(tid: i32, set: u32, values: &[u8]) -> io::Result<()> {
    transfer_register_set(libc::PTRACE_SETREGSET, tid, set, &mut values.to_vec()).map(drop)
}

/// The `siginfo_t` of the signal that the thread stopped for.
pub fn read_signal_info(tid: i32) -> io::Result<[u8; SIGNAL_INFO_SIZE]> {
    let mut info = [0; SIGNAL_INFO_SIZE];
    // SAFETY: the buffer has the size of a `siginfo_t`.
    unsafe { ptrace(libc::PTRACE_GETSIGINFO, tid, 0, info.as_mut_ptr().cast()) }.map(|_| info)
}

/// Replaces the `siginfo_t` of the signal that the thread stopped for.
pub fn write_signal_info(tid: i32, mut info: [u8; SIGNAL_INFO_SIZE]) -> io::Result<()> {
    // SAFETY: the buffer has the size of a `siginfo_t`.
    unsafe { ptrace(libc::PTRACE_SETSIGINFO, tid, 0, info.as_mut_ptr().cast()) }.map(drop)
}

fn number_and_code(info: &[u8; SIGNAL_INFO_SIZE]) -> (i32, i32) {
    let fields = info.as_chunks().0;
    (i32::from_ne_bytes(fields[0]), i32::from_ne_bytes(fields[2]))
}

/// The `si_code` of the signal that the thread stopped for.
pub fn signal_code(tid: i32) -> io::Result<i32> {
    read_signal_info(tid).map(|info| number_and_code(&info).1)
}

/// Whether the processor has raised a SIGTRAP in the thread that has not been delivered yet.
pub fn has_pending_trap(tid: i32) -> bool {
    let mut pending = [[0; SIGNAL_INFO_SIZE]; 16];
    let range = libc::ptrace_peeksiginfo_args { off: 0, flags: 0, nr: pending.len() as i32 };
    // SAFETY: the request reads `range`, and writes at most `range.nr` entries.
    let count = unsafe {
        ptrace(libc::PTRACE_PEEKSIGINFO, tid, (&raw const range).expose_provenance(), pending.as_mut_ptr().cast())
    };
    pending.iter().take(count.unwrap_or(0) as usize).any(|info| {
        // On AArch64 the end of a step over a system call looks like a signal from a user, but has no sender.
        let (signal, code) = number_and_code(info);
        signal == libc::SIGTRAP && (code > 0 || (code == libc::SI_USER && info[16..20] == [0; 4]))
    })
}

/// Whether a thread at a system call stop is entering the call. Linux before 5.3 cannot say.
pub fn is_entering_syscall(tid: i32) -> Option<bool> {
    let mut kind = 0u8;
    // SAFETY: the request writes at most the one byte that it is told of.
    unsafe { ptrace(libc::PTRACE_GET_SYSCALL_INFO, tid, 1, (&raw mut kind).cast()) }.ok()?;
    Some(kind == libc::PTRACE_SYSCALL_INFO_ENTRY)
}

pub fn signal_thread(pid: i32, tid: i32, signal: i32) -> io::Result<()> {
    // SAFETY: the call takes only numbers.
    Ok(Errno::result(unsafe { libc::syscall(libc::SYS_tgkill, pid, tid, signal) }).map(drop)?)
}
