//! `.debug_line`, with the extension by which `-lineinfo` records inlined calls.

use std::collections::HashMap;
use std::ops::Range;

use gimli::{DebugLine, DebugLineOffset, LineInstruction, LineRow, LittleEndian, Reader as _};

use super::reader::{Reader, index_containing, reader};

const SET_INLINE_CONTEXT: u8 = 0x90;
const SET_INLINE_NAME: u8 = 0x91;
/// Real chains are a few dozen calls long.
const MAX_INLINE_DEPTH: usize = 200;

/// A place in the source.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Position {
    /// An index into [`Lines::files`].
    pub file: usize,
    /// The line's number, from 1.
    pub line: u64,
    /// The inlined call that it is in, as an index into [`Lines::calls`].
    pub inside: Option<usize>,
}

/// A call whose callee the compiler has inlined.
#[derive(Debug)]
pub struct InlinedCall {
    /// The callee's mangled name.
    pub name: String,
    /// Where the call is.
    pub site: Position,
    depth: usize,
}

/// A run of instructions that come from one place in the source.
#[derive(Debug)]
pub struct Span {
    /// The instructions' offsets.
    pub range: Range<u64>,
    /// The place that they come from.
    pub position: Position,
}

/// The line table of a cubin.
#[derive(Debug, Default)]
pub struct Lines {
    /// The paths of the source files.
    pub files: Vec<String>,
    /// The paths that files were compiled under, for those whose entry in `files` names a copy.
    pub originals: HashMap<usize, String>,
    /// The files that have no time and no size, because the compiler read them from a string, as indices into `files`.
    pub unstamped: Vec<usize>,
    /// The inlined calls. Each comes after the one that it is in.
    pub calls: Vec<InlinedCall>,
    /// The spans, in order of address. They do not overlap.
    pub spans: Vec<Span>,
    /// Indices into `files`, by line program and the file's number in it.
    file_numbers: HashMap<(usize, u64), usize>,
    /// The file of rows that name none.
    implied_file: Option<usize>,
}

impl Lines {
    pub(super) fn parse(section: &[u8], strings: &[u8]) -> Self {
        Self::default().with_programs(section, strings)
    }

    /// Reads `.nv_debug_line_sass`, whose lines are those of the PTX.
    pub(super) fn of_ptx(section: &[u8]) -> Self {
        Self { files: vec![String::new()], implied_file: Some(0), ..Self::default() }.with_programs(section, &[])
    }

    fn with_programs(self, section: &[u8], strings: &[u8]) -> Self {
        let (mut lines, mut offset) = (self, 0);
        while offset < section.len() {
            match lines.parse_program(section, offset, strings) {
                Ok(size) => offset += size,
                Err(error) => {
                    tracing::debug!(%error, "the rest of the line table is unreadable");
                    break;
                }
            }
        }
        lines.spans.sort_by_key(|span| span.range.start);
        lines.spans.dedup_by(|later, earlier| later.range.start < earlier.range.end);
        lines
    }

    pub(super) fn file_index(&self, program: usize, number: u64) -> Option<usize> {
        self.file_numbers.get(&(program, number)).copied()
    }

    /// The place in the source that the instruction at `offset` comes from.
    pub fn position(&self, offset: u64) -> Option<Position> {
        index_containing(&self.spans, offset, |span| &span.range).map(|index| self.spans[index].position)
    }

    /// A position, and then those of the inlined calls that it is in.
    pub fn with_call_sites(&self, position: impl Into<Option<Position>>) -> impl Iterator<Item = Position> + Clone {
        std::iter::successors(position.into(), |inner| Some(self.calls[inner.inside?].site))
    }

    /// The spans that start in `range`.
    pub fn within(&self, range: &Range<u64>) -> &[Span] {
        let first_from = |offset| self.spans.partition_point(|span| span.range.start < offset);
        &self.spans[first_from(range.start)..first_from(range.end.max(range.start))]
    }

    fn add_files(&mut self, header: &gimli::LineProgramHeader<Reader>) {
        let text = |value| match value {
            gimli::AttributeValue::<Reader>::String(text) => text.to_string_lossy().into_owned(),
            _ => String::new(),
        };
        for (file, number) in header.file_names().iter().zip(1..) {
            let directory = file.directory(header).map(text).unwrap_or_default();
            let path = std::path::Path::new(&directory).join(text(file.path_name()));
            self.file_numbers.insert((header.offset().0, number), self.files.len());
            self.unstamped.extend((file.timestamp() == 0 && file.size() == 0).then_some(self.files.len()));
            self.files.push(path.to_string_lossy().into_owned());
        }
    }

    /// Adds one line program, and returns its size.
    fn parse_program(&mut self, section: &[u8], offset: usize, strings: &[u8]) -> gimli::Result<usize> {
        let mut program = DebugLine::new(section, LittleEndian).program(DebugLineOffset(offset), 8, None, None)?;
        let header = program.header().clone();
        self.add_files(&header);
        // Where inlined calls are recorded, the header ends with the offset of their names among the strings.
        let before_program = &section[..header.raw_program_buf().offset_from(reader(section))];
        let names = before_program.last_chunk().and_then(|base| strings.get(u32::from_le_bytes(*base) as usize..));

        let (mut row, mut instructions) = (LineRow::new(&header), header.instructions());
        let mut sequence: Vec<(u64, Option<Position>)> = Vec::new();
        let (mut caller_row, mut name, mut known_calls) = (0, 0, HashMap::new());
        while let Some(instruction) = instructions.next_instruction(&header)? {
            if let LineInstruction::UnknownExtended(operation, mut operands) = instruction {
                if operation.0 == SET_INLINE_CONTEXT {
                    caller_row = operands.read_uleb128()? as usize;
                }
                if [SET_INLINE_CONTEXT, SET_INLINE_NAME].contains(&operation.0) {
                    name = operands.read_uleb128()? as usize;
                }
                continue;
            }
            if !row.execute(instruction, &mut program)? {
                continue;
            }
            if let Some(&(start, Some(position))) = sequence.last().filter(|(start, _)| *start < row.address()) {
                self.spans.push(Span { range: start..row.address(), position });
            }
            let site = caller_row.checked_sub(1).and_then(|index| sequence.get(index)?.1);
            let inside = site.and_then(|site| {
                *known_calls.entry((caller_row, name)).or_insert_with(|| {
                    let name = reader(names?.get(name..)?).read_null_terminated_slice().ok()?;
                    self.add_call(name.to_string_lossy().into_owned(), site)
                })
            });
            let file = self.file_index(offset, row.file_index()).or(self.implied_file);
            let line = row.line().map_or(0, u64::from);
            sequence.push((row.address(), file.map(|file| Position { file, line, inside })));
            if row.end_sequence() {
                (sequence, caller_row, known_calls) = Default::default();
            }
            row.reset(&header);
        }
        Ok(header.unit_length() + usize::from(header.format().initial_length_size()))
    }

    pub(crate) fn add_call(&mut self, name: String, site: Position) -> Option<usize> {
        let depth = site.inside.map_or(0, |outer| self.calls[outer].depth + 1);
        (depth < MAX_INLINE_DEPTH).then(|| {
            self.calls.push(InlinedCall { name, site, depth });
            self.calls.len() - 1
        })
    }
}
