//! Launch stubs: the host functions that a compiler makes for kernels, under the kernels' own names and lines.
//! A breakpoint on a kernel lands in its stub too, where nobody wants to stop.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use object::{Object, ObjectSymbol, SymbolKind};

use crate::host::libraries::{self, Elf};
use crate::host::procfs;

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
    /// By the range of the code mapping.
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
                libraries::inspect(&procfs::path_in(tid, &first.name), |elf| {
                    scan(elf, libraries::load_bias(elf, first.range.start)?)
                })
            });
            self.files.push((code.range.clone(), stubs.unwrap_or_default()));
        }
        self.files.iter().flat_map(|(_, stubs)| stubs).find(|stub| stub.range.contains(&address)).cloned()
    }
}

fn scan(elf: &Elf, bias: u64) -> Option<Vec<LaunchStub>> {
    elf.section_by_name(super::FATBIN_SECTION)?;
    let functions = elf.symbols().chain(elf.dynamic_symbols()).filter(|symbol| symbol.kind() == SymbolKind::Text);
    let functions: HashMap<&str, Range<u64>> = functions
        .filter_map(|symbol| {
            let start = bias.wrapping_add(symbol.address());
            Some((symbol.name().ok()?, start..start.checked_add(symbol.size())?))
        })
        .collect();
    let kernels: HashSet<&str> = functions.keys().flat_map(|name| nvcc_kernels(name)).collect();
    let kernel_of = |name: &str| if kernels.contains(name) { Some(name.to_owned()) } else { clang_kernel(name) };
    Some(
        functions
            .iter()
            .filter_map(|(name, range)| Some(LaunchStub { kernel: kernel_of(name)?, range: range.clone() }))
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
