//! The questions that only lldb asks.

use std::ops::Range;

use anyhow::Result;

use super::{Reply, Session, text};
use crate::gpu::jit;
use crate::host::{arch, procfs};

fn machine() -> String {
    format!("triple:{};ostype:linux;endian:little;ptrsize:8;", const_hex::encode(arch::TRIPLE))
}

impl Session<'_> {
    pub(super) fn host_info(&self) -> Result<Reply> {
        text(machine() + "watchpoint_exceptions_received:after;")
    }

    pub(super) fn process_info(&self) -> Result<Reply> {
        text(format!("pid:{:x};{}", self.pid()?, machine()))
    }

    pub(super) fn memory_region(&mut self, address: u64) -> Result<Reply> {
        let pid = self.pid()?;
        let mappings =
            if self.debugger.is_dump() { Vec::new() } else { procfs::mappings(self.debugger.tracer.live_tid(pid))? };
        let mut regions: Vec<_> = mappings
            .into_iter()
            .map(|found| (found.range, found.permissions.replace(['-', 'p', 's'], ""), found.name))
            .collect();
        if let Some(vdso) = self.debugger.sides.get(&pid).and_then(|side| side.vdso.as_ref()) {
            regions.extend(
                gpu_target::SYNTHETIC_RANGES
                    .map(|(range, is_code)| (range, if is_code { "rx" } else { "rw" }.into(), String::new())),
            );
            regions.push((jit::ANCHOR..vdso.range().start, "rx".into(), String::new()));
            regions.push((vdso.range(), "r".into(), "[vdso]".into()));
            regions.push((vdso.range().end..jit::END, "r".into(), String::new()));
            regions.sort_by_key(|(range, ..)| range.start);
        }
        text(match regions.into_iter().find(|(range, ..)| address < range.end) {
            Some((Range { start, end }, permissions, name)) if start <= address => {
                let name = if name.is_empty() { name } else { format!("name:{};", const_hex::encode(name)) };
                format!("start:{start:x};size:{:x};permissions:{permissions};{name}", end - start)
            }
            next => format!("start:{address:x};size:{:x};", next.map_or(u64::MAX, |(range, ..)| range.start) - address),
        })
    }
}
