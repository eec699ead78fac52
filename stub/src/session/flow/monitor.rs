//! Carrying out `monitor` commands.

use anyhow::{Result, ensure};
use protocol_ext::monitor::{Command, DumpKind};
use protocol_ext::reply::hex;

use super::{Session, Stage};
use crate::log;
use crate::report::examine::{self, Samples};
use crate::session::monitor::{CurrentProcess, GPU_HELP, focus, inspect, settings};
use crate::session::reply::{Reply, ok, text};

const OTHER_HELP: &str = "  set debug 0|1                   Log what the stub does
  set remote-debug 0|1            Log every packet
  exit                            Quit warpstub
";

fn switched(what: &str, is_on: bool) -> String {
    format!("{what} output {}.\n", if is_on { "enabled" } else { "disabled" })
}

impl Session<'_> {
    pub(super) fn monitor(&mut self, line: &str) -> Result<Reply> {
        self.synthetic.focus_switch.end();
        // gdb shows an error reply only as "Protocol error with Rcmd", so a mistake is told as text.
        let result = Command::parse(line).map_err(Into::into).and_then(|command| self.execute(command));
        let result = self.debugger.ensure_dump_is_unchanged().and(result);
        let output = self.take_console() + &result.unwrap_or_else(|error| format!("warpstub: {error:#}\n"));
        if self.dump_progress.end_command() {
            self.console.write(output);
            return Ok(None);
        }
        if self.profile.needs_output_in_one_packet() && !output.is_empty() {
            return text(hex(output));
        }
        self.connection.print(&output);
        ok()
    }

    pub(super) fn write_dump(&mut self, pid: i32, kind: DumpKind, pattern: Option<&str>) -> Result<String> {
        self.dump_progress.write_dump(self.debugger, (&mut self.connection, &self.profile), pid, kind, pattern)
    }

    fn execute(&mut self, command: Command) -> Result<String> {
        let current = &mut CurrentProcess::new(self.debugger, &self.threads);
        Ok(match command {
            Command::Help => format!("The following monitor commands are supported:\n{GPU_HELP}{OTHER_HELP}"),
            Command::Exit => {
                self.stage = Stage::MustExit;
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
                let gpu = current.cuda()?.gpu_mut();
                gpu.hint_solo();
                gpu.hint_passing(!self.run.is_non_stop());
                String::new()
            }
            Command::Status => {
                let gpu = current.gpu()?;
                gpu.explain_fault().into_iter().chain(gpu.announce_focus(true)).collect()
            }
            Command::Explain => {
                let pid = current.pid()?;
                crate::report::describe_process(&examine::process(self.debugger, pid, Samples::One))
            }
            Command::PythonStacks => {
                ensure!(!current.debugger().target().is_file(), "a dump or a recording has no Python stacks");
                let pid = current.pid()?;
                crate::report::describe_python(&examine::threads(self.debugger.tracer_mut(), pid))
            }
            Command::Record { limit, file } => {
                ensure!(!current.debugger().target().is_file(), "only a live program can be recorded");
                ensure!(!self.run.is_non_stop(), "recording needs all-stop mode");
                let pid = current.pid()?;
                self.recording.request(current.gpu()?, pid, &file, limit)?
            }
            Command::News => self.console.take_news(),
            Command::ShowFocus(axes) => focus::show(current, &axes)?,
            Command::Focus { coordinates, by_helper } => {
                let wanted = current.selection(&coordinates)?;
                let view = current.gpu()?.select(wanted)?;
                let move_focus = if by_helper { focus::switch } else { focus::give_directions };
                move_focus(current, &self.profile, &mut self.synthetic.focus_switch, view)?
            }
            Command::Info(table, filter) => inspect::table(current, table, &filter)?.to_string(),
            Command::Lane(coordinates) => inspect::describe_lane(current, &coordinates)?,
            Command::Print(expression) => inspect::print_in_lanes(current, &expression)?,
            Command::Statistics(array) => current.gpu()?.summarise_array(&array.parse()?)?,
            Command::Save { array, file } => inspect::save_array(current, &array, &file)?,
            Command::Address(space, address) => inspect::translate_address(current, space, address)?,
            Command::Disassemble { address, count } => inspect::disassemble(current, address, count)?,
            Command::Dump(kind, file) => self.write_dump(self.pid()?, kind, file.as_deref())?,
            Command::Arm(is_wanted) => settings::set_arming(current, is_wanted)?,
            Command::ArmFor(kernel) => settings::arm_for_kernel(current, kernel)?,
            Command::Condition { place, expression } => {
                settings::set_condition(current, &place, expression.as_deref())?
            }
            Command::Autostep { place, count, counts_instructions } => {
                settings::add_autostep(current, place.as_deref(), count, counts_instructions)?
            }
            Command::ChangeAutosteps(change, numbers) => settings::change_autosteps(current, change, &numbers)?,
            Command::Set(setting) => settings::change_setting(current, setting),
            Command::Show(name) => settings::show_settings(current, name.as_deref())?,
        })
    }
}
