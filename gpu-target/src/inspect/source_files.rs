//! The text of source files.

use crate::findings;
use crate::state::machine::Machine;

/// The text of a source file. A dump can name any path, so only plain files of a likely size are read.
pub(crate) fn read_source(machine: &Machine, path: &str) -> Option<String> {
    const LARGEST: u64 = 4 << 20;
    let path = machine.source_copy(path).unwrap_or(path.into());
    std::fs::metadata(&path).ok().filter(|file| file.is_file() && (1..LARGEST).contains(&file.len()))?;
    Some(String::from_utf8_lossy(&std::fs::read(path).ok()?).into_owned())
}

pub(super) fn source_line(machine: &Machine, frame: &findings::Frame) -> Option<String> {
    let text = read_source(machine, frame.file.as_ref()?)?;
    Some(text.lines().nth(frame.line?.checked_sub(1)? as usize)?.trim().into())
}
