//! What has been read from the devices since their warps last moved.

use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;

use cuda_code::cubin::CallFrameRow;
use cuda_code::ids::{Bank, LaunchId, WARP_SIZE};

use crate::device::types::{Exception, Grid, Slot, Warp, WarpId};

#[derive(Debug, Default)]
pub(super) struct Snapshot {
    pub warps: Option<BTreeMap<WarpId, Warp>>,
    /// Exceptions by device, including those whose warp has exited.
    pub exceptions: Vec<(u32, Exception)>,
    pub grids: HashMap<LaunchId, Grid>,
    /// Register files, by slot and lane.
    pub registers: HashMap<(Slot, u32, Bank), Rc<[u32]>>,
    /// Call stacks, by slot and lane.
    pub stacks: HashMap<(Slot, u32), Stack>,
    /// The variables that conditions have read in the last warp to be tested.
    pub lane_values: (WarpId, Vec<LaneValues>),
}

impl Snapshot {
    pub fn forget_lanes(&mut self) {
        self.registers.clear();
        self.stacks.clear();
        self.lane_values.1.clear();
    }
}

/// One variable of the innermost frame, in the lanes of a warp.
#[derive(Debug, Default)]
pub(crate) struct LaneValues {
    /// Where the variable is in the frame's window.
    pub offset: u64,
    pub size: usize,
    /// The lanes whose values are here.
    pub lanes: u32,
    pub bits: [u64; WARP_SIZE as usize],
}

/// As much of a lane's call stack as has been needed.
#[derive(Debug, Default)]
pub(crate) struct Stack {
    /// The real PC, and then each return address. Conditions test many lanes and do not need these, so they are read late.
    pub pcs: Option<Rc<[u64]>>,
    /// The rules and the canonical frame address of each frame, innermost first.
    pub unwound: Vec<(CallFrameRow, u64)>,
}
