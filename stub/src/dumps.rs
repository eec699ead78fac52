//! Writing GPU core dumps of live processes.

use std::io::PipeReader;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use protocol_ext::monitor::DumpKind;

use crate::debugger::Debugger;
use crate::host::{WriteBan, procfs};
use crate::server::wait_for;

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

/// A dump that the driver is writing.
pub struct Writing<'a> {
    partial: &'a Path,
    /// Closed at the end.
    end: PipeReader,
    stop_doorbell: OwnedFd,
}

impl Writing<'_> {
    pub fn megabytes(&self) -> u32 {
        self.partial.metadata().map_or(0, |file| (file.len() / 1_000_000) as u32)
    }

    fn has_ended(&self) -> bool {
        wait_for(&[self.end.as_fd()], Some(Duration::ZERO))[0]
    }

    /// Waits that long. Returns false, and sooner, if the dump ends or the stub is told to.
    pub fn outlasts(&self, time: Duration) -> bool {
        !wait_for(&[self.end.as_fd(), self.stop_doorbell.as_fd()], Some(time)).contains(&true)
    }
}

impl Debugger {
    /// Returns a line for the user. `watch` runs beside the driver, and cancels the dump by returning before its end.
    pub fn write_dump(
        &mut self,
        pid: i32,
        kind: DumpKind,
        pattern: Option<&str>,
        watch: impl FnOnce(&Writing) + Send,
    ) -> Result<String> {
        ensure!(!self.is_dump(), "this is a core dump already");
        let path = file_name(pattern.unwrap_or(&self.preferences.dump_file), pid)?;
        self.wake(pid)?;
        let stop_doorbell = self.stop_doorbell().try_clone_to_owned()?;
        let armed = self.sides.get_mut(&pid).and_then(|side| Some((side.worker_pid()?, &mut side.gpu)));
        let (worker, gpu) = armed.context("the program is not using a GPU")?;
        let write = || {
            // A dump that fails must not cost the user an earlier one of that name.
            let partial = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(&path))?;
            let (end, end_ringer) = std::io::pipe()?;
            let writing = Writing { partial: partial.path(), end, stop_doorbell };
            let (written, cancellation) = std::thread::scope(|scope| {
                let watcher = scope.spawn(|| {
                    watch(&writing);
                    // The driver has no call for this, but it gives up when it cannot write.
                    (!writing.has_ended()).then(|| WriteBan::impose(worker))
                });
                let written = gpu.write_dump(partial.path(), kind == DumpKind::Light);
                drop(end_ringer);
                (written, watcher.join())
            });
            if !matches!(cancellation, Ok(None)) {
                return Ok("Cancelled");
            }
            written?;
            partial.persist(&path)?;
            anyhow::Ok("Wrote")
        };
        let outcome = { write }().with_context(|| format!("cannot write {}", path.display()))?;
        Ok(format!("{outcome} the GPU core dump {}\n", path.display()))
    }
}
