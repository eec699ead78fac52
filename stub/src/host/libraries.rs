//! The dynamic linker's list of libraries, their symbols, and their thread-local storage.

use std::collections::HashMap;
use std::io;

use nix::libc::{AT_PHDR, AT_PHNUM, PATH_MAX};
use object::elf::{DT_DEBUG, PT_DYNAMIC, PT_PHDR};
use object::{Object, ObjectSymbol};
use protocol_ext::thread_id::ThreadId;

use super::{Memory, arch};
use crate::os::elf::{inspect, load_bias};
use crate::os::procfs::{self, Mapping};

/// A damaged list may be circular.
const MAX_LIBRARIES: usize = 65536;

/// The addresses of those of `names` that the file at `mapping` defines.
pub fn symbols<const COUNT: usize>(pid: i32, mapping: &Mapping, names: [&str; COUNT]) -> [Option<u64>; COUNT] {
    let found = inspect(&procfs::path_in(pid, &mapping.name), |elf| {
        let bias = load_bias(elf, mapping.range.start)?;
        Some(names.map(|name| {
            let mut all = elf.dynamic_symbols().chain(elf.symbols());
            all.find(|symbol| !symbol.is_undefined() && symbol.name() == Ok(name))
                .map(|symbol| bias.wrapping_add(symbol.address()))
        }))
    });
    found.unwrap_or([None; COUNT])
}

/// The addresses of the dynamic symbols that the file at `mapping` defines, and that `is_wanted`.
pub fn exports(pid: i32, mapping: &Mapping, is_wanted: impl Fn(&str) -> bool) -> HashMap<String, u64> {
    let found = inspect(&procfs::path_in(pid, &mapping.name), |elf| {
        let bias = load_bias(elf, mapping.range.start)?;
        let defined = elf.dynamic_symbols().filter(|symbol| !symbol.is_undefined());
        let named = defined.filter_map(|symbol| Some((symbol.name().ok().filter(|name| is_wanted(name))?, symbol)));
        Some(named.map(|(name, symbol)| (name.into(), bias.wrapping_add(symbol.address()))).collect())
    });
    found.unwrap_or_default()
}

/// The first mapping of each file whose name starts with `prefix`.
pub fn mapped_files(pid: i32, prefix: &str) -> Vec<Mapping> {
    let is_wanted = |mapping: &Mapping| {
        mapping.offset == 0 && mapping.name.rsplit('/').next().is_some_and(|name| name.starts_with(prefix))
    };
    procfs::mappings(pid).unwrap_or_default().into_iter().filter(is_wanted).collect()
}

pub fn c_library(pid: i32) -> Option<Mapping> {
    ["libc.so", "libc-"].into_iter().flat_map(|prefix| mapped_files(pid, prefix)).next()
}

#[derive(Debug)]
pub struct Library {
    /// The program itself has an empty name.
    pub name: String,
    pub link_map: u64,
    pub bias: u64,
    pub dynamic_section: u64,
    /// The `r_debug` of its linker namespace.
    pub namespace: u64,
}

/// The address of the first `r_debug`. It is 0 until the dynamic linker has started, and a static program has none.
fn first_namespace(pid: i32, memory: &Memory) -> Option<u64> {
    const PROGRAM_HEADER_SIZE: u64 = 56;
    let (table, count) = (procfs::auxiliary_value(pid, AT_PHDR)?, procfs::auxiliary_value(pid, AT_PHNUM)?);
    let address_of = |kind| {
        let header = (0..count)
            .map(|index| table + index * PROGRAM_HEADER_SIZE)
            .find(|&header| memory.read_u32(header).ok() == Some(kind))?;
        memory.read_u64(header + 16).ok()
    };
    let dynamic = address_of(PT_DYNAMIC)?.wrapping_add(table.wrapping_sub(address_of(PT_PHDR)?));
    let mut entries =
        (dynamic..).step_by(16).map_while(|entry| Some((memory.read_u64(entry).ok().filter(|&tag| tag != 0)?, entry)));
    memory.read_u64(entries.find(|&(tag, _)| tag == u64::from(DT_DEBUG))?.1 + 8).ok()
}

