//! Whether gdb could find one of the sought words in a library. Where that is in doubt, it could.

use std::collections::HashMap;
use std::fs::File;
use std::os::unix::fs::FileExt;

use memchr::memmem::Finder;
use object::read::elf::{SectionHeader, Sym};
use object::{CompressionFormat, Object, ObjectSection};
use protocol_ext::request::SoughtWords;

use crate::cuda::publisher::interface::JIT_SYMBOLS;
use crate::os::elf::{Elf, inspect};
use crate::os::procfs;

/// With one of these, a library has symbols that a search of its own bytes does not find.
const SECTIONS_THAT_HIDE: [&str; 5] = [".gnu_debuglink", ".gnu_debugaltlink", ".gnu_debugdata", ".debug_sup", ".stab"];
const SECTIONS_WITH_NAMES: [&str; 5] = [".debug_str", ".debug_line_str", ".debug_line", ".debug_info", ".debug_types"];
/// This ends the name of a file to which debug information has been split off.
const SPLIT_FILE: &str = ".dwo";

/// How much of a library the client needs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Relevance {
    None,
    /// Only these values of [`JIT_SYMBOLS`], since a breakpoint may be in the code that the library compiles.
    JitInterface([u64; 2]),
    Whole,
    /// It has the name of a breakpoint's function or file.
    Place,
}

/// A range of a file, as its start and its size.
type Part = (u64, u64);

/// The names of a table of symbols, and the value of each defined symbol by its name's offset there.
struct Symbols {
    names: Part,
    values: HashMap<u64, u64>,
}

/// Unless `judges_small`, a library that gdb reads quickly is needed whole.
pub(super) fn relevance(tid: i32, path: &str, words: &SoughtWords, judges_small: bool) -> Relevance {
    let search = |path| inspect(path, |elf| search(elf, &File::open(path).ok()?, tid, words, judges_small));
    // The process may have left the folder to which a relative path belongs.
    path.starts_with('/').then(|| procfs::path_in(tid, path)).as_deref().and_then(search).unwrap_or(Relevance::Whole)
}

fn search(elf: &Elf, file: &File, tid: i32, words: &SoughtWords, judges_small: bool) -> Option<Relevance> {
    let (tables, sections) = (symbol_tables(elf)?, SECTIONS_WITH_NAMES.map(|name| elf.section_by_name(name)));
    let ranges: Vec<_> =
        sections.iter().flatten().map(|own| own.compressed_file_range().ok()).collect::<Option<_>>()?;
    let plain = ranges.iter().filter(|range| range.format == CompressionFormat::None);
    let debug_parts = Vec::from_iter(plain.map(|range| (range.offset, range.compressed_size)));
    let name_parts = Vec::from_iter(tables.iter().map(|table| table.names));
    let holds = |parts: &[Part], texts: &[String]| {
        parts.iter().try_fold(false, |is_found, &part| Some(is_found || find(file, part, texts, Some)?.is_some()))
    };
    let value_of = |names: &[String]| {
        let ended = Vec::from_iter(names.iter().map(|name| format!("{name}\0")));
        let values = tables.iter().map(|table| find(file, table.names, &ended, |at| table.values.get(&at).copied()));
        Some(values.collect::<Option<Vec<_>>>()?.into_iter().flatten().next())
    };
    if holds(&name_parts, &words.places)? || holds(&debug_parts, &words.places)? {
        return Some(Relevance::Place);
    }

    // A condition's words are short, so they count only as the whole name of a global.
    let mangled =
        words.conditions.iter().flat_map(|word| ["_Z", "_ZL"].map(|start| format!("{start}{}{word}", word.len())));
    let in_debug = words.conditions.iter().map(String::as_str).chain([SPLIT_FILE]).map(|word| format!("{word}\0"));
    let is_needed = !(judges_small || is_large(elf))
        || debug_parts.len() < ranges.len()
        || has_hidden_symbols(elf, tid, words)?
        || holds(&debug_parts, &Vec::from_iter(in_debug))?
        || holds(&name_parts, &Vec::from_iter(mangled))?
        || value_of(&words.conditions)?.is_some();
    if is_needed {
        return Some(Relevance::Whole);
    }
    let [function, descriptor] = JIT_SYMBOLS.map(|name| value_of(&[name.into()]));
    Some(function?.zip(descriptor?).map_or(Relevance::None, |both| Relevance::JitInterface(both.into())))
}

fn is_large(elf: &Elf) -> bool {
    const LARGE: u64 = 1 << 20;
    let size = |name| elf.section_by_name(name).map_or(0, |section| section.size());
    [".dynsym", ".symtab", ".debug_info"].into_iter().any(|name| size(name) >= LARGE)
}

fn has_hidden_symbols(elf: &Elf, tid: i32, words: &SoughtWords) -> Option<bool> {
    let hides = |name: &str| SECTIONS_THAT_HIDE.contains(&name) || name.starts_with(".zdebug");
    let has_debug_file = elf.build_id().ok()?.map(const_hex::encode).is_some_and(|id| {
        let file =
            id.split_at_checked(2).map(|(folder, rest)| format!("/usr/lib/debug/.build-id/{folder}/{rest}.debug"));
        file.is_some_and(|path| procfs::path_in(tid, &path).exists())
            || words.build_ids.iter().any(|start| id.starts_with(start))
    });
    Some(has_debug_file || elf.sections().any(|section| section.name().is_ok_and(hides)))
}

/// Returns `None` if the file has no table, as when its section headers have been stripped.
fn symbol_tables(elf: &Elf) -> Option<Vec<Symbols>> {
    let (endian, tables) = (elf.endian(), [elf.elf_dynamic_symbol_table(), elf.elf_symbol_table()]);
    let symbols = tables.into_iter().filter(|table| !table.is_empty()).map(|table| {
        let names = elf.elf_section_table().section(table.string_section()).ok()?.file_range(endian)?;
        let defined = table.iter().filter(|symbol| !symbol.is_undefined(endian));
        Some(Symbols {
            names,
            values: defined.map(|symbol| (symbol.st_name(endian).into(), symbol.st_value(endian))).collect(),
        })
    });
    symbols.collect::<Option<Vec<_>>>().filter(|all| !all.is_empty())
}

/// The first result of `accept` for an offset at which a part of a file has one of `texts`. The outer `None` is for a file
/// that cannot be read. It is read in pieces, since it can be larger than the stub should ever be.
fn find(
    file: &File,
    (start, size): Part,
    texts: &[String],
    accept: impl Fn(u64) -> Option<u64>,
) -> Option<Option<u64>> {
    const PIECE: u64 = 1 << 18;
    let Some(overlap) = texts.iter().map(|text| text.len() as u64).max() else { return Some(None) };
    let (finders, mut piece) = (Vec::from_iter(texts.iter().map(Finder::new)), Vec::new());
    for offset in (0..size).step_by(PIECE as usize) {
        piece.resize((size - offset).min(PIECE + overlap) as usize, 0);
        file.read_exact_at(&mut piece, start.checked_add(offset)?).ok()?;
        let mut places = finders.iter().flat_map(|finder| finder.find_iter(&piece));
        if let Some(found) = places.find_map(|at| accept(offset + at as u64)) {
            return Some(Some(found));
        }
    }
    Some(None)
}
