//! Moving the focus, and getting the client to follow.

use anyhow::Result;
use gpu_target::Viewpoint;
use protocol_ext::monitor::{AXES, Axis};

use super::current::{CurrentProcess, position};
use crate::cuda::{warp_of, warp_thread};
use crate::session::profile::ClientProfile;
use crate::session::synthetic::FocusSwitch;

pub fn show(current: &mut CurrentProcess, axes: &[Axis]) -> Result<String> {
    let at = current.focus_location()?;
    let named = axes.iter().flat_map(|axis| AXES.iter().find(|found| found.1 == *axis));
    let parts = named.map(|&(name, axis)| match (axis, position(&at, axis)) {
        (Axis::Cluster | Axis::Block | Axis::Thread, [x, y, z]) => format!("{name} ({x},{y},{z})"),
        (_, [number, ..]) => format!("{name} {}", number.cast_signed()),
    });
    Ok(format!("{}\n", if axes.is_empty() { at.to_string() } else { parts.collect::<Vec<_>>().join(", ") }))
}

/// Moves the focus for the helper, which then selects the warp's thread.
pub fn switch(
    current: &mut CurrentProcess,
    profile: &ClientProfile,
    switch: &mut FocusSwitch,
    view: Viewpoint,
) -> Result<String> {
    const LATE_SYMBOLS: &str =
        "warpstub: gdb takes in this kernel's symbols only while the program runs; `stepi` is enough.\n";
    if !(profile.knows_gpu_registers() || switch.needs_no_registers()) {
        return give_directions(current, profile, switch, view);
    }
    switch.begin();
    if profile.quirks().learns_threads_at_stops {
        switch.stop_next_in(warp_thread(current.pid()?, view.warp), view);
    }
    let gpu = current.gpu()?;
    gpu.set_focus(view)?;
    let line = gpu.announce_focus(true).unwrap_or_default();
    let lacks_symbols = current.cuda()?.has_unpublished() && profile.quirks().loads_symbols_only_running;
    Ok(line + if lacks_symbols { LATE_SYMBOLS } else { "" })
}

/// A `monitor` command cannot refresh the client's caches. So nothing that the client has seen is changed here, and the
/// user finishes the switch with commands that do.
pub fn give_directions(
    current: &mut CurrentProcess,
    profile: &ClientProfile,
    switch: &mut FocusSwitch,
    view: Viewpoint,
) -> Result<String> {
    let (thread, threads) = (warp_thread(current.pid()?, view.warp), current.threads());
    let gpu = current.gpu()?;
    let at = gpu.location(view)?;
    if profile.quirks().learns_threads_at_stops {
        switch.stop_next_in(thread, view);
        return Ok(format!("To get to CUDA {at}, type `continue`. Nothing will run.\n"));
    }
    let (needs_lane, has_lane_register) = (gpu.viewpoint(view.warp)? != view, profile.knows_gpu_registers());
    gpu.focus_on_warp(view.warp);
    let mut steps = Vec::new();
    if needs_lane && !has_lane_register {
        gpu.set_focus(view)?;
        steps.push("maintenance flush register-cache".into());
    }
    if !threads.is_known(thread) {
        steps.push("info threads".into());
    }
    steps.push(format!("thread {}", threads.gdb_number(current.debugger(), thread)));
    steps.extend((needs_lane && has_lane_register).then(|| format!("set $lane = {}", view.lane)));
    let steps: Vec<String> = steps.iter().map(|step| format!("`{step}`")).collect();
    Ok(format!(
        "CUDA {at} is in Thread {}.{}.\nTo get there, type {}.\n",
        thread.pid,
        thread.tid,
        steps.join(", then ")
    ))
}

/// The helper reads its probe before a command, so that the focus follows the user's `thread N`, and again after it, to
/// learn whether the focus has moved. This returns whether it has.
pub fn answer_probe(current: &mut CurrentProcess, switch: &mut FocusSwitch, length: usize) -> bool {
    switch.note_probe(length);
    let has_moved = switch.end();
    let selected = current.threads().selected().and_then(|thread| warp_of(thread.tid));
    if let (Some(warp), Ok(cuda), false) = (selected, current.cuda(), has_moved) {
        cuda.gpu_mut().focus_on_warp(warp);
    }
    has_moved
}

pub fn is_in_selected_thread(current: &mut CurrentProcess) -> bool {
    let selected = current.threads().selected().and_then(|thread| warp_of(thread.tid));
    selected
        .is_some_and(|warp| current.cuda().is_ok_and(|cuda| cuda.gpu_mut().focus().is_some_and(|at| at.warp == warp)))
}
