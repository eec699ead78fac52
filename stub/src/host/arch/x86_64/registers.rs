//! A stopped thread's registers.

use std::io;

use framehop::x86_64::UnwindRegsX86_64;
use nix::libc;
use object::elf::{NT_PRFPREG, NT_PRSTATUS, NT_X86_XSTATE};

use crate::host::arch::stack::Stack;
use crate::os::ptrace;

const ARGUMENTS: [i32; 6] = [libc::RDI, libc::RSI, libc::RDX, libc::RCX, libc::R8, libc::R9];
const SYSCALL_ARGUMENTS: [i32; 6] = [libc::RDI, libc::RSI, libc::RDX, libc::R10, libc::R8, libc::R9];

/// The general registers, in the order of `user_regs_struct`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct General([u64; 27]);

impl General {
    pub fn read(tid: i32) -> io::Result<Self> {
        let mut words = [[0; 8]; 27];
        // The set of a 32-bit program is shorter.
        if ptrace::read_register_set(tid, NT_PRSTATUS, words.as_flattened_mut())? != size_of::<Self>() {
            return Err(io::ErrorKind::Unsupported.into());
        }
        Ok(Self(words.map(u64::from_ne_bytes)))
    }

    pub fn write(&self, tid: i32) -> io::Result<()> {
        ptrace::write_register_set(tid, NT_PRSTATUS, self.0.map(u64::to_ne_bytes).as_flattened())
    }

    pub(super) fn get(&self, index: i32) -> u64 {
        self.0[index as usize]
    }

