//! The text of source files, or of the copies that a dump or a recording has.

use crate::findings;
use crate::modules::source_text::{line_of, text_of};
use crate::state::machine::Machine;

fn path_to_read(machine: &Machine, path: &str) -> String {
    machine.source_copy(path).unwrap_or(path.into())
}

pub(crate) fn read_source(machine: &Machine, path: &str) -> Option<String> {
    text_of(&path_to_read(machine, path))
}

pub(super) fn source_line(machine: &Machine, frame: &findings::Frame) -> Option<String> {
    line_of(&path_to_read(machine, frame.file.as_ref()?), frame.line?)
}
