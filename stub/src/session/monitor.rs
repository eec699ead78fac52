//! `monitor` commands.

use anyhow::{Context, Result};
use gpu_target::{Dim3, Gpu, Location, Selection, Table, Viewpoint};
use protocol_ext::monitor::{self, Axis, Command, Coordinate};

use protocol_ext::reply::Reason;
use protocol_ext::thread_id::ThreadId;

use super::stops::Report;
use super::{Reply, Session, ok};
use crate::gpu::{warp_of, warp_thread};
use crate::log;

const HELP: &str = "\
The following monitor commands are supported:
  cuda AXIS PLACE...         Move the focus, as in `cuda block (1,0,0) thread 170`
  cuda [AXIS...]             Print the focus. The axes: kernel grid block thread device sm warp lane
  cuda status                Print the fault, if there is one, and the focus
  info cuda TABLE [AXIS PLACE...]
                             The tables: devices sms warps lanes kernels blocks threads
  set cuda coalescing on|off Whether alike blocks and threads share a row
  set debug 0|1              Log what the stub does
  set remote-debug 0|1       Log every packet
  exit                       Quit warpstub
";

#[derive(Debug, Default)]
pub(super) struct Settings {
    lists_every_row: bool,
    /// The helper has moved the focus, and has yet to select its thread.
    is_switching: bool,
    /// Where lldb's next resume is to stop at once.
    next_focus: Option<(ThreadId, Viewpoint)>,
}

fn selection(coordinates: &[Coordinate]) -> Selection {
    let mut wanted = Selection::default();
    for &(axis, place) in coordinates {
        // Nothing has a coordinate that large, so this is reported as out of range.
        let [x, y, z] = place.map(|part| part.try_into().unwrap_or(u32::MAX));
        match axis {
            Axis::Kernel => wanted.kernel = Some(x),
            Axis::Grid => wanted.grid = Some(place[0]),
            Axis::Block => wanted.block = Some(Dim3::new(x, y, z)),
            Axis::Thread => wanted.thread = Some(Dim3::new(x, y, z)),
            Axis::Device => wanted.device = Some(x),
            Axis::Sm => wanted.sm = Some(x),
            Axis::Warp => wanted.warp = Some(x),
            Axis::Lane => wanted.lane = Some(x),
        }
    }
    wanted
}

fn describe(at: &Location, axis: Axis) -> String {
    match axis {
        Axis::Kernel => format!("kernel {}", at.kernel),
        Axis::Grid => format!("grid {}", at.grid),
        Axis::Block => format!("block {}", at.block),
        Axis::Thread => format!("thread {}", at.thread),
        Axis::Device => format!("device {}", at.slot.device),
        Axis::Sm => format!("sm {}", at.slot.sm),
        Axis::Warp => format!("warp {}", at.slot.warp),
        Axis::Lane => format!("lane {}", at.lane),
    }
}