/// The loaded libraries, or `None` if the process keeps no list of them.
pub fn list(pid: i32, memory: &Memory) -> Option<Vec<Library>> {
    let pointer = |base: u64, offset| memory.read_u64(base.wrapping_add(offset)).ok().filter(|&pointer| pointer != 0);
    // From version 2 on, each `r_debug` points to the next namespace's.
    let next_namespace = |&namespace: &u64| {
        pointer(namespace, 40).filter(|_| memory.read_u32(namespace).is_ok_and(|version| version >= 2))
    };
    let namespaces =
        std::iter::successors(Some(first_namespace(pid, memory)?).filter(|&first| first != 0), next_namespace);
    let libraries = namespaces.take(MAX_LIBRARIES).flat_map(|namespace| {
        // An entry that does not point back to the one before it is not to be trusted.
        let next = move |&entry: &u64| pointer(entry, 24).filter(|&next| pointer(next, 32) == Some(entry));
        std::iter::successors(pointer(namespace, 8), next).map(move |link_map| {
            let name =
                pointer(link_map, 8).and_then(|name| memory.read(name, PATH_MAX as usize).ok()).unwrap_or_default();
            let name = String::from_utf8_lossy(name.split(|&byte| byte == 0).next().unwrap_or_default()).into_owned();
            let (bias, dynamic_section) = (pointer(link_map, 0).unwrap_or(0), pointer(link_map, 16).unwrap_or(0));
            Library { name, link_map, bias, dynamic_section, namespace }
        })
    });
    Some(libraries.take(MAX_LIBRARIES).collect())
}

/// The addresses of the symbols by which glibc describes its private structures.
fn descriptions_for_debuggers<const COUNT: usize>(pid: i32, names: [&str; COUNT]) -> [Option<u64>; COUNT] {
    let files = ["libc.so", "libpthread"].into_iter().flat_map(|prefix| mapped_files(pid, prefix));
    files.map(|file| symbols(pid, &file, names)).find(|found| found[0].is_some()).unwrap_or([None; COUNT])
}

/// Finds the `pthread_t` of threads, and reads each process's C library for that at most once.
#[derive(Debug, Default)]
pub struct PthreadIds {
    descriptor_sizes: HashMap<i32, Option<u64>>,
}

impl PthreadIds {
    pub fn of(&mut self, thread: ThreadId, registers: &arch::General, memory: &Memory) -> Option<u64> {
        let read_size = || {
            let [size] = descriptions_for_debuggers(thread.tid, ["_thread_db_sizeof_pthread"]);
            memory.read_u32(size?).ok().map(u64::from)
        };
        let pointer = Some(registers.thread_pointer()).filter(|&pointer| pointer != 0)?;
        arch::pthread_id(pointer, || *self.descriptor_sizes.entry(thread.pid).or_insert_with(read_size))
    }
}

/// The start of a library's thread-local block in the thread with this thread pointer. A static program has no link map.
pub fn thread_local_block(pid: i32, memory: &Memory, thread_pointer: u64, link_map: u64) -> io::Result<u64> {
    let unallocated = || io::Error::other("the thread has no storage for that library yet");
    let mut module = 1;
    if link_map != 0 {
        // Each of these is a size, a count and an offset.
        let names = ["_thread_db_link_map_l_tls_modid", "_thread_db_link_map_l_tls_offset"];
        let [Some(module_field), Some(offset_field)] = descriptions_for_debuggers(pid, names) else {
            return Err(io::Error::other("the C library does not describe its thread-local storage"));
        };
        let field = |description: u64| memory.read_u64(link_map.wrapping_add(memory.read_u32(description + 8)?.into()));
        if let offset @ 1.. = field(offset_field)? as i64 {
            return Ok(arch::static_thread_local_block(thread_pointer, offset as u64));
        }
        module = field(module_field)?;
    }
    // The thread's table has entries of 16 bytes, and keeps its length in the one before the first.
    let table = memory.read_u64(thread_pointer.wrapping_add(arch::THREAD_LOCAL_TABLE))?;
    if module == 0 || module > memory.read_u64(table.wrapping_sub(16))? {
        return Err(unallocated());
    }
    Some(memory.read_u64(table.wrapping_add(module.wrapping_mul(16)))?)
        .filter(|block| ![0, u64::MAX].contains(block))
        .ok_or_else(unallocated)
}
