//! The warps that the client sees as threads, and the one that the user is looking at.
//!
//! A full GPU holds thousands of warps, so only those that stopped or were chosen are listed.

use std::collections::{BTreeMap, HashMap};

use cuda_code::ids::has_lane;

use super::lane::{Handles, exited};
use super::machine::{Machine, Resident};
use crate::device::types::WarpId;
use crate::error::{Error, Refusable, Result};
use crate::settings::Settings;
use crate::view::handle::{Handle, Viewpoint};

#[derive(Debug, Default, Clone, Copy)]
struct Listed {
    id: WarpId,
    /// The lane in view.
    lane: u32,
}

#[derive(Debug, Default)]
pub(crate) struct WarpList {
    entries: BTreeMap<Handle, Listed>,
    handles: HashMap<WarpId, Handle>,
    last_handle: u32,
    lists_all: bool,
    focus: Option<Handle>,
    /// The warp and lane that the user was last told have the focus.
    announced: Option<(WarpId, u32)>,
    /// A warp that exited in the step just reported, with the PC to show for it until the next resume.
    exited_warp: Option<(Handle, u64)>,
    /// The warp that [`Handle::UNLISTED`] names while the client tests a condition of its own.
    unlisted: Option<WarpId>,
}

impl Handles for WarpList {
    fn id_of(&self, handle: Handle) -> Option<WarpId> {
        if handle == Handle::UNLISTED { self.unlisted } else { self.entries.get(&handle).map(|listed| listed.id) }
    }

    fn exited_pc(&self, handle: Handle) -> Option<u64> {
        self.exited_warp.filter(|(exited, _)| *exited == handle).map(|(_, pc)| pc)
    }
}

impl WarpList {
    /// An empty list that does not reuse this one's handles.
    pub fn successor(&self) -> Self {
        Self { last_handle: self.last_handle, lists_all: self.lists_all, ..Self::default() }
    }

    pub fn configure(&mut self, settings: &Settings) {
        if self.lists_all && !settings.lists_all_warps {
            self.entries.retain(|&handle, _| Some(handle) == self.focus);
            self.handles.retain(|_, handle| Some(*handle) == self.focus);
        }
        self.lists_all = settings.lists_all_warps;
    }

    pub fn handles(&self) -> impl Iterator<Item = Handle> {
        self.entries.keys().copied()
    }

    pub fn handle_of(&self, id: WarpId) -> Option<Handle> {
        self.handles.get(&id).copied()
    }

    /// The lane that was last in view in a warp, if that is listed.
    pub fn lane_in_view(&self, id: WarpId) -> Option<u32> {
        Some(self.entries.get(&self.handle_of(id)?)?.lane)
    }

    /// Lists a warp with `lane` in view. One that is listed already keeps the lane that it has in view.
    pub fn add(&mut self, id: WarpId, lane: u32) -> Viewpoint {
        let warp = *self.handles.entry(id).or_insert_with(|| {
            let mut unused = (self.last_handle + 1..Handle::LIMIT).chain(1..).map(Handle);
            let handle = unused.find(|handle| !self.entries.contains_key(handle)).unwrap_or(Handle::UNLISTED);
            self.last_handle = handle.0;
            self.entries.insert(handle, Listed { id, lane });
            handle
        });
        Viewpoint { warp, lane }
    }

    /// Drops the warps that have exited, adds all others if the user wants that, and returns the list.
    pub fn update(&mut self, machine: &mut Machine) -> Vec<Handle> {
        for handle in self.handles().collect::<Vec<_>>() {
            if self.warp(machine, handle).is_err()
                && self.exited_pc(handle).is_none()
                && let Some(listed) = self.entries.remove(&handle)
            {
                self.handles.remove(&listed.id);
            }
        }
        if self.lists_all {
            for Resident { warp, .. } in machine.residents().into_iter().flatten() {
                // Some handles are kept for the warps that stop or get the focus.
                if self.entries.len() < Handle::LIMIT as usize / 16 * 15 {
                    self.add(warp.id, warp.leader());
                }
            }
        }
        self.handles().collect()
    }

    /// The lane that is in view in a listed warp. When that lane has exited, another takes its place.
    pub fn viewpoint(&self, machine: &mut Machine, warp: Handle) -> Result<Viewpoint> {
        let lane = self.entries.get(&warp).ok_or_else(exited)?.lane;
        let lane = match self.warp(machine, warp) {
            Ok(state) if !has_lane(state.valid, lane) => state.leader(),
            _ => lane,
        };
        Ok(Viewpoint { warp, lane })
    }

    /// The warp that last stopped or was chosen. It may have exited since.
    pub fn focused_warp(&self) -> Option<Handle> {
        self.focus
    }

    /// The lane in view in the focused warp, if that lives.
    pub fn focus(&self, machine: &mut Machine) -> Option<Viewpoint> {
        let view = self.viewpoint(machine, self.focus?).ok()?;
        self.warp_of_lane(machine, view).is_ok().then_some(view)
    }

    pub fn focus_on_warp(&mut self, warp: Handle) {
        self.focus = Some(warp);
    }

    /// Brings a lane into view, and makes it the focus.
    pub fn set_focus(&mut self, machine: &mut Machine, view: Viewpoint) -> Result<()> {
        let refusal = || Error::NoSuchThread(format!("lane {} of this warp is not live", view.lane));
        self.warp_of_lane(machine, view).unless_refused()?.ok_or_else(refusal)?;
        self.entries.entry(view.warp).and_modify(|listed| listed.lane = view.lane);
        self.focus = Some(view.warp);
        Ok(())
    }

    /// Notes that the user is being told that this lane has the focus. Returns whether that is news to them.
    pub fn announce(&mut self, id: WarpId, lane: u32) -> bool {
        self.announced.replace((id, lane)) != Some((id, lane))
    }

    pub fn is_focus_in_announced_warp(&self) -> bool {
        self.announced.is_some_and(|(id, _)| self.handle_of(id) == self.focus)
    }

    /// Keeps a warp that has exited on the list, where it seems to be at the stable address `pc`.
    pub fn keep_exited(&mut self, handle: Handle, pc: u64) {
        self.entries.entry(handle).or_default();
        self.exited_warp = Some((handle, pc));
    }

    pub fn forget_exited(&mut self) {
        self.exited_warp = None;
    }

    /// Says which warp [`Handle::UNLISTED`] names.
    pub fn name_unlisted(&mut self, id: Option<WarpId>) {
        self.unlisted = id;
    }
}
