//! Everything that the stub knows of the host's architecture.

mod debug_registers;
mod layout;

use std::io;

pub use debug_registers::{DebugRegisters, DebugValues};
pub use layout::{FRAME_POINTER, PC, RESULT_REGISTERS, STACK_POINTER, layout};
use nix::libc;
use object::elf::{NT_PRFPREG, NT_PRSTATUS, NT_X86_XSTATE};

use super::{Memory, sys};

pub const TRIPLE: &str = "x86_64-pc-linux-gnu";
pub const BREAKPOINT: u8 = 0xcc;
/// How far past a breakpoint the PC is when it is hit.
pub const BREAKPOINT_SIZE: u64 = 1;
/// A one-byte instruction that does nothing.
pub const NO_OPERATION: u8 = 0x90;
/// A byte that starts no instruction.
pub const INVALID_INSTRUCTION: u8 = 0x06;
pub const WATCHPOINT_COUNT: usize = 4;
/// Where a thread's control block points to its table of thread-local blocks.
pub const THREAD_LOCAL_TABLE: u64 = 8;

/// `int 3`, which programs may use in place of `int3`.
pub fn is_long_breakpoint(bytes: [u8; 2]) -> bool {
    bytes == [0xcd, 0x03]
}

pub fn static_thread_local_block(thread_pointer: u64, offset: u64) -> u64 {
    thread_pointer.wrapping_sub(offset)
}

/// The general registers, in the order of `user_regs_struct`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct General([u64; 27]);

impl General {
    pub(super) fn read(tid: i32) -> io::Result<Self> {
        let mut words = [[0; 8]; 27];
        // The set of a 32-bit program is shorter.
        if sys::read_register_set(tid, NT_PRSTATUS, words.as_flattened_mut())? != size_of::<Self>() {
            return Err(io::ErrorKind::Unsupported.into());
        }
        Ok(Self(words.map(u64::from_ne_bytes)))
    }

    pub(super) fn write(&self, tid: i32) -> io::Result<()> {
        sys::write_register_set(tid, NT_PRSTATUS, self.0.map(u64::to_ne_bytes).as_flattened())
    }

    fn get(&self, index: i32) -> u64 {
        self.0[index as usize]
    }

    pub fn pc(&self) -> u64 {
        self.get(libc::RIP)
    }

    pub fn set_pc(&mut self, pc: u64) {
        self.0[libc::RIP as usize] = pc;
    }

    pub fn stack_pointer(&self) -> u64 {
        self.get(libc::RSP)
    }

    pub fn frame_pointer(&self) -> u64 {
        self.get(libc::RBP)
    }

    /// With glibc this is also the `pthread_t`.
    pub fn thread_pointer(&self) -> u64 {
        self.get(libc::FS_BASE)
    }

    /// The number of the system call that the thread is in; all ones outside one.
    pub fn syscall(&self) -> u64 {
        self.get(libc::ORIG_RAX)
    }

    /// Whether the thread was asleep in a system call when it was stopped.
    pub fn is_waiting(&self) -> bool {
        const RESTART_CODES: std::ops::RangeInclusive<i64> = -516..=-512;
        self.syscall() != u64::MAX && RESTART_CODES.contains(&self.result())
    }

    pub(super) fn result(&self) -> i64 {
        self.get(libc::RAX) as i64
    }

    /// At a function's first instruction, as are the next two.
    pub fn first_argument(&self) -> u64 {
        self.get(libc::RDI)
    }

    pub fn return_address(&self, memory: &Memory) -> io::Result<u64> {
        memory.read_u64(self.stack_pointer())
    }

    /// The registers after the function has returned `result`.
    pub fn return_with(mut self, result: u64, memory: &Memory) -> io::Result<Self> {
        self.set_pc(self.return_address(memory)?);
        self.0[libc::RSP as usize] += 8;
        self.0[libc::RAX as usize] = result;
        Ok(self)
    }

    /// The registers that call `function` from here, and return to `landing`.
    pub(super) fn prepare_call(mut self, function: u64, landing: u64, memory: &mut Memory) -> io::Result<Self> {
        const RED_ZONE: u64 = 128;
        const DIRECTION_FLAG: u64 = 1 << 10;
        let top = (self.stack_pointer().wrapping_sub(RED_ZONE) & !15).wrapping_sub(8);
        memory.write(top, &landing.to_ne_bytes())?;
        self.set_pc(function);
        self.0[libc::RSP as usize] = top;
        self.0[libc::EFLAGS as usize] &= !DIRECTION_FLAG;
        // Otherwise the kernel would restart an interrupted system call, two bytes before the function.
        self.0[libc::ORIG_RAX as usize] = u64::MAX;
        Ok(self)
    }
}

/// The floating-point and vector registers, as XSAVE lays them out.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Extended(Vec<u8>);

impl Extended {
    /// What is left of the layout on a processor without XSAVE.
    const LEGACY_SIZE: usize = 512;

    pub(super) fn read(tid: i32) -> io::Result<Self> {
        let mut area = vec![0; 16 * 1024];
        let size = sys::read_register_set(tid, NT_X86_XSTATE, &mut area)
            .or_else(|_| sys::read_register_set(tid, NT_PRFPREG, &mut area))?;
        area.truncate(size);
        Ok(Self(area))
    }

    pub(super) fn write(&self, tid: i32) -> io::Result<()> {
        sys::write_register_set(tid, if self.0.len() > Self::LEGACY_SIZE { NT_X86_XSTATE } else { NT_PRFPREG }, &self.0)
    }
}
