//! Finding programs by name.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};
use nix::unistd::{AccessFlags, access};

/// The file that `name` stands for. As in gdb, the working directory comes before the PATH.
pub fn find_program(name: &OsStr) -> Result<PathBuf> {
    let here = Path::new(name);
    let path = if here.is_file() { Some(here.into()) } else { which::which(name).ok() };
    let path = path.ok_or_else(|| {
        anyhow!(
            "cannot run {}: there is no such file; check the path, which is on the machine that runs warpstub",
            name.display()
        )
    })?;
    access(&path, AccessFlags::X_OK)
        .map_err(|_| anyhow!("cannot run {}: it is not executable; try `chmod +x`", path.display()))?;
    Ok(std::path::absolute(path)?)
}

/// The default lldb, or else the newest. Debian installs each version under a name of its own.
pub fn find_lldb() -> Option<PathBuf> {
    let versions = (14..40).rev().map(|version| format!("lldb-{version}"));
    ["lldb".into()].into_iter().chain(versions).find_map(|name| which::which(name).ok())
}
