//! Writing GPU core dumps of live processes.

use std::path::PathBuf;
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use protocol_ext::monitor::DumpKind;

use crate::debugger::Debugger;
use crate::host::procfs;

/// Fills in `%p`, `%h`, `%e` and `%t`: the process id, the host, the program and the time in seconds since 1970.
pub fn file_name(pattern: &str, pid: i32) -> Result<PathBuf> {
    let (mut name, mut characters) = (String::new(), pattern.chars());
    while let Some(character) = characters.next() {
        name += &match (character == '%').then(|| characters.next()) {
            None => character.into(),
            Some(Some('%')) => "%".into(),
            Some(Some('p')) => pid.to_string(),
            Some(Some('h')) => procfs::host_name(),
            Some(Some('e')) => procfs::executable(pid)?.file_name().unwrap_or_default().to_string_lossy().into_owned(),
            Some(Some('t')) => SystemTime::UNIX_EPOCH.elapsed()?.as_secs().to_string(),
            Some(_) => anyhow::bail!("in `{pattern}`, only p, h, e, t or another % may follow a %"),
        };
    }
    Ok(std::path::absolute(name)?)
}

impl Debugger {
    /// Returns a line for the user.
    pub fn write_dump(&mut self, pid: i32, kind: DumpKind, pattern: Option<&str>) -> Result<String> {
        ensure!(!self.is_dump(), "this is a core dump already");
        let path = file_name(pattern.unwrap_or(&self.preferences.dump_file), pid)?;
        self.wake(pid)?;
        let side = self.sides.get_mut(&pid).filter(|side| side.is_armed()).context("the program is not using a GPU")?;
        // A dump that fails must not cost the user an earlier one of that name.
        let mut write = || {
            let partial = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(&path))?;
            side.gpu.write_dump(partial.path(), kind == DumpKind::Light)?;
            anyhow::Ok(partial.persist(&path)?)
        };
        write().with_context(|| format!("cannot write {}", path.display()))?;
        Ok(format!("Wrote the GPU core dump {}\n", path.display()))
    }
}
