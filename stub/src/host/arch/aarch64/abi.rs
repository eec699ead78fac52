//! Instructions that the stub plants or shows, and conventions of Linux on AArch64.

pub const TRIPLE: &str = "aarch64-unknown-linux-gnu";
/// What else lldb is told of the machine. It takes the bits above an address for a signature.
pub const MACHINE_DETAILS: &str = "addressing_bits:48;watchpoint_exceptions_received:before;";
/// Whether a gdb that can read target descriptions says so.
pub const GDB_ANNOUNCES_XML: bool = false;
/// Whether gdb ignores the call frame information where it cannot read the instruction at the PC.
pub const GDB_NEEDS_CODE_BYTES: bool = true;
/// This is `brk #0`.
pub const BREAKPOINT: [u8; 4] = 0xd420_0000u32.to_le_bytes();
/// How far past a breakpoint the PC is when it is hit.
pub const PC_PAST_BREAKPOINT: u64 = 0;
pub const PC_PAST_OTHER_BREAKPOINT: u64 = 0;
/// The `si_code` that ends a step over a system call.
pub const SYSCALL_STEP_CODE: i32 = nix::libc::SI_USER;
/// The system calls that wait on an epoll set, with a time limit in milliseconds.
pub const EPOLL_WAITS: &[i64] = &[nix::libc::SYS_epoll_pwait];
/// An instruction that does nothing.
pub const NO_OPERATION: [u8; 4] = 0xd503_201fu32.to_le_bytes();
/// Memory that is filled with this byte holds no instruction.
pub const INVALID_INSTRUCTION: u8 = 0xff;
pub(super) const SYSCALL: u32 = 0xd400_0001;
const RETURN: [u8; 4] = 0xd65f_03c0u32.to_le_bytes();
/// This calls `execve` with a function's second, third and fourth arguments, and exits with status 126 if that fails.
pub const EXECUTE_PROGRAM: &[u8] = [
    0xaa01_03e0u32.to_le_bytes(), // mov x0, x1
    0xaa02_03e1u32.to_le_bytes(), // mov x1, x2
    0xaa03_03e2u32.to_le_bytes(), // mov x2, x3
    0xd280_1ba8u32.to_le_bytes(), // mov x8, #221
    SYSCALL.to_le_bytes(),
    0xd280_0fc0u32.to_le_bytes(), // mov x0, #126
    0xd280_0ba8u32.to_le_bytes(), // mov x8, #93
    SYSCALL.to_le_bytes(),
]
.as_flattened();
/// Where a thread's control block points to its table of thread-local blocks.
pub const THREAD_LOCAL_TABLE: u64 = 0;

pub type Unwinder = framehop::aarch64::UnwinderAarch64<Vec<u8>>;
pub type UnwindCache = framehop::aarch64::CacheAarch64;

/// Whether a `SIGTRAP` with this `si_code` came from a breakpoint instruction.
pub fn is_breakpoint_trap(code: i32) -> bool {
    code == nix::libc::TRAP_BRKPT
}

/// Where `code`, which starts with an instruction, holds one that returns from a function.
pub fn return_instructions(code: &[u8]) -> impl Iterator<Item = usize> {
    code.as_chunks().0.iter().zip((0..).step_by(4)).filter_map(|(found, offset)| (*found == RETURN).then_some(offset))
}

/// Whether this instruction traps though it is not [`BREAKPOINT`]. `__builtin_trap` is a `brk` with another number.
pub fn is_other_breakpoint(bytes: [u8; 4]) -> bool {
    const NUMBER: u32 = 0xffff << 5;
    bytes != BREAKPOINT && (u32::from_le_bytes(bytes) & !NUMBER).to_le_bytes() == BREAKPOINT
}

/// Where a library's thread-local block is, given the offset that the dynamic linker has assigned to it.
pub fn static_thread_local_block(thread_pointer: u64, offset: u64) -> u64 {
    thread_pointer.wrapping_add(offset)
}

/// A thread's `pthread_t`. Here glibc's descriptor of a thread ends at the thread pointer.
pub fn pthread_id(thread_pointer: u64, descriptor_size: impl FnOnce() -> Option<u64>) -> Option<u64> {
    thread_pointer.checked_sub(descriptor_size()?)
}

/// The driver's way of calling through its own pointers has not been seen on this architecture.
pub fn pointers_called(_code: &[u8], _address: u64) -> impl Iterator<Item = u64> {
    std::iter::empty()
}
