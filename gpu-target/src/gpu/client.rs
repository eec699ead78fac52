//! The calls that run control makes back into the debugger.

use std::mem::swap;

use super::parts::Gpu;
use crate::control::run::{Requester, Run};
use crate::control::stop::Verdict;
use crate::device::types::WarpId;
use crate::state::lane::Lane;
use crate::view::handle::Viewpoint;

/// What run control needs from the debugger's side.
pub trait Client {
    /// Whether the breakpoint at `address` stops for this lane.
    fn test(&mut self, gpu: &mut Gpu, lane: Viewpoint, address: u64) -> Verdict;
    /// Whether the user has pressed Ctrl-C.
    fn interrupted(&mut self) -> bool;
}

/// Presents a [`Client`] to run control, which lies below [`Gpu`] and cannot name it.
///
/// A client reads its condition's values through a whole `Gpu`, whose parts run control has borrowed. So for the length
/// of each test those parts are moved into an empty `Gpu`.
pub(super) struct ClientAdapter<'a> {
    client: &'a mut dyn Client,
    lent: Gpu,
}

impl<'a> ClientAdapter<'a> {
    pub fn new(client: &'a mut dyn Client) -> Self {
        Self { client, lent: Gpu::default() }
    }

    fn swap_parts(&mut self, run: &mut Run) {
        swap(&mut self.lent.machine, run.machine);
        swap(&mut self.lent.warps, run.warps);
        swap(&mut self.lent.breakpoints, run.breakpoints);
        swap(&mut self.lent.watches, run.watches);
    }
}

impl Requester for ClientAdapter<'_> {
    fn test(&mut self, run: &mut Run, warp: WarpId, lanes: &[u32], address: u64) -> Option<(u32, Verdict)> {
        run.warps.name_unlisted(Some(warp));
        self.swap_parts(run);
        let test = |&lane: &u32| (lane, self.client.test(&mut self.lent, Lane::unlisted(warp, lane).view, address));
        let found = lanes.iter().map(test).find(|(_, verdict)| *verdict != Verdict::NotThisLane);
        self.swap_parts(run);
        run.warps.name_unlisted(None);
        found
    }

    fn interrupted(&mut self) -> bool {
        self.client.interrupted()
    }
}
