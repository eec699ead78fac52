//! The client's breakpoints that are meant for the GPU.

use std::collections::{BTreeMap, HashSet};

use protocol_ext::request::Point;

#[derive(Debug, Default, Clone)]
pub struct ClientBreakpoints {
    /// Those in GPU code are kept for their conditions.
    in_gpu_code: BTreeMap<u64, Point>,
    /// Those in launch stubs, and all host breakpoints in a dump, are accepted and never inserted.
    ignored: HashSet<u64>,
}

impl ClientBreakpoints {
    pub fn is_empty(&self) -> bool {
        self.in_gpu_code.is_empty() && self.ignored.is_empty()
    }

    pub fn in_gpu_code(&self, address: u64) -> Option<&Point> {
        self.in_gpu_code.get(&address)
    }

    pub(super) fn insert(&mut self, point: Point) {
        self.in_gpu_code.insert(point.address, point);
    }

    /// Returns whether there was a breakpoint in GPU code there.
    pub(super) fn remove(&mut self, address: u64) -> bool {
        self.in_gpu_code.remove(&address).is_some()
    }

    pub fn ignore(&mut self, address: u64) {
        self.ignored.insert(address);
    }

    /// Returns whether a breakpoint there was being ignored.
    pub fn stop_ignoring(&mut self, address: u64) -> bool {
        self.ignored.remove(&address)
    }

    /// Forgets them all, and returns the addresses of those in GPU code.
    pub(super) fn clear(&mut self) -> impl Iterator<Item = u64> + use<> {
        std::mem::take(self).in_gpu_code.into_keys()
    }
}
