//! Searching a process's heaps for strings, among which is the source of a kernel that it compiled.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use gpu_target::ProgramStrings;
use gpu_target::waiting::run_beside;

use crate::os::procfs;

/// Longer strings are not found.
const LONGEST: usize = 1 << 20;
const PIECE: usize = 16 << 20;
/// Small objects are in the heap and in small mappings, so those come first, and huge arrays may be left out.
const MOST_BYTES: u64 = 1 << 30;

#[derive(Debug)]
pub(super) struct Heaps {
    pub pid: i32,
}

impl ProgramStrings for Heaps {
    fn with_word(&self, word: &str) -> BTreeSet<String> {
        run_beside(|| self.search(word))
    }

    /// A program may choose its cache after it has started. Triton loads its own compiled helpers from there.
    fn triton_caches(&self) -> Vec<PathBuf> {
        let mappings = procfs::mappings(self.pid).unwrap_or_default();
        let helpers = mappings.iter().map(|mapping| Path::new(&mapping.name)).filter(|path| {
            let name = path.file_name().and_then(|name| name.to_str()).unwrap_or_default();
            ["cuda_utils.", "__triton_launcher."].iter().any(|start| name.starts_with(start))
        });
        let environment = procfs::environment(self.pid).unwrap_or_default();
        let named = gpu_target::triton_caches(|name| environment.get(OsStr::new(name)).cloned());
        let all = helpers.filter_map(|path| path.parent()?.parent()).chain(named.iter().map(PathBuf::as_path));
        all.map(|path| procfs::resolve_path_in(self.pid, path)).collect()
    }
}

impl Heaps {
    fn search(&self, word: &str) -> BTreeSet<String> {
        let mut mappings = procfs::mappings(self.pid).unwrap_or_default();
        mappings.retain(|mapping| {
            mapping.permissions.contains(procfs::Permissions::WRITE) && ["", "[heap]"].contains(&mapping.name.as_str())
        });
        mappings.sort_by_key(|mapping| (mapping.name.is_empty(), mapping.range.end - mapping.range.start));
        let Ok(memory) = File::open(format!("/proc/{}/mem", self.pid)) else { return BTreeSet::new() };
        let pieces = mappings.iter().flat_map(|mapping| {
            let starts = mapping.range.clone().step_by(PIECE - LONGEST);
            starts.map(|start| (start, (mapping.range.end - start).min(PIECE as u64)))
        });
        let (mut found, mut buffer, mut total) = (BTreeSet::new(), vec![0; PIECE], 0);
        for (start, size) in pieces {
            let size = memory.read_at(&mut buffer[..size as usize], start).unwrap_or(0);
            found.extend(strings_in(&buffer[..size], word));
            total += size as u64;
            if total > MOST_BYTES {
                break;
            }
        }
        found
    }
}

/// The whole strings that hold the word, and end in a zero.
fn strings_in(bytes: &[u8], word: &str) -> Vec<String> {
    let is_binary = |byte: &u8| byte.is_ascii_control() && !byte.is_ascii_whitespace();
    let (mut found, mut from) = (Vec::new(), 0);
    while let Some(at) = memchr::memmem::find(&bytes[from..], word.as_bytes()).map(|at| from + at) {
        let Some(end) = bytes[at..].iter().position(is_binary).map(|length| at + length) else { break };
        if let Some(before) = bytes[..at].iter().rposition(is_binary).filter(|_| bytes[end] == 0) {
            let start = (before + 1..at.min(before + 8) + 1).find(|&start| has_python_header(bytes, start, end));
            found.extend(std::str::from_utf8(&bytes[start.unwrap_or(before + 1)..end]).map(String::from));
        }
        from = end;
    }
    found
}

/// The padding before the text of a Python string can look like text. The length is a little further back.
fn has_python_header(bytes: &[u8], start: usize, end: usize) -> bool {
    const LENGTH_BEFORE_TEXT: usize = 24;
    let length = start.checked_sub(LENGTH_BEFORE_TEXT).and_then(|at| bytes[at..].first_chunk());
    length.is_some_and(|&length| usize::from_le_bytes(length) == end - start)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_strings_are_found() {
        assert_eq!(strings_in(b"cut key\0one key\nkey\0none\0\x01 key\x02 key cut", "key"), ["one key\nkey"]);
    }

    #[test]
    fn pythons_padding_is_left_out() {
        let object = [&5usize.to_le_bytes()[..], &[0xff; 8], b"d\0\0\0", b"\nx\x7fy", b"a key\0"].concat();
        assert_eq!(strings_in(&object, "key"), ["a key"]);
    }
}
