//! A stopped thread's registers.

use std::io;

use framehop::aarch64::{PtrAuthMask, UnwindRegsAarch64};
use nix::libc;
use object::elf::{NT_ARM_SVE, NT_ARM_SYSTEM_CALL, NT_ARM_TLS, NT_PRFPREG, NT_PRSTATUS};

use super::abi::SYSCALL;
use super::processor::Processor;
use crate::host::arch::stack::Stack;
use crate::os::{procfs, ptrace};

const ARGUMENT_COUNT: usize = 8;
const SYSCALL_NUMBER: usize = 8;
const FRAME_POINTER: usize = 29;
const LINK: usize = 30;
const STACK_POINTER: usize = 31;
const PC: usize = 32;
const STATE: usize = 33;
const INSTRUCTION_SIZE: u64 = 4;
const NO_SYSCALL: i32 = -1;
/// Above these bits a return address may have a signature. A program gets higher addresses only by asking for them.
const ADDRESS_BITS: u64 = (1 << 48) - 1;

/// The general registers, in the order of `user_pt_regs`. What is seldom needed is asked of the thread when it is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct General {
    tid: i32,
    words: [u64; 34],
    /// Writing these registers takes the thread out of the system call that it is in.
    cancels_syscall: bool,
}

impl General {
    pub fn read(tid: i32) -> io::Result<Self> {
        let mut words = [[0; 8]; 34];
        // The set of a 32-bit program is shorter.
        if ptrace::read_register_set(tid, NT_PRSTATUS, words.as_flattened_mut())? != size_of_val(&words) {
            return Err(io::ErrorKind::Unsupported.into());
        }
        Processor::learn_from(tid);
        Ok(Self { tid, words: words.map(u64::from_ne_bytes), cancels_syscall: false })
    }

    pub fn write(&self, tid: i32) -> io::Result<()> {
        if self.cancels_syscall {
            ptrace::write_register_set(tid, NT_ARM_SYSTEM_CALL, &NO_SYSCALL.to_ne_bytes())?;
        }
        ptrace::write_register_set(tid, NT_PRSTATUS, self.words.map(u64::to_ne_bytes).as_flattened())
    }

    pub(super) fn get(&self, index: usize) -> u64 {
        self.words[index]
    }

    pub(super) fn set(&mut self, index: usize, value: u64) {
        self.words[index] = value;
    }

    pub fn pc(&self) -> u64 {
        self.words[PC]
    }

    pub fn set_pc(&mut self, pc: u64) {
        /// While these bits are set, the next instruction must be one that an indirect branch may reach.
        const BRANCH_TYPE: u64 = 3 << 10;
        if pc != self.pc() {
            self.words[STATE] &= !BRANCH_TYPE;
        }
        self.words[PC] = pc;
    }

    pub fn stack_pointer(&self) -> u64 {
        self.words[STACK_POINTER]
    }

    pub fn set_stack_pointer(&mut self, address: u64) {
        self.words[STACK_POINTER] = address;
    }

    pub fn frame_pointer(&self) -> u64 {
        self.words[FRAME_POINTER]
    }

    pub fn thread_pointer(&self) -> u64 {
        let mut word = [0; 8];
        ptrace::read_register_set(self.tid, NT_ARM_TLS, &mut word).map_or(0, |_| u64::from_ne_bytes(word))
    }

    /// The number of the system call that the thread is in. Outside one, and at a stop for a signal, it is all ones.
    pub fn syscall(&self) -> u64 {
        let mut number = [0; 4];
        let read = ptrace::read_register_set(self.tid, NT_ARM_SYSTEM_CALL, &mut number);
        read.map_or(NO_SYSCALL, |_| i32::from_ne_bytes(number)) as u64
    }

    /// The first argument is there only until the result takes its place.
    pub fn syscall_argument(&self, index: usize) -> u64 {
        self.words[index]
    }

    /// Makes the registers fit to be put back at another stop. A system call that has not ended is then made again.
    pub fn leave_syscall(&mut self, is_entry: bool) -> io::Result<()> {
        const RESTART_CODES: std::ops::RangeInclusive<i64> = -516..=-512;
        if is_entry || (self.syscall() != u64::MAX && RESTART_CODES.contains(&self.result())) {
            self.restart_syscall()?;
        }
        Ok(())
    }

    /// The system call that has just failed with EINTR, if it can be made again. At a stop for a signal the kernel has
    /// forgotten the call, and its first argument is out of reach: giving the number back overwrites that too.
    pub fn interrupted_syscall(&self) -> Option<i64> {
        (self.result() == -i64::from(libc::EINTR)).then(|| self.syscall() as i64).filter(|&call| call >= 0)
    }

