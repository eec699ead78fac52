//! By default gdb fetches every library from the stub, at about 30 MB/s, even when it has the same file. It opens a
//! relative name by itself, so a large library that is the same file for both is given one.

use std::collections::HashMap;
use std::os::unix::fs::MetadataExt;

use crate::os::procfs;

/// Smaller libraries cost little, and keep their plain names.
const LARGE: u64 = 4 << 20;
/// More `..` than the client's directory needs do no harm, and still reach the root after a `cd`.
const SPARE_LEVELS: usize = 4;

/// A library keeps the name that the client first heard, or it would be taken for another.
#[derive(Debug, Default)]
pub(super) struct LibraryNames(HashMap<String, String>);

impl LibraryNames {
    /// `fetching_gdb` is the client's process, if it is on this machine and fetches libraries.
    pub fn name_for(&mut self, path: String, tid: i32, fetching_gdb: Option<i32>) -> &str {
        self.0.entry(path).or_insert_with_key(|path| {
            fetching_gdb.and_then(|gdb| relative_name(path, tid, gdb)).unwrap_or_else(|| path.clone())
        })
    }
}

fn relative_name(path: &str, tid: i32, gdb: i32) -> Option<String> {
    let identity = |pid| {
        let file = std::fs::metadata(procfs::path_in(pid, path)).ok().filter(|file| file.len() >= LARGE)?;
        Some((file.dev(), file.ino()))
    };
    let depth = std::fs::read_link(format!("/proc/{gdb}/cwd")).ok()?.components().count() - 1;
    let from_root = path.strip_prefix('/')?;
    (identity(tid)? == identity(gdb)?).then(|| "../".repeat(depth + SPARE_LEVELS) + from_root)
}
