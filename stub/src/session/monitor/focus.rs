//! Moving the focus, and getting the client to follow.

use anyhow::{Context, Result};
use gpu_target::{Dim3, Location, Selection, Viewpoint};
use protocol_ext::monitor::{AXES, Axis, Coordinate, Position};
use protocol_ext::reply::Reason;
use protocol_ext::thread_id::ThreadId;

use crate::gpu::{warp_of, warp_thread};
use crate::session::{Report, Session};

const NO_FOCUS: &str = "the focus is not on a GPU thread; `info cuda kernels` shows what is running";

/// A change of focus that the client has yet to finish.
#[derive(Debug, Default)]
pub(in crate::session) struct Switch {
    /// The helper has moved the focus, and has yet to select its thread.
    pub(super) is_pending: bool,
    /// Where lldb's next resume is to stop at once.
    next_stop: Option<(ThreadId, Viewpoint)>,
    /// The thread that the helper is about to resume, only so that gdb stops the new warps.
    pub(in crate::session) decoy: Option<ThreadId>,
}

fn position(at: &Location, axis: Axis) -> [u64; 3] {
    let triple = |Dim3 { x, y, z }| [x, y, z].map(u64::from);
    let single = |number: u32| [number.into(), 0, 0];
    match axis {
        Axis::Kernel => single(at.kernel),
        Axis::Grid => [at.grid, 0, 0],
        Axis::Cluster => triple(at.cluster),
        Axis::Block => triple(at.block),
        Axis::Thread => triple(at.thread),
        Axis::Device => single(at.slot.device),
        Axis::Sm => single(at.slot.sm),
        Axis::Warp => single(at.slot.warp),
        Axis::Lane => single(at.lane),
    }
}

impl Session<'_> {
    pub(super) fn focus(&mut self) -> Result<Viewpoint> {
        self.gpu()?.focus().context(NO_FOCUS)
    }

    pub(super) fn selection(&mut self, coordinates: &[Coordinate]) -> Result<Selection> {
        let mut wanted = Selection::default();
        for &(axis, place) in coordinates {
            let place = match place {
                Position::At(place) => place,
                Position::Current => position(&self.gpu()?.focus_location().context(NO_FOCUS)?, axis),
                Position::Any => continue,
            };
            // Nothing has a coordinate that large, so this is reported as out of range.
            let [x, y, z] = place.map(|part| part.try_into().unwrap_or(u32::MAX));
            match axis {
                Axis::Kernel => wanted.kernel = Some(x),
                Axis::Grid => wanted.grid = Some(place[0]),
                Axis::Cluster => wanted.cluster = Some(Dim3::new(x, y, z)),
                Axis::Block => wanted.block = Some(Dim3::new(x, y, z)),
                Axis::Thread => wanted.thread = Some(Dim3::new(x, y, z)),
                Axis::Device => wanted.device = Some(x),
                Axis::Sm => wanted.sm = Some(x),
                Axis::Warp => wanted.warp = Some(x),
                Axis::Lane => wanted.lane = Some(x),
            }
        }
        Ok(wanted)
    }

    pub(super) fn show_focus(&mut self, axes: &[Axis]) -> Result<String> {
        let at = self.gpu()?.focus_location().context(NO_FOCUS)?;
        let named = axes.iter().flat_map(|axis| AXES.iter().find(|found| found.1 == *axis));
        let parts = named.map(|&(name, axis)| match (axis, position(&at, axis)) {
            (Axis::Cluster | Axis::Block | Axis::Thread, [x, y, z]) => format!("{name} ({x},{y},{z})"),
            (_, [number, ..]) => format!("{name} {number}"),
        });
        Ok(format!("{}\n", if axes.is_empty() { at.to_string() } else { parts.collect::<Vec<_>>().join(", ") }))
    }

    pub(super) fn switch_focus(&mut self, view: Viewpoint) -> Result<String> {
        if !self.client_has_gpu_registers() {
            return self.give_directions(view);
        }
        self.switch.is_pending = true;
        self.prepare_focus_stop(view)?;
        let gpu = self.gpu()?;
        gpu.set_focus(view)?;
        let line = gpu.announce_focus(true).unwrap_or_default();
        let side = self.side()?;
        let is_late = side.jit.has_news(&side.gpu);
        let note = "warpstub: gdb takes in this kernel's symbols only while the program runs; `stepi` is enough.\n";
        Ok(line + if is_late && !self.dialect.lldb { note } else { "" })
    }

    /// A gdb without XML has none, and both the helper and `set $lane` need them.
    fn client_has_gpu_registers(&self) -> bool {
        self.dialect.lldb || self.dialect.has_read_description
    }

    /// A monitor command cannot refresh the client's caches. So nothing that the client has seen is changed here, and
    /// the user finishes the switch with commands that do.
    pub(super) fn give_directions(&mut self, view: Viewpoint) -> Result<String> {
        let thread = warp_thread(self.pid()?, view.warp);
        if self.prepare_focus_stop(view)? {
            let at = self.gpu()?.location(view)?;
            return Ok(format!("To get to CUDA {at}, type `continue`. Nothing will run.\n"));
        }
        let has_lane_register = self.client_has_gpu_registers();
        let gpu = self.gpu()?;
        let (at, needs_lane) = (gpu.location(view)?, gpu.viewpoint(view.warp)? != view);
        gpu.focus_on_warp(view.warp);
        let mut steps = Vec::new();
        if needs_lane && !has_lane_register {
            gpu.set_focus(view)?;
            steps.push("maintenance flush register-cache".into());
        }
        if !self.is_known(thread) {
            steps.push("info threads".into());
        }
        steps.push(format!("thread {}", self.gdb_number(thread)));
        steps.extend((needs_lane && has_lane_register).then(|| format!("set $lane = {}", view.lane)));
        let steps: Vec<String> = steps.iter().map(|step| format!("`{step}`")).collect();
        Ok(format!(
            "CUDA {at} is in Thread {}.{}.\nTo get there, type {}.\n",
            thread.pid,
            thread.tid,
            steps.join(", then ")
        ))
    }

    /// lldb notices a new thread only at a stop, so it is given one. Returns whether the client is lldb.
    fn prepare_focus_stop(&mut self, view: Viewpoint) -> Result<bool> {
        self.switch.next_stop = self.dialect.lldb.then_some((warp_thread(self.pid()?, view.warp), view));
        Ok(self.dialect.lldb)
    }

    /// The stop that stands in for lldb's next resume. Unlike gdb, lldb takes one for a thread that it did not resume.
    pub(in crate::session) fn take_focus_stop(&mut self) -> Option<Report> {
        let (thread, view) = self.switch.next_stop.take()?;
        let gpu = self.gpu().ok()?;
        gpu.set_focus(view).ok()?;
        let line = gpu.announce_focus(false);
        self.console.extend(line);
        Some(Report::trap(thread, Reason::Exception("CUDA focus".into())))
    }

    /// The helper reads its probe before a command, so that the focus follows the user's `thread N`, and again after
    /// it, to learn whether the focus has moved.
    pub(in crate::session) fn meet_helper(&mut self) -> bool {
        let is_switching = std::mem::take(&mut self.switch.is_pending);
        if let (Some(warp), Ok(side), false) =
            (self.selected.and_then(|thread| warp_of(thread.tid)), self.side(), is_switching)
        {
            side.gpu.focus_on_warp(warp);
        }
        is_switching
    }
}
