//! The uses of the rewriter: error barriers, and the checks of `warpstub check`.

mod addresses;
pub(super) mod bounds;
mod bounds_routines;
pub(super) mod exit;
mod floats;
pub(super) mod module;
pub(super) mod nan;
mod nan_routines;
mod pointers;
mod race_routines;
pub(super) mod races;
mod routine;
mod section;
mod site;
pub(super) mod tally;
