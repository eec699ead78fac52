//! A range of source lines as a user gives it, and the instructions that come from it.

use std::collections::BTreeSet;
use std::fmt;
use std::ops::RangeInclusive;
use std::path::Path;
use std::str::FromStr;

use cuda_code::cubin::debug_info::Value;
use cuda_code::cubin::lines::Position;
use cuda_code::sass::INSTRUCTION_SIZE;
use gimli::constants::{DW_AT_call_file, DW_AT_call_line};

use super::code::Code;
use crate::cubin::Cubin;
use crate::error::{Error, Result};

/// Lines of one file, written `A-B`, `A` or `FILE:A-B`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct LineRange {
    /// As much of the end of the path as the user gave. With none it is the kernel's own file.
    file: Option<String>,
    lines: RangeInclusive<u64>,
}

impl FromStr for LineRange {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (file, numbers) = text.rsplit_once(':').map_or((None, text), |(file, numbers)| (Some(file), numbers));
        let (first, last) = numbers.split_once('-').unwrap_or((numbers, numbers));
        match (first.parse(), last.parse(), file) {
            (Ok(first @ 1..), Ok(last), _) if last < first && last > 0 => Err(Error::Request(format!(
                "the range runs backwards; give the first line first, as in {last}-{first}"
            ))),
            (Ok(first @ 1..), Ok(last @ 1..), file) if file != Some("") => {
                Ok(Self { file: file.map(String::from), lines: first..=last })
            }
            _ => Err(Error::Request("expected lines from 1, such as 20-35, 20 or kernel.cu:20-35".into())),
        }
    }
}

impl fmt::Display for LineRange {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.lines.start(), self.lines.end()) {
            (first, last) if first == last => write!(formatter, "line {first}"),
            (first, last) => write!(formatter, "lines {first}-{last}"),
        }?;
        self.file.iter().try_for_each(|file| write!(formatter, " of {file}"))
    }
}

/// The path that a file was compiled under.
fn path_of(cubin: &Cubin, file: usize) -> &str {
    cubin.lines.originals.get(&file).unwrap_or(&cubin.lines.files[file])
}

fn name_of(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

impl LineRange {
    /// The offsets of the instructions that come from these lines, or from calls that are inlined there. Those of other
    /// kernels than `kernel` are left out. It is an error if there are none.
    pub(crate) fn offsets(&self, kernel: &Code) -> Result<BTreeSet<u64>> {
        let cubin = &kernel.image.cubin;
        let own = kernel.function().map_or(&[][..], |function| cubin.lines.within(&function.range));
        let own: Vec<Position> =
            own.iter().filter_map(|span| cubin.lines.with_call_sites(span.position).last()).collect();
        let Some(own_file) = own.first().map(|position| path_of(cubin, position.file)) else {
            return Err(Error::Request("the kernel has no line information; compile it with -lineinfo or -G".into()));
        };
        let wanted = self.file.as_deref().unwrap_or(own_file);
        let is_wanted_file = |file| Path::new(path_of(cubin, file)).ends_with(wanted);
        let is_chosen = |file, line| self.lines.contains(&line) && is_wanted_file(file);

        let spans = cubin.lines.spans.iter();
        let spans =
            spans.filter(|span| cubin.lines.with_call_sites(span.position).any(|at| is_chosen(at.file, at.line)));
        // A build with -G describes its inlined calls here, and not in the line table.
        let info = &cubin.debug_info;
        let calls = (0..info.entries.len()).filter(|&entry| {
            matches!((info.own(entry, DW_AT_call_file), info.number(entry, DW_AT_call_line)),
                (Some(&Value::File(file)), Some(line)) if is_chosen(file, line))
        });
        let ranges = spans.map(|span| &span.range).chain(calls.flat_map(|call| &info.entries[call].code));
        let may_run = |&offset: &u64| {
            cubin.function_at(offset).is_some_and(|found| !found.is_kernel || found.range.contains(&kernel.offset))
        };
        let offsets: BTreeSet<u64> =
            ranges.flat_map(|range| range.clone().step_by(INSTRUCTION_SIZE as usize).take_while(may_run)).collect();
        if !offsets.is_empty() {
            return Ok(offsets);
        }

        let files = 0..cubin.lines.files.len();
        Err(Error::Request(if files.clone().any(is_wanted_file) {
            let lines = own.iter().filter(|at| path_of(cubin, at.file) == own_file).map(|at| at.line);
            let (first, last) = (lines.clone().min().unwrap_or(0), lines.max().unwrap_or(0));
            format!("the kernel has no code at {self}; its own lines are {}:{first}-{last}", name_of(own_file))
        } else {
            let names: BTreeSet<&str> = files.map(|file| name_of(path_of(cubin, file))).collect();
            format!("the kernel's module has no file `{wanted}`; it has {}", Vec::from_iter(names).join(", "))
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_forms_of_a_range() {
        let shown = |text: &str| text.parse::<LineRange>().map(|range| range.to_string());
        assert_eq!(shown("7"), Ok("line 7".into()));
        assert_eq!(shown("7-9"), Ok("lines 7-9".into()));
        assert_eq!(shown("a-b/c:d.cu:7-9"), Ok("lines 7-9 of a-b/c:d.cu".into()));
        for bad in ["", "0", "0-3", "3-0", "3-", "-3", "9-7", ":7", "a.cu", "a.cu:", "1-2-3", "99999999999999999999"] {
            assert!(shown(bad).is_err(), "{bad}");
        }
    }
}
