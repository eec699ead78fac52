//! Temporary folders for sockets and for a client's scripts.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use tempfile::TempDir;

use super::quoting::is_plain;

/// A socket's path has at most 107 bytes, and this leaves room for the folder's name and the socket's.
const LONGEST_PARENT: usize = 80;

/// Makes a folder that only its owner can enter. Its path is short enough for a socket, and needs no quoting.
pub fn create() -> Result<TempDir> {
    let create_in = |parent: &Path| {
        tempfile::Builder::new().prefix("warpstub-").permissions(Permissions::from_mode(0o700)).tempdir_in(parent)
    };
    let is_suitable = |parent: &PathBuf| parent.as_os_str().len() <= LONGEST_PARENT && is_plain(parent);
    match std::path::absolute(std::env::temp_dir()).ok().filter(is_suitable) {
        Some(parent) => create_in(&parent).context("cannot make a temporary folder; check TMPDIR"),
        None => ["/tmp", "/var/tmp", "/dev/shm"]
            .iter()
            .find_map(|parent| create_in(parent.as_ref()).ok())
            .context("cannot make a temporary folder in /tmp; set TMPDIR to a short path of letters and digits"),
    }
}
