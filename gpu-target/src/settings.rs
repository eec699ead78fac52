//! What the user has asked of the stub itself. The settings are made before any process exists, and hold for every one.

use cuda_code::ids::Dim3;

use crate::expression::syntax::Expression;
use crate::modules::loaded::Launches;
use crate::modules::place::{Extent, Place};

/// Code in which every lane's addresses are checked before it uses them.
#[derive(Debug, Clone)]
#[allow(missing_docs)]
pub struct Autostep {
    pub number: u32,
    pub place: Place,
    pub extent: Extent,
    pub is_enabled: bool,
}

impl Autostep {
    /// Whether two ranges are known to overlap from their places alone, with no code at hand.
    pub fn overlaps_by_name(&self, other: &Self) -> bool {
        let last = |first: u64, extent| {
            if let Extent::Lines(count) = extent { first.saturating_add(count - 1) } else { first }
        };
        match (&self.place, &other.place) {
            (Place::Line(file, line), Place::Line(other_file, other_line)) if file == other_file => {
                *line <= last(*other_line, other.extent) && *other_line <= last(*line, self.extent)
            }
            (place, other) => place == other,
        }
    }
}

/// When a watchpoint on global memory has breakpoints on the stores, and so finds the lane that writes.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum StoreWatching {
    #[default]
    Always,
    Never,
    InGrid(u64),
}

/// One block of one launch, whose start is to be a stop.
#[derive(Debug, Clone)]
#[allow(missing_docs)]
pub struct Awaited {
    pub kernel: String,
    /// Which launch of that kernel it is, counted from 1.
    pub launch: usize,
    pub block: Dim3,
}

/// All the settings that concern the GPU.
#[derive(Debug, Default, Clone)]
pub struct Settings {
    /// Which launches stop at their start, as `set cuda break_on_launch` chooses.
    pub break_on_launch: Launches,
    /// Warps on other devices are not shown, and stop only for faults.
    pub only_device: Option<u32>,
    /// Every resident warp is a thread, and not only those that stopped or were focused.
    pub lists_all_warps: bool,
    /// A breakpoint in one of these places stops only for a lane in which the expression is true.
    pub conditions: Vec<(Place, Expression)>,
    /// The autostep ranges, in the order of their numbers.
    pub autosteps: Vec<Autostep>,
    /// Every store's addresses are checked first, in the kernels of this name, or with an empty one in all.
    pub checked_kernels: Option<String>,
    /// When watchpoints look at stores, as `set cuda watch_stores` chooses.
    pub watch_stores: StoreWatching,
    /// What a recording waits for.
    pub awaited: Option<Awaited>,
}

impl Settings {
    /// Whether they make the stub plant breakpoints of its own.
    pub fn plants_breakpoints(&self) -> bool {
        self.break_on_launch != Launches::default()
            || self.checked_kernels.is_some()
            || self.awaited.is_some()
            || self.autosteps.iter().any(|autostep| autostep.is_enabled)
    }
}
