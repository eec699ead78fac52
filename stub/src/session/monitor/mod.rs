//! `monitor` commands.

mod focus;
mod inspect;
mod settings;

use anyhow::{Context, Result};
pub(super) use focus::Switch;
use gpu_target::Gpu;
use protocol_ext::monitor::Command;
use protocol_ext::reply::hex;

use super::dumping::Polling;
use super::{Reply, Session, ok};
use crate::gpu::GpuSide;
use crate::log;

/// The GPU commands, which the helpers list too.
pub const GPU_HELP: &str = include_str!("help.txt");
const OTHER_HELP: &str = "  set debug 0|1                   Log what the stub does
  set remote-debug 0|1            Log every packet
  exit                            Quit warpstub
";

impl Session<'_> {
    pub(super) fn monitor(&mut self, line: &str) -> Result<Reply> {
        self.switch.is_pending = false;
        // gdb shows an error reply only as "Protocol error with Rcmd", so a mistake is told as text.
        let output = Command::parse(line).map_err(Into::into).and_then(|command| self.execute(command));
        let text = self.take_console() + &output.unwrap_or_else(|error| format!("warpstub: {error:#}\n"));
        if std::mem::take(&mut self.polling) == Polling::Used {
            self.console = text;
            return Ok(None);
        }
        // At Ctrl-C gdb leaves after one packet, and would take a second for the reply to its next request.
        if self.is_gdb && !text.is_empty() {
            return Ok(Some(hex(text)));
        }
        self.print(&text);
        ok()
    }

    fn side(&mut self) -> Result<&mut GpuSide> {
        let pid = self.pid()?;
        self.debugger
            .sides
            .get_mut(&pid)
            .context("the GPU is not being debugged: there is no NVIDIA driver, or --gpu=off was given")
    }

    /// This wakes a dormant one.
    pub(super) fn gpu(&mut self) -> Result<&mut Gpu> {
        self.debugger.wake(self.pid()?)?;
        Ok(&mut self.side()?.gpu)
    }

    fn execute(&mut self, command: Command) -> Result<String> {
        let switched =
            |what: &str, is_on: bool| format!("{what} output {}.\n", if is_on { "enabled" } else { "disabled" });
        Ok(match command {
            Command::Help => format!("The following monitor commands are supported:\n{GPU_HELP}{OTHER_HELP}"),
            Command::Exit => {
                self.must_exit = true;
                String::new()
            }
            Command::Debug(is_on) => {
                log::show_debug(is_on);
                switched("Debug", is_on)
            }
            Command::PacketDebug(is_on) => {
                log::show_packets(is_on);
                switched("Protocol debug", is_on)
            }
            Command::SoloHint => {
                let is_passing = !self.is_non_stop;
                let gpu = &mut self.side()?.gpu;
                gpu.hint_solo();
                gpu.hint_passing(is_passing);
                String::new()
            }
            Command::Status => {
                let gpu = self.gpu()?;
                gpu.explain_fault().into_iter().chain(gpu.announce_focus(true)).collect()
            }
            Command::Explain => self.pid().map(|pid| crate::report::explain(self.debugger, pid))?,
            Command::Record { limit, file } => self.order_recording(&file, limit)?,
            Command::News => String::new(),
            Command::ShowFocus(axes) => self.show_focus(&axes)?,
            Command::Focus { coordinates, by_helper } => {
                let wanted = self.selection(&coordinates)?;
                let view = self.gpu()?.select(wanted)?;
                if by_helper { self.switch_focus(view)? } else { self.give_directions(view)? }
            }
            Command::Info(table, filter) => self.table(table, &filter)?.to_string(),
            Command::Lane(coordinates) => self.describe_lane(&coordinates)?,
            Command::Print(expression) => self.print_in_lanes(&expression)?,
            Command::Address(space, address) => self.translate_address(space, address)?,
            Command::Disassemble { address, count } => self.disassemble(address, count)?,
            Command::Dump(kind, file) => self.write_dump(self.pid()?, kind, file.as_deref())?,
            Command::Arm(is_wanted) => self.set_arming(is_wanted)?,
            Command::Condition { place, expression } => self.set_condition(&place, expression.as_deref())?,
            Command::Autostep { place, count, counts_instructions } => {
                self.add_autostep(place.as_deref(), count, counts_instructions)?
            }
            Command::ChangeAutosteps(change, numbers) => self.change_autosteps(change, &numbers)?,
            Command::Set(setting) => self.change_setting(setting),
            Command::Show(name) => self.show_settings(name.as_deref())?,
        })
    }
}
