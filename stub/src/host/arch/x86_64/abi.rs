//! Instructions that the stub plants or shows, and conventions of Linux on x86-64.

pub const TRIPLE: &str = "x86_64-pc-linux-gnu";
pub const BREAKPOINT: [u8; 1] = [0xcc];
/// How far past a breakpoint the PC is when it is hit.
pub const PC_PAST_BREAKPOINT: u64 = 1;
/// An instruction that does nothing.
pub const NO_OPERATION: [u8; 1] = [0x90];
/// Memory that is filled with this byte holds no instruction.
pub const INVALID_INSTRUCTION: u8 = 0x06;
/// This calls `execve` with a function's first three arguments, and exits with status 126 if that fails.
pub const EXECUTE_PROGRAM: &[u8] = b"\x6a\x3b\x58\x0f\x05\x6a\x7e\x5f\x6a\x3c\x58\x0f\x05";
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

/// Whether the two bytes before the PC are `int 3`, which programs may use in place of `int3`.
pub fn is_long_breakpoint(bytes: [u8; 2]) -> bool {
    bytes == [0xcd, 0x03]
}

/// Where a library's thread-local block is, given the offset that the dynamic linker has assigned to it.
pub fn static_thread_local_block(thread_pointer: u64, offset: u64) -> u64 {
    thread_pointer.wrapping_sub(offset)
}
