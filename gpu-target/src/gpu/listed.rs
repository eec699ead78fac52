//! The warps that the client sees as threads.

use std::collections::{BTreeMap, HashMap};

use super::Handle;
use crate::device::WarpId;

#[derive(Debug, Default, Clone, Copy)]
pub(super) struct Entry {
    pub id: WarpId,
    /// The lane in view.
    pub lane: u32,
}

#[derive(Debug, Default)]
pub(super) struct Listed {
    entries: BTreeMap<Handle, Entry>,
    handles: HashMap<WarpId, Handle>,
    last_handle: u32,
}

impl Listed {
    /// An empty list that does not reuse this one's handles.
    pub fn successor(&self) -> Self {
        Self { last_handle: self.last_handle, ..Self::default() }
    }

    pub fn handles(&self) -> impl Iterator<Item = Handle> {
        self.entries.keys().copied()
    }

    pub fn get(&self, handle: Handle) -> Option<Entry> {
        self.entries.get(&handle).copied()
    }

    pub fn handle_of(&self, id: WarpId) -> Option<Handle> {
        self.handles.get(&id).copied()
    }

    /// A warp that is listed already keeps its lane.
    pub fn add(&mut self, id: WarpId, lane: u32) -> Handle {
        *self.handles.entry(id).or_insert_with(|| {
            let mut unused = (self.last_handle + 1..Handle::LIMIT).chain(1..).map(Handle);
            let handle = unused.find(|handle| !self.entries.contains_key(handle)).unwrap_or(Handle::PROBE);
            self.last_handle = handle.0;
            self.entries.insert(handle, Entry { id, lane });
            handle
        })
    }

    /// Lists a handle again, for a warp that has exited.
    pub fn revive(&mut self, handle: Handle) {
        self.entries.entry(handle).or_default();
    }

    pub fn set_lane(&mut self, handle: Handle, lane: u32) {
        self.entries.entry(handle).and_modify(|entry| entry.lane = lane);
    }

    pub fn remove(&mut self, handle: Handle) {
        self.entries.remove(&handle).map(|entry| self.handles.remove(&entry.id));
    }

    pub fn keep_only(&mut self, kept: Option<Handle>) {
        self.entries.retain(|&handle, _| Some(handle) == kept);
        self.handles.retain(|_, handle| Some(*handle) == kept);
    }
}
