//! The shadow's line table.

use gimli::write::{Address, LineProgram, LineString};

use super::builder::Builder;
use super::unwinding::ENCODING;

impl Builder<'_> {
    pub(super) fn add_files(&mut self) {
        let string = |text: &str| LineString::String(text.into());
        let (name, directory) = self.source();
        let mut program = LineProgram::new(ENCODING, Default::default(), string(directory), None, string(name), None);
        let add = |path: &String| {
            // Files beside the compiler's working directory keep their short names, as on the host side.
            let relative =
                path.strip_prefix(directory).and_then(|rest| rest.strip_prefix('/')).filter(|_| !directory.is_empty());
            let path = Some(relative.unwrap_or(path)).filter(|path| !path.is_empty())?;
            Some(program.add_file(string(path), program.default_directory(), None))
        };
        self.files = self.cubin.lines.files.iter().map(add).collect();
        self.dwarf.unit.line_program = program;
    }

    pub(super) fn add_line_rows(&mut self) {
        for (function, &body) in self.cubin.functions.iter().zip(&self.bodies) {
            let (start, spans) = (function.range.start, self.cubin.lines.within(&function.range));
            let Some(first) = spans.first() else { continue };
            let mut rows: Vec<_> = spans.iter().map(|span| (span.range.start, span.position)).collect();
            rows[0].0 = start;
            // gdb takes the second row for the end of the prologue, and lldb the one that is flagged.
            let at = rows.partition_point(|row| row.0 < body).max(1);
            if rows.get(at).is_none_or(|row| row.0 != body) {
                rows.insert(at, (body, self.cubin.lines.position(body).unwrap_or(first.position)));
            }

            let address = Address::Constant(self.address(start));
            let program = &mut self.dwarf.unit.line_program;
            program.begin_sequence(Some(address));
            for (index, (offset, position)) in rows.into_iter().enumerate() {
                let Some(file) = self.files[position.file] else { continue };
                let row = program.row();
                (row.address_offset, row.file, row.line) = (offset - start, file, position.line.min(i32::MAX as u64));
                row.prologue_end = index == at;
                program.generate_row();
            }
            program.end_sequence(function.range.end - start);
        }
    }
}
