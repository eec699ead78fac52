//! The memory map, as lldb asks for it.

use std::ops::Range;

use anyhow::Result;

use crate::cuda::publisher::addresses::{ANCHOR, END};
use crate::os::procfs::{self, Permissions};
use crate::target::Debugger;

/// The reply that describes the region, or the gap between regions, that holds `address`.
pub(super) fn describe(debugger: &Debugger, pid: i32, address: u64) -> Result<String> {
    let mappings =
        if debugger.target().is_file() { Vec::new() } else { procfs::mappings(debugger.tracer().live_tid(pid))? };
    let mut regions: Vec<_> = mappings.into_iter().map(|found| (found.range, found.permissions, found.name)).collect();
    if let Some(vdso) = debugger.cuda(pid).and_then(|cuda| cuda.publisher().vdso()) {
        let (code, data) = (Permissions::READ | Permissions::EXECUTE, Permissions::READ | Permissions::WRITE);
        regions.extend(
            gpu_target::SYNTHETIC_RANGES
                .map(|(range, is_code)| (range, if is_code { code } else { data }, String::new())),
        );
        regions.push((ANCHOR..vdso.range().start, code, String::new()));
        regions.push((vdso.range(), Permissions::READ, "[vdso]".into()));
        regions.push((vdso.range().end..END, Permissions::READ, String::new()));
        regions.sort_by_key(|(range, ..)| range.start);
    }
    Ok(match regions.into_iter().find(|(range, ..)| address < range.end) {
        Some((Range { start, end }, permissions, name)) if start <= address => {
            let permissions = permissions.as_str().replace(['-', 'p', 's'], "");
            let name = if name.is_empty() { name } else { format!("name:{};", const_hex::encode(name)) };
            format!("start:{start:x};size:{:x};permissions:{permissions};{name}", end - start)
        }
        next => format!("start:{address:x};size:{:x};", next.map_or(u64::MAX, |(range, ..)| range.start) - address),
    })
}