    /// Has the interrupted system call made again.
    pub fn restart_syscall(&mut self) -> io::Result<()> {
        // The result has replaced the first argument. Only `/proc` still tells it.
        let line = procfs::read_text(format!("/proc/{}/syscall", self.tid))?;
        let first = line.split(" 0x").nth(1).and_then(|digits| u64::from_str_radix(digits, 16).ok());
        self.words[0] = first.ok_or(io::ErrorKind::InvalidData)?;
        self.words[PC] -= INSTRUCTION_SIZE;
        Ok(())
    }

    /// The system call in which the thread was asleep when it was stopped. The kernel has put it back before that.
    pub fn awaited_syscall(&self) -> Option<i64> {
        let code = ptrace::read_word(ptrace::Area::Memory, self.tid, self.pc() as usize).ok()?;
        (code as u32 == SYSCALL).then_some(self.words[SYSCALL_NUMBER] as i64)
    }

    pub fn result(&self) -> i64 {
        self.words[0] as i64
    }

    pub fn set_result(&mut self, result: i64) {
        self.words[0] = result as u64;
    }

    fn stack_slot(&self, index: usize) -> u64 {
        self.stack_pointer().wrapping_add(8 * (index - ARGUMENT_COUNT) as u64)
    }

    /// An integer argument of the function at whose first instruction the thread is.
    pub fn argument(&self, index: usize, stack: &impl Stack) -> io::Result<u64> {
        if index < ARGUMENT_COUNT { Ok(self.words[index]) } else { stack.read_word(self.stack_slot(index)) }
    }

    /// Sets the first integer arguments of the function at whose first instruction the thread is.
    pub fn set_arguments(&mut self, arguments: &[u64], stack: &mut impl Stack) -> io::Result<()> {
        for (index, &value) in arguments.iter().enumerate() {
            match index {
                0..ARGUMENT_COUNT => self.words[index] = value,
                _ => stack.write_word(self.stack_slot(index), value)?,
            }
        }
        Ok(())
    }

    /// The address of 64 bytes of stack that [`Self::prepare_call`] spares.
    pub fn scratch_space(&self) -> u64 {
        self.stack_pointer().wrapping_sub(64) & !7
    }

    /// The thread must be at a function's first instruction.
    pub fn return_address(&self, _stack: &impl Stack) -> io::Result<u64> {
        Ok(self.words[LINK])
    }

    /// Where the current function may return to, whether or not it has set up its frame yet.
    pub fn possible_return_addresses(&self, stack: &impl Stack) -> impl Iterator<Item = u64> {
        let saved = stack.read_word(self.frame_pointer().wrapping_add(8));
        [self.words[LINK]].into_iter().chain(saved).map(|address| address & ADDRESS_BITS)
    }

    pub fn for_unwinding(&self) -> UnwindRegsAarch64 {
        let mask = PtrAuthMask(ADDRESS_BITS);
        UnwindRegsAarch64::new_with_ptr_auth_mask(mask, self.words[LINK], self.stack_pointer(), self.frame_pointer())
    }

    /// The registers after a function that is at its first instruction has returned `result`.
    pub fn return_with(mut self, result: u64, stack: &impl Stack) -> io::Result<Self> {
        self.set_pc(self.return_address(stack)?);
        self.words[0] = result;
        Ok(self)
    }

    /// The registers that call `function` from here, and return to `return_address`.
    pub fn prepare_call(
        mut self,
        function: u64,
        arguments: &[u64],
        return_address: u64,
        stack: &mut impl Stack,
    ) -> io::Result<Self> {
        let on_stack = 8 * arguments.len().saturating_sub(ARGUMENT_COUNT) as u64;
        self.set_stack_pointer(self.scratch_space().wrapping_sub(on_stack) & !15);
        self.set_pc(function);
        self.set_arguments(arguments, stack)?;
        self.words[LINK] = return_address;
        self.cancels_syscall = true;
        Ok(self)
    }
}

/// The floating-point and vector registers, with the scalable ones where there are any.
#[derive(Debug, Clone)]
pub struct Extended {
    set: u32,
    values: Vec<u8>,
}

impl Extended {
    pub fn read(tid: i32) -> io::Result<Self> {
        let read = |set| {
            let mut values = vec![0; 16 * 1024];
            let size = ptrace::read_register_set(tid, set, &mut values)?;
            values.truncate(size);
            Ok(Self { set, values })
        };
        read(NT_ARM_SVE).or_else(|_: io::Error| read(NT_PRFPREG))
    }

    pub fn write(&self, tid: i32) -> io::Result<()> {
        ptrace::write_register_set(tid, self.set, &self.values)
    }
}
