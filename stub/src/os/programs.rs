//! Finding programs by name.

use std::ffi::OsStr;
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};
use nix::unistd::{AccessFlags, access};

/// The C library searches this when there is no PATH.
const DEFAULT_PATH: &str = "/bin:/usr/bin";
/// Linux reads this much of a script's first line.
const LONGEST_FIRST_LINE: u64 = 256;
/// Linux lets an interpreter be a script in its turn, this many times.
const MOST_NESTED_SCRIPTS: usize = 5;

/// Where a name without a slash is looked for.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Lookup {
    /// The working directory comes before the PATH.
    #[default]
    AsGdb,
    /// Only the PATH counts.
    AsShell,
}

/// The file that `name` stands for in gdb.
pub fn find_program(name: &OsStr) -> Result<PathBuf> {
    look_up(name, Lookup::AsGdb)
}

pub fn look_up(name: &OsStr, lookup: Lookup) -> Result<PathBuf> {
    let here = Path::new(name);
    let may_be_here = lookup == Lookup::AsGdb || name.as_bytes().contains(&b'/');
    let search_path = std::env::var_os("PATH").unwrap_or(DEFAULT_PATH.into());
    let on_path = || which::which_in(name, Some(search_path), ".").ok();
    let path = if may_be_here && here.is_file() { Some(here.into()) } else { on_path() };
    let path = path.ok_or_else(|| match name.display() {
        name if here.is_file() => anyhow!("cannot run {name}: it is not on the PATH; write ./{name} for the file here"),
        name => anyhow!(
            "cannot run {name}: there is no such file; check the path, which is on the machine that runs warpstub"
        ),
    })?;
    access(&path, AccessFlags::X_OK)
        .map_err(|_| anyhow!("cannot run {}: it is not executable; try `chmod +x`", path.display()))?;
    Ok(std::path::absolute(path)?)
}

/// The binary that Linux starts for a script. Any other program has none.
pub fn interpreter_of(program: &Path) -> Option<PathBuf> {
    let named_by = |script: &Path| {
        let mut start = Vec::new();
        File::open(script).ok()?.take(LONGEST_FIRST_LINE).read_to_end(&mut start).ok()?;
        let name = start.strip_prefix(b"#!")?.trim_ascii_start().split(u8::is_ascii_whitespace).next()?;
        Some(PathBuf::from(OsStr::from_bytes(name)))
    };
    std::iter::successors(named_by(program), |script| named_by(script)).take(MOST_NESTED_SCRIPTS).last()
}

/// The default lldb, or else the newest. Debian installs each version under a name of its own.
pub fn find_lldb() -> Option<PathBuf> {
    let versions = (14..40).rev().map(|version| format!("lldb-{version}"));
    ["lldb".into()].into_iter().chain(versions).find_map(|name| which::which(name).ok())
}
