//! The program's own just-in-time compilers. gdb follows any number of lists, but lldb follows one, and takes the
//! stub's. So for lldb the stub watches the program's lists, and passes their changes on through its own.

use std::collections::{HashMap, HashSet};

use super::interface::JIT_SYMBOLS;
use super::jit::{JitList, REGISTER};
use crate::host::{Tracer, libraries};

/// A damaged list may be circular.
const MAX_ENTRIES: usize = 1 << 20;

#[derive(Debug, Default, Clone)]
pub(super) struct OwnJits {
    /// The files that have been looked into, by where they are mapped.
    searched: HashSet<u64>,
    /// Each list's descriptor, by the function that announces its changes.
    descriptors: HashMap<u64, u64>,
}

impl OwnJits {
    /// Looks into the files that have been loaded since the last call.
    pub fn search(&mut self, tracer: &mut Tracer, pid: i32, jit: &mut JitList) {
        let tid = tracer.live_tid(pid);
        for file in libraries::mapped_files(tid, "")
            .iter()
            .filter(|file| file.name.starts_with('/') && !file.name.starts_with("/dev/"))
        {
            if self.searched.insert(file.range.start)
                && let [Some(function), Some(descriptor)] = libraries::symbols(tid, file, JIT_SYMBOLS)
                && tracer.set_hook(pid, function, true).is_ok()
                && let Ok(memory) = tracer.memory(pid)
            {
                self.descriptors.insert(function, descriptor);
                let pointer = |at| memory.read_u64(at).ok().filter(|&entry| entry != 0);
                let entries = std::iter::successors(pointer(descriptor + 16), |&entry| pointer(entry));
                entries.take(MAX_ENTRIES).for_each(|entry| jit.relay(REGISTER, entry));
            }
        }
    }

    pub fn on_hook(&self, tracer: &Tracer, pid: i32, address: u64, jit: &mut JitList) -> Option<()> {
        let (descriptor, memory) = (self.descriptors.get(&address)?, tracer.memory(pid).ok()?);
        jit.relay(memory.read_u32(descriptor + 4).ok()?, memory.read_u64(descriptor + 8).ok()?);
        Some(())
    }
}
