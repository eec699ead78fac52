//! One call of the program's that loads a module, stopped at the function's first instruction.

use anyhow::{Context, Result, ensure};
use bytes::BufMut;
use cuda_code::container::{MAX_SIZE, Wrapper};
use protocol_ext::thread_id::ThreadId;

use super::functions::{Functions, Loader};
use super::replacement::Packing;
use crate::host::{Memory, Tracer, arch};

/// No call has more options than the driver has kinds of option.
const MOST_OPTIONS: usize = 64;
/// With this option the driver keeps using the program's copy of the code, and the stub's copy would have to stay.
const BINARY_IS_PRESERVED: u32 = 1;
/// A buffer starts with the runtime's wrapper, the keys of the options and their values. The code follows these.
const KEYS: u64 = 64;
const VALUES: u64 = KEYS + 4 * MOST_OPTIONS as u64;
pub(super) const CODE: u64 = 4096;

#[derive(Debug)]
pub(super) struct LoadCall {
    thread: ThreadId,
    loader: Loader,
    registers: arch::General,
    arguments: Vec<u64>,
    return_address: u64,
    /// The compiler overwrites some of the values of its options, so they are put back before each use.
    jit_values: Vec<u8>,
}

impl LoadCall {
    pub fn read(tracer: &mut Tracer, thread: ThreadId, loader: Loader) -> Result<Self> {
        let (registers, memory) = (tracer.registers(thread.tid)?, tracer.memory(thread.pid)?);
        let arguments =
            (0..loader.argument_count).map(|index| registers.argument(index, memory)).collect::<Result<_, _>>()?;
        let return_address = registers.return_address(memory)?;
        let mut call = Self { thread, loader, registers, arguments, return_address, jit_values: Vec::new() };
        if let [count @ (1..), _, values] = call.jit_options() {
            ensure!(count <= MOST_OPTIONS as u64, "it has too many options");
            call.jit_values = memory.read(values, 8 * count as usize)?;
        }
        Ok(call)
    }

    pub fn thread(&self) -> ThreadId {
        self.thread
    }

    pub fn entry(&self) -> u64 {
        self.registers.pc()
    }

    pub fn return_address(&self) -> u64 {
        self.return_address
    }

    /// Whether the thread is still at the start of the call. A client can move it while it waits there.
    pub fn is_about_to_start(&self, tracer: &mut Tracer) -> bool {
        let place = |registers: arch::General| (registers.pc(), registers.stack_pointer());
        tracer.registers(self.thread.tid).is_ok_and(|now| place(now) == place(self.registers))
    }

    /// The code's address, or that of its file's name.
    pub fn subject(&self) -> u64 {
        self.arguments[1]
    }

    /// The contents of the file that the call names, with a zero after them. A call that names no file gives `None`.
    pub fn read_file(&self, memory: &Memory) -> Result<Option<Vec<u8>>> {
        if self.loader.twin_for_memory.is_none() {
            return Ok(None);
        }
        let name = memory.read(self.subject(), nix::libc::PATH_MAX as usize)?;
        let name = std::ffi::CStr::from_bytes_until_nul(&name).context("its file's name has no end")?;
        let path = crate::os::procfs::resolve_in(self.thread.tid, name);
        let metadata = path.metadata().context("its file cannot be read")?;
        // Reading a pipe would take its contents from the driver.
        ensure!(metadata.is_file() && metadata.len() <= MAX_SIZE, "it is not in a plain file of ordinary size");
        let mut contents = std::fs::read(path).context("its file cannot be read")?;
        contents.push(0);
        Ok(Some(contents))
    }

    fn options(&self, indices: Option<[usize; 3]>) -> [u64; 3] {
        let [count, keys, values] = indices.map_or([0; 3], |indices| indices.map(|index| self.arguments[index]));
        // The count has 32 bits, and the rest of its register may hold anything.
        [u64::from(count as u32), keys, values]
    }

    /// The count of the compiler's options, and the addresses of their keys and their values.
    pub fn jit_options(&self) -> [u64; 3] {
        self.options(self.loader.jit_options)
    }

    /// Some bytes of the thread's stack that stay as they are between the stub's calls.
    pub fn scratch_space(&self) -> u64 {
        self.registers.scratch_space()
    }

    /// Has the thread call another function first. That returns to the loader's first instruction, and so to its hook.
    pub fn call_first(&self, tracer: &mut Tracer, function: u64, arguments: &[u64]) -> Result<()> {
        let calling =
            self.registers.prepare_call(function, arguments, self.entry(), tracer.memory_mut(self.thread.pid)?)?;
        Ok(tracer.set_registers(self.thread.tid, &calling)?)
    }

    /// Puts the thread back at the start of the call that the program made.
    pub fn restore(&self, tracer: &mut Tracer) -> Result<()> {
        self.start(tracer, self.entry(), &self.arguments)
    }

    fn start(&self, tracer: &mut Tracer, function: u64, arguments: &[u64]) -> Result<()> {
        let (mut registers, memory) = (self.registers, tracer.memory_mut(self.thread.pid)?);
        if !self.jit_values.is_empty() {
            memory.write(self.jit_options()[2], &self.jit_values)?;
        }
        registers.set_pc(function);
        registers.set_arguments(arguments, memory)?;
        Ok(tracer.set_registers(self.thread.tid, &registers)?)
    }

    /// Makes the call load the code at [`CODE`] in a buffer.
    pub fn redirect(&self, tracer: &mut Tracer, functions: &Functions, buffer: u64, packing: &Packing) -> Result<()> {
        let (mut arguments, memory) = (self.arguments.clone(), tracer.memory_mut(self.thread.pid)?);
        arguments[1] = buffer + CODE;
        if let Packing::Wrapper(_) = packing {
            memory.write(buffer, &Wrapper::pointing_to(buffer + CODE))?;
            arguments[1] = buffer;
        }
        if let (Some(indices), [count @ (1..), keys, values]) =
            (self.loader.library_options, self.options(self.loader.library_options))
        {
            ensure!(count <= MOST_OPTIONS as u64, "it has too many options");
            let (mut kept_keys, mut kept_values) = (Vec::new(), Vec::new());
            for index in 0..count {
                let key = memory.read_u32(keys.wrapping_add(4 * index))?;
                if key != BINARY_IS_PRESERVED {
                    kept_keys.put_u32_ne(key);
                    kept_values.put_u64_ne(memory.read_u64(values.wrapping_add(8 * index))?);
                }
            }
            memory.write(buffer + KEYS, &kept_keys)?;
            memory.write(buffer + VALUES, &kept_values)?;
            for (index, value) in indices.into_iter().zip([kept_keys.len() as u64 / 4, buffer + KEYS, buffer + VALUES])
            {
                arguments[index] = value;
            }
        }
        let function = self.loader.twin_for_memory.map_or(Ok(self.entry()), |twin| functions.address(twin))?;
        self.start(tracer, function, &arguments)
    }
}
