//! Instructions that the stub plants or shows, and conventions of Linux on x86-64.

pub const TRIPLE: &str = "x86_64-pc-linux-gnu";
/// What else lldb is told of the machine.
pub const MACHINE_DETAILS: &str = "watchpoint_exceptions_received:after;";
/// Whether a gdb that can read target descriptions says so.
pub const GDB_ANNOUNCES_XML: bool = true;
/// Whether gdb ignores the call frame information where it cannot read the instruction at the PC.
pub const GDB_NEEDS_CODE_BYTES: bool = false;
pub const BREAKPOINT: [u8; 1] = [0xcc];
/// How far past a breakpoint the PC is when it is hit.
pub const PC_PAST_BREAKPOINT: u64 = 1;
pub const PC_PAST_OTHER_BREAKPOINT: u64 = 2;
/// The `si_code` that ends a step over a system call.
pub const SYSCALL_STEP_CODE: i32 = nix::libc::TRAP_BRKPT;
/// The system calls that wait on an epoll set, with a time limit in milliseconds.
pub const EPOLL_WAITS: &[i64] = &[nix::libc::SYS_epoll_wait, nix::libc::SYS_epoll_pwait];
/// An instruction that does nothing.
pub const NO_OPERATION: [u8; 1] = [0x90];
/// Memory that is filled with this byte holds no instruction.
pub const INVALID_INSTRUCTION: u8 = 0x06;
/// This calls `execve` with a function's second, third and fourth arguments, and exits with status 126 if that fails.
pub const EXECUTE_PROGRAM: &[u8] =
    b"\x48\x89\xf7\x48\x89\xd6\x48\x89\xca\x6a\x3b\x58\x0f\x05\x6a\x7e\x5f\x6a\x3c\x58\x0f\x05";
/// Where a thread's control block points to its table of thread-local blocks.
pub const THREAD_LOCAL_TABLE: u64 = 8;

pub type Unwinder = framehop::x86_64::UnwinderX86_64<Vec<u8>>;
pub type UnwindCache = framehop::x86_64::CacheX86_64;

/// Whether a `SIGTRAP` with this `si_code` came from a breakpoint instruction.
pub fn is_breakpoint_trap(code: i32) -> bool {
    code == nix::libc::SI_KERNEL
}

/// Where `code` holds an instruction that returns from a function.
pub fn return_instructions(code: &[u8]) -> impl Iterator<Item = usize> {
    memchr::memchr_iter(0xc3, code)
}

/// The addresses of the pointers that `code`, which is at `address`, may call or jump through.
pub fn pointers_called(code: &[u8], address: u64) -> impl Iterator<Item = u64> {
    (address + 6..).zip(code.windows(6)).filter_map(|(next, bytes)| match *bytes {
        [0xff, 0x15 | 0x25, a, b, c, d] => Some(next.wrapping_add_signed(i32::from_le_bytes([a, b, c, d]).into())),
        _ => None,
    })
}

/// Whether this instruction traps though it is not [`BREAKPOINT`]. Programs may use `int 3` in place of `int3`.
pub fn is_other_breakpoint(bytes: [u8; 2]) -> bool {
    bytes == [0xcd, 0x03]
}

/// Where a library's thread-local block is, given the offset that the dynamic linker has assigned to it.
pub fn static_thread_local_block(thread_pointer: u64, offset: u64) -> u64 {
    thread_pointer.wrapping_sub(offset)
}

/// A thread's `pthread_t`. Here glibc's descriptor of a thread starts at the thread pointer.
pub fn pthread_id(thread_pointer: u64, _descriptor_size: impl FnOnce() -> Option<u64>) -> Option<u64> {
    Some(thread_pointer)
}
