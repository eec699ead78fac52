//! Everything that the stub knows of x86-64.

mod abi;
mod debug_registers;
mod layout;
mod registers;

pub use abi::{
    BREAKPOINT, EXECUTE_PROGRAM, INVALID_INSTRUCTION, NO_OPERATION, PC_PAST_BREAKPOINT, THREAD_LOCAL_TABLE, TRIPLE,
    UnwindCache, Unwinder, is_breakpoint_trap, is_long_breakpoint, return_instructions, static_thread_local_block,
};
pub use debug_registers::{DebugRegisters, DebugValues, WATCHPOINT_COUNT};
pub use layout::{FRAME_POINTER, PC, RESULT_REGISTERS, STACK_POINTER, layout};
pub use registers::{Extended, General};
