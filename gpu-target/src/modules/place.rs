//! Places in GPU code, as a user names them to the stub. A client's own breakpoints arrive as addresses instead.

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;

use cuda_code::cubin::lines::Position;
use cuda_code::names;
use cuda_code::sass::INSTRUCTION_SIZE;

use super::code::Code;
use crate::cubin::Cubin;
use crate::error::{Error, Result};

/// A place, which need not be loaded yet.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Place {
    /// A file, by as much of the end of its path as the user gave, and a line.
    Line(String, u64),
    /// Every instance of a function or template.
    Function(String),
    /// A stable address, as the client shows it.
    Address(u64),
}

/// How much code, from a place on.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Extent {
    Lines(u64),
    Instructions(u64),
}

impl FromStr for Place {
    type Err = Error;

    /// A line alone has an empty file name, for the caller to fill in.
    fn from_str(text: &str) -> Result<Self, Error> {
        let (file, line) = text.rsplit_once(':').unwrap_or(("", text));
        let address = text.strip_prefix("*0x").and_then(|digits| u64::from_str_radix(digits, 16).ok());
        let is_name = text.starts_with(|first: char| first.is_alphabetic() || "_(".contains(first))
            && !text.replace("...", "").contains('.');
        let function = is_name.then(|| Self::Function(text.into()));
        let place =
            address.map(Self::Address).or(line.parse().ok().map(|line| Self::Line(file.into(), line))).or(function);
        place.ok_or_else(|| Error::Request(format!("`{text}` is not a place; give FILE:LINE, FUNCTION or *0xADDRESS")))
    }
}

impl fmt::Display for Place {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Line(file, line) => write!(formatter, "{file}:{line}"),
            Self::Function(name) => formatter.write_str(name),
            Self::Address(address) => write!(formatter, "*{address:#x}"),
        }
    }
}

impl fmt::Display for Extent {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (&count, unit) = match self {
            Self::Lines(count) => (count, "line"),
            Self::Instructions(count) => (count, "instruction"),
        };
        write!(formatter, "{count} {unit}{}", if count == 1 { "" } else { "s" })
    }
}

/// The position of an instruction, then those of the inlined calls that it is in.
fn positions(cubin: &Cubin, offset: u64) -> impl Iterator<Item = Position> {
    cubin.lines.with_call_sites(cubin.lines.position(offset))
}

impl Place {
    /// Whether the instruction at `code` belongs to this place.
    pub(crate) fn holds(&self, code: &Code) -> bool {
        let cubin = &code.image.cubin;
        match self {
            Self::Address(address) => code.address() == *address,
            Self::Line(file, line) => positions(cubin, code.offset)
                .any(|at| at.line == *line && std::path::Path::new(&cubin.lines.files[at.file]).ends_with(file)),
            Self::Function(wanted) => {
                let inlined =
                    positions(cubin, code.offset).filter_map(|at| Some(cubin.lines.calls[at.inside?].name.as_str()));
                let info = &cubin.debug_info;
                let described = info.scopes_at(code.offset).into_iter().filter_map(|scope| info.linkage_name(scope));
                let own = code.function().map(|function| function.name.as_str());
                own.into_iter().chain(inlined).chain(described).any(|name| names::is_name_of(wanted, name))
            }
        }
    }

    /// The addresses of its instructions in the image that `anywhere` is in.
    pub(crate) fn instructions(&self, extent: Extent, anywhere: &Code) -> BTreeSet<u64> {
        let cubin = &anywhere.image.cubin;
        let mut found = BTreeSet::new();
        for (function, &body) in cubin.functions.iter().zip(&anywhere.image.shadow.bodies) {
            let offsets = || function.range.clone().step_by(INSTRUCTION_SIZE as usize);
            let first = match self {
                Self::Function(wanted) => names::is_name_of(wanted, &function.name).then_some(body),
                _ => offsets().find(|&offset| self.holds(&Code { offset, ..anywhere.clone() })),
            };
            match (extent, self) {
                (Extent::Instructions(count), _) => {
                    found.extend(
                        offsets().filter(|&offset| first.is_some_and(|first| offset >= first)).take(count as usize),
                    );
                }
                // The first of the lines may have no code.
                (Extent::Lines(count), Self::Line(file, line)) => {
                    let is_in_file = |at: &Position| std::path::Path::new(&cubin.lines.files[at.file]).ends_with(file);
                    let lines = *line..line.saturating_add(count);
                    found.extend(offsets().filter(|&offset| {
                        positions(cubin, offset).any(|at| lines.contains(&at.line) && is_in_file(&at))
                    }));
                }
                (Extent::Lines(count), _) => {
                    let Some(start) = first.and_then(|first| positions(cubin, first).last()) else { continue };
                    let is_inside = |at: Position| {
                        at.file == start.file && (start.line..start.line.saturating_add(count)).contains(&at.line)
                    };
                    found.extend(offsets().filter(|&offset| positions(cubin, offset).any(is_inside)));
                }
            }
        }
        found.into_iter().map(|offset| anywhere.address_of(offset)).collect()
    }
}