impl Session<'_> {
    pub(super) fn monitor(&mut self, line: &str) -> Result<Reply> {
        self.settings.is_switching = false;
        // gdb shows an error reply only as "Protocol error with Rcmd", so a mistake is told as text.
        let output = Command::parse(line).map_err(Into::into).and_then(|command| self.execute(command));
        let text = self.take_console() + &output.unwrap_or_else(|error| format!("warpstub: {error:#}\n"));
        self.print(&text);
        ok()
    }

    fn gpu(&mut self) -> Result<&mut Gpu> {
        let pid = self.pid()?;
        let side = self
            .debugger
            .sides
            .get_mut(&pid)
            .context("the GPU is not being debugged: there is no NVIDIA driver, or --gpu=off was given")?;
        Ok(&mut side.gpu)
    }

    fn execute(&mut self, command: Command) -> Result<String> {
        let switched =
            |what: &str, is_on: bool| Ok(format!("{what} output {}.\n", if is_on { "enabled" } else { "disabled" }));
        match command {
            Command::Help => return Ok(HELP.into()),
            Command::Exit => self.must_exit = true,
            Command::Debug(is_on) => {
                log::show_debug(is_on);
                return switched("Debug", is_on);
            }
            Command::PacketDebug(is_on) => {
                log::show_packets(is_on);
                return switched("Protocol debug", is_on);
            }
            Command::Coalescing(is_on) => self.settings.lists_every_row = !is_on,
            Command::SoloHint => drop(self.gpu().map(Gpu::hint_solo)),
            Command::Status => {
                let gpu = self.gpu()?;
                return Ok(gpu.explain_fault().into_iter().chain(gpu.announce_focus(true)).collect());
            }
            Command::ShowFocus(axes) => {
                let gpu = self.gpu()?;
                let view = gpu
                    .focus()
                    .context("the focus is not on a GPU thread; `info cuda kernels` shows what is running")?;
                let at = gpu.location(view)?;
                let parts: Vec<String> = axes.into_iter().map(|axis| describe(&at, axis)).collect();
                return Ok(format!("{}\n", if parts.is_empty() { at.to_string() } else { parts.join(", ") }));
            }
            Command::Focus { coordinates, by_helper } => {
                let view = self.gpu()?.select(selection(&coordinates))?;
                return if by_helper { self.switch_focus(view) } else { self.give_directions(view) };
            }
            Command::Info(table, filter) => {
                let coalesce = !self.settings.lists_every_row;
                let table = match table {
                    monitor::Table::Devices => Table::Devices,
                    monitor::Table::Sms => Table::Sms,
                    monitor::Table::Warps => Table::Warps,
                    monitor::Table::Lanes => Table::Lanes,
                    monitor::Table::Kernels => Table::Kernels,
                    monitor::Table::Blocks => Table::Blocks { coalesce },
                    monitor::Table::Threads => Table::Threads { coalesce },
                };
                return Ok(self.gpu()?.table(table, selection(&filter))?);
            }
        }
        Ok(String::new())
    }

    fn switch_focus(&mut self, view: Viewpoint) -> Result<String> {
        self.settings.is_switching = true;
        self.prepare_focus_stop(view)?;
        let gpu = self.gpu()?;
        gpu.set_focus(view)?;
        Ok(gpu.announce_focus(true).unwrap_or_default())
    }

    /// A monitor command cannot refresh the client's caches. So nothing that the client has seen is changed here, and
    /// the user finishes the switch with commands that do.
    fn give_directions(&mut self, view: Viewpoint) -> Result<String> {
        let thread = warp_thread(self.pid()?, view.warp);
        if self.prepare_focus_stop(view)? {
            let at = self.gpu()?.location(view)?;
            return Ok(format!("To get to CUDA {at}, type `continue`. Nothing will run.\n"));
        }
        let gpu = self.gpu()?;
        let (at, needs_lane) = (gpu.location(view)?, gpu.viewpoint(view.warp)? != view);
        gpu.focus_on_warp(view.warp);
        let mut steps = Vec::new();
        if self.known_threads.get(&thread.pid).is_none_or(|known| !known.contains_key(&thread.tid)) {
            steps.push("info threads".into());
        }
        steps.push(format!("thread {}", self.gdb_number(thread)));
        steps.extend(needs_lane.then(|| format!("set $lane = {}", view.lane)));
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
        self.settings.next_focus = self.dialect.lldb.then_some((warp_thread(self.pid()?, view.warp), view));
        Ok(self.dialect.lldb)
    }

    /// The stop that stands in for lldb's next resume. Unlike gdb, lldb takes one for a thread that it did not resume.
    pub(super) fn take_focus_stop(&mut self) -> Option<Report> {
        let (thread, view) = self.settings.next_focus.take()?;
        let gpu = self.gpu().ok()?;
        gpu.set_focus(view).ok()?;
        let line = gpu.announce_focus(false);
        self.console.extend(line);
        Some(Report::trap(thread, Reason::Exception("CUDA focus".into())))
    }

    /// The helper reads its probe before a command, so that the focus follows the user's `thread N`, and again after
    /// it, to learn whether the focus has moved.
    pub(super) fn meet_helper(&mut self) -> bool {
        let is_switching = std::mem::take(&mut self.settings.is_switching);
        if let (Some(warp), Ok(gpu), false) =
            (self.selected.and_then(|thread| warp_of(thread.tid)), self.gpu(), is_switching)
        {
            gpu.focus_on_warp(warp);
        }
        is_switching
    }
}