    pub(super) fn set(&mut self, index: i32, value: u64) {
        self.0[index as usize] = value;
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

    pub fn set_stack_pointer(&mut self, address: u64) {
        self.set(libc::RSP, address);
    }

    pub fn frame_pointer(&self) -> u64 {
        self.get(libc::RBP)
    }

    pub fn thread_pointer(&self) -> u64 {
        self.get(libc::FS_BASE)
    }

    /// The number of the system call that the thread is in. Outside one, it is all ones.
    pub fn syscall(&self) -> u64 {
        self.get(libc::ORIG_RAX)
    }

    pub fn syscall_argument(&self, index: usize) -> u64 {
        self.get(SYSCALL_ARGUMENTS[index])
    }

    /// Makes the registers fit to be put back at another stop. A system call that is being entered is then made again.
    pub fn leave_syscall(&mut self, is_entry: bool) -> io::Result<()> {
        const INSTRUCTION_SIZE: u64 = 2;
        if is_entry {
            self.set_pc(self.pc() - INSTRUCTION_SIZE);
            self.set(libc::RAX, self.syscall());
            self.set(libc::ORIG_RAX, u64::MAX);
        }
        Ok(())
    }

    /// The system call that has just failed with EINTR.
    pub fn interrupted_syscall(&self) -> Option<i64> {
        (self.result() == -i64::from(libc::EINTR)).then(|| self.syscall() as i64)
    }

    /// Has the interrupted system call made again, unless a signal's handler runs first.
    pub fn restart_syscall(&mut self) -> io::Result<()> {
        /// The kernel's ERESTARTNOHAND.
        const RESTART_UNLESS_HANDLED: i64 = -514;
        self.set_result(RESTART_UNLESS_HANDLED);
        Ok(())
    }

    /// The system call in which the thread was asleep when it was stopped.
    pub fn awaited_syscall(&self) -> Option<i64> {
        const RESTART_CODES: std::ops::RangeInclusive<i64> = -516..=-512;
        (self.syscall() != u64::MAX && RESTART_CODES.contains(&self.result())).then(|| self.syscall() as i64)
    }

    pub fn result(&self) -> i64 {
        self.get(libc::RAX) as i64
    }

    pub fn set_result(&mut self, result: i64) {
        self.set(libc::RAX, result as u64);
    }

    /// Where an integer argument is that is not in a register. The return address lies before these.
    fn stack_slot(&self, index: usize) -> u64 {
        self.stack_pointer().wrapping_add(8 * (index - ARGUMENTS.len() + 1) as u64)
    }

    /// An integer argument of the function at whose first instruction the thread is.
    pub fn argument(&self, index: usize, stack: &impl Stack) -> io::Result<u64> {
        ARGUMENTS.get(index).map_or_else(|| stack.read_word(self.stack_slot(index)), |&register| Ok(self.get(register)))
    }

    /// Sets the first integer arguments of the function at whose first instruction the thread is.
    pub fn set_arguments(&mut self, arguments: &[u64], stack: &mut impl Stack) -> io::Result<()> {
        for (index, &value) in arguments.iter().enumerate() {
            match ARGUMENTS.get(index) {
                Some(&register) => self.set(register, value),
                None => stack.write_word(self.stack_slot(index), value)?,
            }
        }
        Ok(())
    }

    /// The address of 64 bytes of stack that [`Self::prepare_call`] spares. At a function's first instruction they
    /// are unused.
    pub fn scratch_space(&self) -> u64 {
        self.stack_pointer().wrapping_sub(64) & !7
    }

    /// The thread must be at a function's first instruction.
    pub fn return_address(&self, stack: &impl Stack) -> io::Result<u64> {
        stack.read_word(self.stack_pointer())
    }

    /// Where the current function may return to, whether or not it has set up its frame yet.
    pub fn possible_return_addresses(&self, stack: &impl Stack) -> impl Iterator<Item = u64> {
        [self.stack_pointer(), self.frame_pointer().wrapping_add(8)].into_iter().flat_map(|at| stack.read_word(at))
    }

    pub fn for_unwinding(&self) -> UnwindRegsX86_64 {
        UnwindRegsX86_64::new(self.pc(), self.stack_pointer(), self.frame_pointer())
    }

    /// The registers after a function that is at its first instruction has returned `result`.
    pub fn return_with(mut self, result: u64, stack: &impl Stack) -> io::Result<Self> {
        self.set_pc(self.return_address(stack)?);
        self.0[libc::RSP as usize] += 8;
        self.0[libc::RAX as usize] = result;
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
        const RED_ZONE: u64 = 128;
        const DIRECTION_FLAG: u64 = 1 << 10;
        let on_stack = 8 * arguments.len().saturating_sub(ARGUMENTS.len()) as u64;
        let top = (self.stack_pointer().wrapping_sub(RED_ZONE + on_stack) & !15).wrapping_sub(8);
        stack.write_word(top, return_address)?;
        self.set_pc(function);
        self.0[libc::RSP as usize] = top;
        self.set_arguments(arguments, stack)?;
        self.0[libc::EFLAGS as usize] &= !DIRECTION_FLAG;
        // Otherwise the kernel would restart an interrupted system call, two bytes before the function.
        self.0[libc::ORIG_RAX as usize] = u64::MAX;
        Ok(self)
    }
}

/// The floating-point and vector registers, as XSAVE lays them out.
#[derive(Debug, Default, Clone, PartialEq, Eq)]
pub struct Extended(Vec<u8>);

impl Extended {
    /// What is left of the layout on a processor without XSAVE.
    const LEGACY_SIZE: usize = 512;

    pub fn read(tid: i32) -> io::Result<Self> {
        let mut area = vec![0; 16 * 1024];
        let size = ptrace::read_register_set(tid, NT_X86_XSTATE, &mut area)
            .or_else(|_| ptrace::read_register_set(tid, NT_PRFPREG, &mut area))?;
        area.truncate(size);
        Ok(Self(area))
    }

    pub fn write(&self, tid: i32) -> io::Result<()> {
        ptrace::write_register_set(
            tid,
            if self.0.len() > Self::LEGACY_SIZE { NT_X86_XSTATE } else { NT_PRFPREG },
            &self.0,
        )
    }

    pub(super) fn area(&self) -> &[u8] {
        &self.0
    }

    /// Changes bytes that belong to one component of the area.
    pub(super) fn set(&mut self, component: u32, bytes: std::ops::Range<usize>, value: &[u8]) {
        let Some(target) = self.0.get_mut(bytes).filter(|target| **target != value[..target.len()]) else { return };
        target.copy_from_slice(&value[..target.len()]);
        // The kernel ignores a component unless the header says that it is in use.
        if let Some(flags) = self.0.get_mut(Self::LEGACY_SIZE + component as usize / 8) {
            *flags |= 1 << (component % 8);
        }
    }
}
