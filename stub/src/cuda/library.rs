//! Loads the library into the program, and has the program call its hooks.

use std::collections::HashMap;
use std::mem::offset_of;

use anyhow::{Context, Result, bail, ensure};
use check_layout::question::{ASK_FUNCTION, Hook, OLD_DRIVER, START_FUNCTION, Start, TORCH_ALLOCATE, TORCH_REPORT};
use gpu_target::findings::Frame;
use nix::libc::{MFD_CLOEXEC, RTLD_NOW};
use object::{Object, ObjectSymbol, ObjectSymbolTable, RelocationTarget};
use protocol_ext::thread_id::ThreadId;

use crate::host::{Memory, RunnableThreads, Tracer, arch, libraries};
use crate::os::elf;
use crate::os::procfs::{self, Mapping, Permissions};

/// It is empty on a host where the driver cannot be hooked.
const LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/check-runtime.so"));
const FILE_NAME: &str = "warpstub";
/// `allocate` follows the two destructors in the table of virtual functions of every `c10::Allocator`.
const ALLOCATE_OFFSET: u64 = 16;

#[derive(Debug)]
pub(super) struct Library {
    /// The address of the function at which it asks its questions.
    pub ask: u64,
    /// The hooks that are not in use yet, by name.
    waiting: HashMap<String, Hook>,
}

/// Whether a native frame is one of the hooks, which are no part of the program.
pub fn is_in_own_library(frame: &Frame) -> bool {
    frame.file.as_ref().is_some_and(|file| file.starts_with(&format!("/memfd:{FILE_NAME} ")))
}

/// Calls functions in a thread that has just returned from one.
struct Caller<'a> {
    tracer: &'a mut Tracer,
    thread: ThreadId,
    /// The address of 64 bytes of its stack.
    space: u64,
}

impl Caller<'_> {
    fn call(&mut self, function: u64, arguments: &[u64]) -> Result<u64> {
        let run = RunnableThreads::only(self.tracer, self.thread.pid, |_| false);
        self.tracer.call(self.thread, function, arguments, &run, || Ok(()))
    }

    fn call_c(&mut self, name: &str, arguments: &[u64]) -> Result<u64> {
        let tid = self.thread.tid;
        let mut files = libraries::c_library(tid).into_iter().chain(libraries::mapped_files(tid, "libdl"));
        let function = files.find_map(|file| libraries::exports(tid, &file, |found| found == name).remove(name));
        self.call(function.with_context(|| format!("the program has no function {name}"))?, arguments)
    }

    fn text(&mut self, text: &str) -> Result<u64> {
        self.tracer.memory_mut(self.thread.pid)?.write(self.space, format!("{text}\0").as_bytes())?;
        Ok(self.space)
    }

    /// A file in memory needs no folder that allows programs, and is there in a container too.
    fn load(&mut self) -> Result<[u64; 2]> {
        let name = self.text(FILE_NAME)?;
        let file = self.call_c("memfd_create", &[name, MFD_CLOEXEC.into()])? as i32;
        ensure!(file >= 0, "the program cannot make a file in memory");
        std::fs::write(format!("/proc/{}/fd/{file}", self.thread.tid), LIBRARY)
            .context("the library cannot be written")?;
        // A client opens the library by this name too, so the name must not be `self`.
        let own_id = self.call_c("getpid", &[])? as i32;
        let path = self.text(&format!("/proc/{own_id}/fd/{file}"))?;
        let handle = self.call_c("dlopen", &[path, RTLD_NOW as u64])?;
        if handle == 0 {
            let reason = self.call_c("dlerror", &[])?;
            bail!("the program cannot load the library: {}", self.tracer.memory(self.thread.pid)?.read_text(reason)?);
        }
        let mut find = |name| {
            let name = self.text(name)?;
            self.call_c("dlsym", &[handle, name])
        };
        Ok([find(START_FUNCTION)?, find(ASK_FUNCTION)?])
    }
}

fn read_hooks(memory: &Memory, start: u64) -> Result<HashMap<String, Hook>> {
    let field = |base: u64, offset: usize| memory.read_u64(base + offset as u64);
    let (list, count) = (field(start, offset_of!(Start, hooks))?, field(start, offset_of!(Start, hook_count))?);
    let read = |at| {
        let (name, name_length) = (field(at, offset_of!(Hook, name))?, field(at, offset_of!(Hook, name_length))?);
        let (replacement, original) =
            (field(at, offset_of!(Hook, replacement))?, field(at, offset_of!(Hook, original))?);
        Ok((
            String::from_utf8(memory.read(name, name_length as usize)?)?,
            Hook { name, name_length, replacement, original },
        ))
    };
    (list..).step_by(size_of::<Hook>()).take(count as usize).map(read).collect()
}

