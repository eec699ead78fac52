//! The host's architecture. The rest of the stub uses only the names below, which each architecture must define.

pub mod description;
mod stack;
#[cfg(target_arch = "x86_64")]
mod x86_64;

pub use stack::Stack;
#[cfg(target_arch = "x86_64")]
pub use x86_64::{
    BREAKPOINT, DebugRegisters, DebugValues, EXECUTE_PROGRAM, Extended, FRAME_POINTER, General, INVALID_INSTRUCTION,
    NO_OPERATION, PC, PC_PAST_BREAKPOINT, RESULT_REGISTERS, STACK_POINTER, THREAD_LOCAL_TABLE, TRIPLE, UnwindCache,
    Unwinder, WATCHPOINT_COUNT, is_breakpoint_trap, is_long_breakpoint, layout, return_instructions,
    static_thread_local_block,
};
