//! What the user has asked of the stub itself. It is set before any process exists, and holds for every one.

use crate::{Expression, Extent, Place};

/// Which launches stop at their first line.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
pub struct Launches {
    /// The program's and its libraries'.
    pub application: bool,
    /// The driver's own, such as those of `cudaMemset`.
    pub system: bool,
}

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
    /// Whether that is plain with no code at hand.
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

/// The settings.
#[derive(Debug, Default, Clone)]
pub struct Settings {
    /// `set cuda break_on_launch`.
    pub break_on_launch: Launches,
    /// Warps on other devices are not shown, and stop only for faults.
    pub only_device: Option<u32>,
    /// Every resident warp is a thread, and not only those that stopped or were focused.
    pub lists_all_warps: bool,
    /// A breakpoint in one of these places stops only for a lane in which the expression is true.
    pub conditions: Vec<(Place, Expression)>,
    /// In the order of their numbers.
    pub autosteps: Vec<Autostep>,
}

impl Settings {
    /// Whether they make the stub plant breakpoints of its own.
    pub fn plants_breakpoints(&self) -> bool {
        self.break_on_launch != Launches::default() || self.autosteps.iter().any(|autostep| autostep.is_enabled)
    }
}
