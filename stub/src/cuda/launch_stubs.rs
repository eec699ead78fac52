//! Launch stubs: the host functions that a compiler makes for kernels, under the kernels' own names and lines.
//! A breakpoint on a kernel lands in its stub too, where nobody wants to stop.

use std::collections::HashSet;
use std::ops::Range;

use gpu_target::waiting::run_beside;
use object::elf::STT_FUNC;
use object::read::elf::Sym;
use object::{Object, ObjectSection, StringTable};

use super::embedded::FATBIN_SECTION;
use crate::os::elf::{self, Elf};
use crate::os::procfs;

const MARKER: &str = "__device_stub_";

#[derive(Debug, Clone)]
pub struct LaunchStub {
    pub range: Range<u64>,
    /// The kernel's mangled name.
    pub kernel: String,
}

/// The stubs of each file, found when a breakpoint first lands in it.
#[derive(Debug, Default)]
pub struct LaunchStubs {
    /// Each file is known by the range of its code mapping.
    files: Vec<(Range<u64>, Vec<LaunchStub>)>,
}

impl LaunchStubs {
    pub fn find(&mut self, tid: i32, address: u64) -> Option<LaunchStub> {
        if !self.files.iter().any(|(code, _)| code.contains(&address)) {
            let mappings = procfs::mappings(tid).ok()?;
            let code = mappings.iter().find(|mapping| mapping.range.contains(&address))?;
            let first = mappings
                .iter()
                .rfind(|first| first.name == code.name && first.offset == 0 && first.range.start <= address);
            let stubs = first.filter(|first| first.name.starts_with('/')).and_then(|first| {
                let path = procfs::path_in(tid, &first.name);
                run_beside(|| elf::inspect(&path, |elf| scan(elf, elf::load_bias(elf, first.range.start)?)))
            });
            self.files.push((code.range.clone(), stubs.unwrap_or_default()));
        }
        self.files.iter().flat_map(|(_, stubs)| stubs).find(|stub| stub.range.contains(&address)).cloned()
    }
}

fn scan(elf: &Elf, bias: u64) -> Option<Vec<LaunchStub>> {
    elf.section_by_name(FATBIN_SECTION)?;
    let tables = [elf.elf_symbol_table(), elf.elf_dynamic_symbol_table()];
    let functions = tables.into_iter().filter_map(|table| {
        // A framework has a million symbols, and through the file's cache each name would be a read of its own.
        let names = elf.section_by_index(table.string_section()).ok()?.data().ok()?;
        let names = StringTable::new(names, 0, names.len() as u64);
        Some(table.iter().filter(|symbol| symbol.st_type() == STT_FUNC).filter_map(move |symbol| {
            let start = bias.wrapping_add(symbol.st_value(elf.endian()));
            let name = std::str::from_utf8(symbol.name(elf.endian(), names).ok()?).ok()?;
            Some((name, start..start.checked_add(symbol.st_size(elf.endian()))?))
        }))
    });
    let functions: Vec<(&str, Range<u64>)> = functions.flatten().collect();
    let kernels: HashSet<&str> = functions.iter().flat_map(|(name, _)| nvcc_kernels(name)).collect();
    let kernel_of = |name: &str| if kernels.contains(name) { Some(name.to_owned()) } else { clang_kernel(name) };
    Some(
        functions
            .into_iter()
            .filter_map(|(name, range)| Some(LaunchStub { kernel: kernel_of(name)?, range }))
            .collect(),
    )
}

/// Splits a mangled name's `<length><identifier>` that starts with the marker: what is before, in and after it.
fn split_at_marker(name: &str) -> Option<(&str, &str, &str)> {
    let (before, marked) = name.split_at(name.find(MARKER)?);
    let head = before.trim_end_matches(|digit: char| digit.is_ascii_digit());
    let (identifier, tail) = marked.split_at_checked(before[head.len()..].parse().ok()?)?;
    Some((head, identifier.strip_prefix(MARKER)?, tail))
}

/// nvcc's stub has the kernel's name, and calls `__device_stub_<mangled name>`. That name is mangled even for an
/// `extern "C"` kernel, so the plain one is a candidate too.
fn nvcc_kernels(name: &str) -> impl Iterator<Item = &str> {
    let mangled = split_at_marker(name).map(|parts| parts.1).filter(|kernel| kernel.starts_with("_Z"));
    let plain = mangled.and_then(|mangled| {
        let rest = mangled[2..].trim_start_matches(|digit: char| digit.is_ascii_digit());
        rest.get(..mangled[2..mangled.len() - rest.len()].parse().ok()?)
    });
    mangled.into_iter().chain(plain)
}

/// clang's stub is named `__device_stub__<name>`.
fn clang_kernel(name: &str) -> Option<String> {
    let Some((head, identifier, tail)) = split_at_marker(name) else {
        return Some(name.strip_prefix(MARKER)?.strip_prefix('_')?.into());
    };
    let kernel = identifier.strip_prefix('_').filter(|_| !identifier.starts_with("_Z"))?;
    Some(format!("{head}{}{kernel}{tail}", kernel.len()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn kernels_are_named_from_their_stubs() {
        assert_eq!(nvcc_kernels("_Z25__device_stub__Z4fillPfmfPfmf").collect::<Vec<_>>(), ["_Z4fillPfmf", "fill"]);
        assert_eq!(clang_kernel("_Z25__device_stub__Z4fillPfmfPfmf"), None);
        assert_eq!(clang_kernel("_Z19__device_stub__fillPfmf").as_deref(), Some("_Z4fillPfmf"));
        assert_eq!(clang_kernel("__device_stub__fill").as_deref(), Some("fill"));
    }
}
