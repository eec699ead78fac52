//! One lane of a warp, and the way from a handle to the warp that it names.

use cuda_code::ids::has_lane;

use super::machine::Machine;
use crate::device::types::{Warp, WarpId};
use crate::error::{Error, Result};
use crate::view::handle::{Handle, Viewpoint};

/// A lane of any warp, listed or not.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Lane {
    pub warp: WarpId,
    /// How the lane appears in window addresses.
    pub view: Viewpoint,
}

impl Lane {
    /// Names a lane without making its warp a thread for the client.
    pub fn unlisted(warp: WarpId, lane: u32) -> Self {
        Self { warp, view: Viewpoint { warp: Handle::UNLISTED, lane } }
    }

    /// A lane that does not exist, and so sees only global memory.
    pub fn none() -> Self {
        Self::unlisted(WarpId { device: u32::MAX, ..WarpId::default() }, 0)
    }

    pub fn is_none(&self) -> bool {
        self.warp == Self::none().warp
    }
}

/// Something that knows which warps handles name.
pub(crate) trait Handles {
    fn id_of(&self, handle: Handle) -> Option<WarpId>;

    /// The PC to show for a warp that is listed although it has exited.
    fn exited_pc(&self, _handle: Handle) -> Option<u64> {
        None
    }

    /// The state of a warp that has not exited.
    fn warp(&self, machine: &mut Machine, handle: Handle) -> Result<Warp> {
        machine.find(self.id_of(handle).ok_or_else(exited)?)?.ok_or_else(exited)
    }

    /// The state of a warp in which this lane has not exited.
    fn warp_of_lane(&self, machine: &mut Machine, view: Viewpoint) -> Result<Warp> {
        Some(self.warp(machine, view.warp)?).filter(|warp| has_lane(warp.valid, view.lane)).ok_or_else(exited)
    }

    fn lane(&self, view: Viewpoint) -> Result<Lane> {
        Ok(Lane { warp: self.id_of(view.warp).ok_or_else(exited)?, view })
    }
}

/// A lane knows only its own warp.
impl Handles for Lane {
    fn id_of(&self, handle: Handle) -> Option<WarpId> {
        (handle == self.view.warp).then_some(self.warp)
    }
}

pub(super) fn exited() -> Error {
    Error::NoSuchThread("that GPU thread has exited".into())
}
