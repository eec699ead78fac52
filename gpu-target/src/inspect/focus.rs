//! Telling the user which GPU thread they are looking at.

use super::coordinates::{Location, invocation, location};
use crate::state::lane::Handles;
use crate::state::machine::Machine;
use crate::state::warp_list::WarpList;

pub(crate) fn focus_location(machine: &mut Machine, warps: &WarpList) -> Option<Location> {
    warps.focus(machine).and_then(|view| location(machine, warps, view).ok())
}

/// Returns the line that tells the user of the focus, unless they have been told of this one.
pub(crate) fn announce_focus(machine: &mut Machine, warps: &mut WarpList, even_if_known: bool) -> Option<String> {
    let view = warps.focus(machine)?;
    let id = warps.id_of(view.warp)?;
    if !warps.announce(id, view.lane) && !even_if_known {
        return None;
    }
    let at = location(machine, warps, view).ok()?;
    Some(format!("[Switching focus to CUDA {at}, in {}]\n", invocation(machine, id).ok()?))
}
