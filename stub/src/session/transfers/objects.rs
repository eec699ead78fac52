//! The `qXfer` objects that describe processes.

use anyhow::{Context, Result};
use nix::libc::{AT_BASE, AT_ENTRY, AT_NULL, AT_SYSINFO_EHDR};
use protocol_ext::thread_id::ThreadId;
use serde::Serialize;

use super::files::{DUMP_PROGRAM, vdso_library};
use super::library_filter::LibraryFilter;
pub use super::osdata::table as os_table;
use crate::cuda::publisher::addresses::VDSO;
use crate::host::libraries::{self, Library, PthreadIds};
use crate::os::{procfs, ptrace};
use crate::session::profile::Quirks;
use crate::session::threads;
use crate::target::Debugger;
use crate::xml;

pub fn executable(debugger: &Debugger, pid: i32) -> Result<Vec<u8>> {
    if debugger.target().is_file() {
        return Ok(DUMP_PROGRAM.into());
    }
    Ok(procfs::executable(debugger.tracer().live_tid(pid))?.into_os_string().into_encoded_bytes())
}

pub fn write_signal_info(thread: ThreadId, offset: usize, data: &[u8]) -> Result<()> {
    let mut info = ptrace::read_signal_info(thread.tid)?;
    let part = info.get_mut(offset..).and_then(|rest| rest.get_mut(..data.len()));
    part.context("that is past the end")?.copy_from_slice(data);
    Ok(ptrace::write_signal_info(thread.tid, info)?)
}

pub fn auxiliary_vector(debugger: &Debugger, pid: i32, quirks: Quirks) -> Result<Vec<u8>> {
    /// A dump has nothing at this address.
    const UNUSED_ADDRESS: u64 = 1 << 44;
    let mut entries = if debugger.target().is_file() {
        // Told of no dynamic linker, gdb would load the program's at the warp's PC.
        vec![(if quirks.needs_entry_point { AT_ENTRY } else { AT_BASE }, UNUSED_ADDRESS), (AT_NULL, 0)]
    } else {
        procfs::auxiliary_vector(debugger.tracer().live_tid(pid))?
    };
    if let Some(vdso) = debugger.cuda(pid).and_then(|cuda| cuda.publisher().vdso_in_place()) {
        entries.retain(|entry| entry.0 != AT_SYSINFO_EHDR);
        entries.insert(0, (AT_SYSINFO_EHDR, vdso.range().start));
    }
    Ok(entries.into_iter().flat_map(|(key, value)| [key, value]).flat_map(u64::to_ne_bytes).collect())
}

#[derive(Serialize)]
#[serde(rename = "library-list-svr4")]
struct LibraryList {
    #[serde(rename = "@version")]
    version: &'static str,
    #[serde(rename = "@main-lm", skip_serializing_if = "Option::is_none")]
    program_link_map: Option<String>,
    library: Vec<LibraryEntry>,
}

#[derive(Serialize)]
struct LibraryEntry {
    #[serde(rename = "@name")]
    name: String,
    #[serde(rename = "@lm")]
    link_map: String,
    #[serde(rename = "@l_addr")]
    bias: String,
    #[serde(rename = "@l_ld")]
    dynamic_section: String,
    #[serde(rename = "@lmid")]
    namespace: String,
}

/// `name_for` gives the name by which the client is to know the library at a path.
pub(super) fn library_list(
    debugger: &Debugger,
    pid: i32,
    filter: &mut LibraryFilter,
    mut name_for: impl FnMut(String) -> String,
) -> Result<String> {
    let (tracer, address) = (debugger.tracer(), |address: u64| format!("{address:#x}"));
    let mut found = match tracer.memory(pid) {
        Ok(memory) => libraries::list(tracer.live_tid(pid), memory).context("the program has no list of libraries")?,
        // A dump or a recording has no host process.
        Err(_) => Vec::new(),
    };
    let program_link_map = found.first().map(|program| address(program.link_map));
    // The client recognises the vDSO's entry by its address, and has been given another.
    let publisher = debugger.cuda(pid).map(|cuda| cuda.publisher());
    let hides_vdso = publisher.is_some_and(|publisher| publisher.vdso_in_place().is_some());
    found.retain(|library| !(library.name.is_empty() || (hides_vdso && library.name.starts_with("linux-vdso.so"))));
    let namespace = found.first().map(|first| first.namespace);
    let mut found = filter.apply(pid, tracer.live_tid(pid), found);
    if let Some(namespace) = namespace.filter(|_| publisher.is_some_and(|publisher| publisher.offers_vdso_as_library()))
    {
        // With this prefix gdb fetches the file from the stub, whatever its sysroot.
        let name = format!("target:{}", vdso_library(pid));
        found.push(Library { name, link_map: VDSO, bias: 0, dynamic_section: 0, namespace });
    }
    let entries = found.into_iter().map(|library| LibraryEntry {
        name: xml::writable(&name_for(library.name)),
        link_map: address(library.link_map),
        bias: address(library.bias),
        dynamic_section: address(library.dynamic_section),
        namespace: address(library.namespace),
    });
    xml::document(&LibraryList { version: "1.0", program_link_map, library: entries.collect() })
}

#[derive(Serialize)]
#[serde(rename = "threads")]
struct ThreadList {
    thread: Vec<ThreadEntry>,
}

#[derive(Serialize)]
struct ThreadEntry {
    #[serde(rename = "@id")]
    id: String,
    #[serde(rename = "@name", skip_serializing_if = "Option::is_none")]
    name: Option<String>,
    #[serde(rename = "@core", skip_serializing_if = "Option::is_none")]
    core: Option<i32>,
    #[serde(rename = "@handle", skip_serializing_if = "Option::is_none")]
    handle: Option<String>,
    #[serde(rename = "$text")]
    detail: String,
}

pub fn thread_list(debugger: &mut Debugger, listed: Vec<ThreadId>, is_multiprocess: bool) -> Result<String> {
    let mut pthread_ids = PthreadIds::default();
    let entry = |thread: ThreadId| {
        let stat = procfs::stat(thread.tid);
        let (registers, memory) = (debugger.tracer_mut().registers(thread.tid), debugger.tracer().memory(thread.pid));
        let handle = registers.ok().and_then(|registers| pthread_ids.of(thread, &registers, memory.ok()?));
        let core = stat.as_ref().and_then(|stat| stat.processor);
        ThreadEntry {
            id: thread.encode(is_multiprocess),
            name: stat
                .map(|stat| stat.comm)
                .or_else(|| threads::name(debugger, thread))
                .map(|name| xml::writable(&name)),
            core,
            handle: handle.map(|handle| const_hex::encode(handle.to_ne_bytes())),
            detail: threads::detail(debugger, thread).unwrap_or_default(),
        }
    };
    xml::document(&ThreadList { thread: listed.into_iter().map(entry).collect() })
}
