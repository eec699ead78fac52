//! The uses of the rewriter: error barriers, the checks of `warpstub check`, and those for watchpoints.

mod addresses;
pub(super) mod bounds;
mod bounds_routines;
pub(super) mod exit;
mod floats;
pub(super) mod module;
pub(super) mod nan;
mod nan_routines;
mod parallel;
mod pointers;
mod race_routines;
pub(super) mod races;
mod routine;
mod section;
mod site;
mod stack;
pub(super) mod stores;
pub(super) mod tally;