/// Each of the driver's functions calls its real body through a pointer in the driver's own variables. Replacing that
/// catches every call, however the caller has found the function.
fn driver_pointers(
    memory: &Memory,
    tid: i32,
    libcuda: &Mapping,
    names: &HashMap<String, Hook>,
) -> Result<Vec<(String, u64)>> {
    const LONGEST_FUNCTION: usize = 96;
    let mappings = procfs::mappings(tid)?;
    let is_in = |address: u64, permission| {
        mappings.iter().any(|own| own.range.contains(&address) && own.permissions.contains(permission))
    };
    let pointer_of = |(name, address): (String, u64)| {
        let code = memory.read(address, LONGEST_FUNCTION)?;
        let leads_to_code =
            |&pointer: &u64| memory.read_u64(pointer).is_ok_and(|body| is_in(body, Permissions::EXECUTE));
        let pointer =
            arch::pointers_called(&code, address).filter(|&own| is_in(own, Permissions::WRITE)).find(leads_to_code);
        Ok((name.clone(), pointer.with_context(|| format!("this driver's {name} cannot be hooked"))?))
    };
    libraries::exports(tid, libcuda, |name| names.contains_key(name)).into_iter().map(pointer_of).collect()
}

fn redirect(memory: &mut Memory, hook: Hook, pointer: u64, original: u64) -> std::io::Result<()> {
    memory.write(hook.original, &original.to_ne_bytes())?;
    memory.write(pointer, &hook.replacement.to_ne_bytes())
}

/// The entry in a library's own table through which it calls a function of another.
fn import_pointer(tid: i32, library: &Mapping, name: &str) -> Option<u64> {
    elf::inspect(&procfs::path_in(tid, &library.name), |elf| {
        let symbol = elf.dynamic_symbol_table()?.symbols().find(|symbol| symbol.name() == Ok(name))?.index();
        let (offset, _) =
            elf.dynamic_relocations()?.find(|(_, own)| own.target() == RelocationTarget::Symbol(symbol))?;
        Some(elf::load_bias(elf, library.range.start)?.wrapping_add(offset))
    })
}

impl Library {
    /// `thread` must be where `cuInit` has returned to. Returns the library's `Start::output` too.
    pub fn start(tracer: &mut Tracer, thread: ThreadId, libcuda: &Mapping, start: Start) -> Result<(Self, u64)> {
        let ThreadId { pid, tid } = thread;
        ensure!(!LIBRARY.is_empty(), "they need an x86-64 host");
        let space = tracer.registers(tid)?.scratch_space();
        let mut caller = Caller { tracer, thread, space };
        let [start_function, ask] = caller.load()?;
        let choices =
            [start.skipped_launches, start.keeps_going, start.checks_bounds, start.checks_nan, start.keeps_ring];
        caller.tracer.memory_mut(pid)?.write(space, choices.map(u64::to_ne_bytes).as_flattened())?;
        match caller.call(start_function, &[space])? as u32 {
            0 => {}
            OLD_DRIVER => bail!("they need driver 550 or later"),
            _ => bail!("the program cannot make a file in memory"),
        }

        let memory = tracer.memory(pid)?;
        let output = memory.read_u64(space + offset_of!(Start, output) as u64)?;
        let mut waiting = read_hooks(memory, space)?;
        let pointers = driver_pointers(memory, tid, libcuda, &waiting)?;
        if start.keeps_ring == 0 {
            tracer.set_blocking_hook(pid, ask)?;
        }
        for (hook, pointer) in
            pointers.into_iter().filter_map(|(name, pointer)| Some((waiting.remove(&name)?, pointer)))
        {
            let original = tracer.memory(pid)?.read_u64(pointer)?;
            redirect(tracer.memory_mut(pid)?, hook, pointer, original)?;
        }
        Ok((Self { ask, waiting }, output))
    }

    /// Hooks PyTorch's allocator, if the program has loaded it since the last call.
    pub fn hook_torch(&mut self, tracer: &mut Tracer, ThreadId { pid, tid }: ThreadId) -> Result<()> {
        let library = |name| libraries::mapped_files(tid, name).into_iter().next();
        let Some(allocator) = self.waiting.contains_key(TORCH_REPORT).then(|| library("libc10_cuda.so")).flatten()
        else {
            return Ok(());
        };
        let [allocate, report] = [TORCH_ALLOCATE, TORCH_REPORT].map(|name| self.waiting.remove(name));
        let export = |library: &Mapping, name: &str| libraries::exports(tid, library, |own| own == name).remove(name);
        let memory = tracer.memory(pid)?;
        let allocating = |hook| {
            let table = memory.read_u64(memory.read_u64(export(&allocator, TORCH_ALLOCATE)?).ok()?).ok()?;
            Some((hook, table + ALLOCATE_OFFSET, memory.read_u64(table + ALLOCATE_OFFSET).ok()?))
        };
        // The entry itself may still lead to the dynamic linker, which would overwrite it.
        let reporting = |hook| {
            Some((hook, import_pointer(tid, &allocator, TORCH_REPORT)?, export(&library("libc10.so")?, TORCH_REPORT)?))
        };
        let found: Option<Vec<_>> = allocate.map(allocating).into_iter().chain(report.map(reporting)).collect();
        let found = found.context("this PyTorch's allocator cannot be hooked, so its tensors are not told apart")?;
        Ok(found
            .into_iter()
            .try_for_each(|(hook, pointer, original)| redirect(tracer.memory_mut(pid)?, hook, pointer, original))?)
    }
}
