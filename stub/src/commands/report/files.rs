//! The files that `warpstub report` is asked to write.

use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use gpu_target::output_file::{OutputFile, Readers};

use crate::commands::cli;

/// A bad path is better found before a long run.
pub fn check(output: &cli::Output, dump: Option<&Path>, cores: &[PathBuf]) -> Result<()> {
    for (option, path) in [("-o", output.file.as_deref()), ("--dump", dump)] {
        let Some(path) = path else { continue };
        OutputFile::create(path, Readers::Owner).with_context(|| format!("cannot write {}", path.display()))?;
        let is_read = cores.iter().any(|core| is_same_file(core, path));
        ensure!(!is_read, "{option} would overwrite the core dump {}; name another file", path.display());
    }
    if let Some((output, dump)) = output.file.as_ref().zip(dump) {
        ensure!(!is_same_file(output, dump), "-o and --dump both name {}; give each its own file", dump.display());
    }
    Ok(())
}

pub fn write(path: &Path, text: &str) -> Result<()> {
    let write = || {
        let mut file = OutputFile::create(path, Readers::Usual)?;
        file.write_all(anstream::adapter::strip_str(text).to_string().as_bytes())?;
        file.finish().map(drop)
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

/// Whether writing to one path would destroy what the other holds, now or once it is written.
fn is_same_file(one: &Path, other: &Path) -> bool {
    let place = |path: &Path| {
        let path = std::path::absolute(path).ok()?;
        Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?))
    };
    match (one.metadata(), other.metadata()) {
        (Ok(one), Ok(other)) => one.is_file() && (one.dev(), one.ino()) == (other.dev(), other.ino()),
        _ => place(one).is_some_and(|one| Some(one) == place(other)),
    }
}
