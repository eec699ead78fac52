//! The `qXfer` objects.

use std::fmt::Write;

use anyhow::{Context, Result};
use nix::libc::{AT_BASE, AT_ENTRY, AT_NULL, AT_SYSINFO_EHDR};
use protocol_ext::reply::{object_part, xml_text};
use protocol_ext::thread_id::Threads;

use super::files::{DUMP_PROGRAM, vdso_library};
use super::{Reply, Session, text, unsupported};
use crate::gpu::{GpuSide, jit};
use crate::host::{self, arch, libraries, osdata, procfs};

impl Session<'_> {
    pub(super) fn read_object(&mut self, object: &str, annex: &str, offset: usize, length: usize) -> Result<Reply> {
        // All the parts of one read come from the same moment.
        let key = format!("{object}:{annex}");
        if offset == 0 || self.object.0 != key {
            let Some(contents) = self.make_object(object, annex)? else { return unsupported() };
            self.object = (key, contents);
        }
        text(object_part(&self.object.1, offset, length))
    }

    fn make_object(&mut self, object: &str, annex: &str) -> Result<Option<Vec<u8>>> {
        Ok(Some(match (object, annex) {
            // Until there is a process, the user may choose any architecture.
            ("features", _) if self.debugger.pids().is_empty() => anyhow::bail!("no program is being debugged"),
            ("features", "target.xml") => {
                self.dialect.has_read_description = self.dialect.parses_xml;
                arch::layout().describe(&self.gpu_registers.describe(self.dialect.lldb)).into()
            }
            ("features", _) => anyhow::bail!("there is no such description"),
            ("threads", _) => self.threads_document().into(),
            ("cuda", _) => self.table_object(annex)?,
            ("auxv", _) => self.auxiliary_vector()?,
            ("libraries-svr4", _) => self.library_list()?.into(),
            ("exec-file", _) if self.debugger.is_dump() => DUMP_PROGRAM.into(),
            ("exec-file", _) => {
                let pid = if annex.is_empty() { self.pid()? } else { i32::from_str_radix(annex, 16)? };
                procfs::executable(self.debugger.tracer.live_tid(pid))?.into_os_string().into_encoded_bytes()
            }
            ("siginfo", _) => host::read_signal_info(self.find_thread(Threads::default())?.tid)?.into(),
            ("osdata", _) => osdata::table(annex).unwrap_or_default().into(),
            _ => return Ok(None),
        }))
    }

    pub(super) fn write_object(&mut self, object: &str, offset: usize, data: &[u8]) -> Result<Reply> {
        if object != "siginfo" {
            return unsupported();
        }
        let tid = self.find_thread(Threads::default())?.tid;
        let mut info = host::read_signal_info(tid)?;
        info.get_mut(offset..)
            .and_then(|rest| rest.get_mut(..data.len()))
            .context("that is past the end")?
            .copy_from_slice(data);
        host::write_signal_info(tid, info)?;
        text(format!("{:x}", data.len()))
    }

    fn auxiliary_vector(&mut self) -> Result<Vec<u8>> {
        let pid = self.pid()?;
        // Told of no dynamic linker, gdb would load the program's at the warp's PC.
        // lldb looks for a vDSO only once it has placed a program by its entry point.
        let of_dump = vec![(if self.dialect.lldb { AT_ENTRY } else { AT_BASE }, 1 << 44), (AT_NULL, 0)];
        let mut entries = if self.debugger.is_dump() {
            of_dump
        } else {
            procfs::auxiliary_vector(self.debugger.tracer.live_tid(pid))?
        };
        if let Some(vdso) = self.debugger.sides.get(&pid).and_then(GpuSide::vdso_in_place) {
            entries.retain(|entry| entry.0 != AT_SYSINFO_EHDR);
            entries.insert(0, (AT_SYSINFO_EHDR, vdso.range().start));
        }
        Ok(entries.into_iter().flat_map(|(key, value)| [key, value]).flat_map(u64::to_ne_bytes).collect())
    }

    fn library_list(&mut self) -> Result<String> {
        let (pid, tracer) = (self.pid()?, &mut self.debugger.tracer);
        let tid = tracer.live_tid(pid);
        let mut found = match tracer.process(pid) {
            Ok(process) => libraries::list(tid, &process.memory).context("the program has no list of libraries")?,
            Err(_) => Vec::new(),
        };
        let main = found.first().map(|program| format!(" main-lm=\"{:#x}\"", program.link_map)).unwrap_or_default();
        // The client recognises the vDSO's entry by its address, and has been given another.
        let side = self.debugger.sides.get(&pid);
        let hides_vdso = side.and_then(GpuSide::vdso_in_place).is_some();
        found.retain(|library| !(library.name.is_empty() || (hides_vdso && library.name.starts_with("linux-vdso.so"))));
        if let Some(namespace) =
            found.first().map(|first| first.namespace).filter(|_| side.is_some_and(|side| side.vdso_is_library))
        {
            // With this prefix gdb fetches the file from the stub, whatever its sysroot.
            let name = format!("target:{}", vdso_library(pid));
            found.push(libraries::Library { name, link_map: jit::VDSO, bias: 0, dynamic_section: 0, namespace });
        }
        let fetching_gdb = self.connection.local_gdb.filter(|_| self.files.has_served_library);
        let mut xml = format!("<library-list-svr4 version=\"1.0\"{main}>");
        for libraries::Library { name, link_map, bias, dynamic_section, namespace } in found {
            let name = xml_text(self.library_names.name_for(name, tid, fetching_gdb));
            write!(
                xml,
                "<library name=\"{name}\" lm=\"{link_map:#x}\" l_addr=\"{bias:#x}\" l_ld=\"{dynamic_section:#x}\" lmid=\"{namespace:#x}\"/>"
            )?;
        }
        Ok(xml + "</library-list-svr4>")
    }
}
