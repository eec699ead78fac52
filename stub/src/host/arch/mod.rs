//! The host's architecture. The rest of the stub uses only the names below, which each architecture must define.

#[cfg(target_arch = "aarch64")]
mod aarch64;
mod debug_registers;
pub mod description;
mod slot;
mod stack;
#[cfg(target_arch = "x86_64")]
mod x86_64;

#[cfg(target_arch = "aarch64")]
use aarch64 as native;
pub use debug_registers::{DebugRegisters, DebugValues};
pub use native::abi::{
    BREAKPOINT, EPOLL_WAITS, EXECUTE_PROGRAM, GDB_ANNOUNCES_XML, GDB_NEEDS_CODE_BYTES, INVALID_INSTRUCTION,
    MACHINE_DETAILS, NO_OPERATION, PC_PAST_BREAKPOINT, PC_PAST_OTHER_BREAKPOINT, SYSCALL_STEP_CODE, THREAD_LOCAL_TABLE,
    TRIPLE, UnwindCache, Unwinder, is_breakpoint_trap, is_other_breakpoint, pointers_called, pthread_id,
    return_instructions, static_thread_local_block,
};
pub use native::debug_hardware::{PASSES_HARDWARE_BREAKPOINTS, WATCHPOINT_COUNT};
pub use native::layout::{FRAME_POINTER, Layout, PC, RESULT_REGISTERS, STACK_POINTER, layout, layout_for_gdb};
pub use native::registers::{Extended, General};
pub use stack::Stack;
#[cfg(target_arch = "x86_64")]
use x86_64 as native;

/// As much code as a breakpoint replaces.
pub type Instruction = [u8; BREAKPOINT.len()];
