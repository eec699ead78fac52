//! Writing GPU core dumps of live processes.

use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, ensure};
use gpu_target::output_file::{OutputFile, Readers};
use protocol_ext::monitor::DumpKind;

use super::debugger::Debugger;
use crate::os::limits::WriteBan;
use crate::os::runtime::{Watched, is_readable};
use crate::os::{namespace, procfs};

/// Fills in `%p`, `%h`, `%e` and `%t`: the process id, the host, the program and the time in seconds since 1970.
fn file_name(pattern: &str, pid: i32) -> Result<PathBuf> {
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
    /// The driver's answer arrives here when the dump is complete.
    answer: Watched,
    debugger: &'a Debugger,
}

impl Writing<'_> {
    pub fn megabytes(&self) -> u32 {
        self.partial.metadata().map_or(0, |file| (file.len() / 1_000_000) as u32)
    }

    /// Waits that long. Returns false, and sooner, if the dump ends or the stub is told to.
    pub fn outlasts(&self, time: Duration) -> bool {
        let end = async {
            tokio::select! {
                () = self.answer.readable() => {}
                () = self.debugger.stop_requests().readable() => {}
            }
        };
        self.debugger.runtime().block_until(Some(Instant::now() + time), end).is_none()
    }
}

/// Returns a line for the user. `watch` runs while the driver writes, and cancels the dump by returning before its end.
pub fn write(
    debugger: &mut Debugger,
    pid: i32,
    kind: DumpKind,
    pattern: Option<&str>,
    watch: impl FnOnce(&Writing),
) -> Result<String> {
    ensure!(!debugger.target().is_file(), "this is a core dump already");
    let path = file_name(pattern.unwrap_or(&debugger.preferences().dump_file), pid)?;
    debugger.wake(pid)?;
    let armed = debugger.cuda_mut(pid).and_then(|cuda| Some((cuda.driver()?.clone(), cuda)));
    let (driver, cuda) = armed.context("the program is not using a GPU")?;
    cuda.gpu_mut().halt()?;
    let write = || {
        // A dump that fails must not cost the user an earlier one of that name.
        let partial = OutputFile::create(&path, Readers::Owner)?;
        let is_shared = namespace::shares_file(driver.worker_pid() as i32, partial.draft_path());
        ensure!(is_shared, "the program's container does not have that folder; name one that it shares");
        let writing =
            Writing { partial: partial.draft_path(), answer: Watched::copy_of(driver.answer_fd())?, debugger };
        let dump = driver.start_dump(partial.draft_path(), kind == DumpKind::Light)?;
        watch(&writing);
        // The driver has no call to cancel a dump, but it gives up when it cannot write.
        let is_cancelled = !is_readable(writing.answer.source().as_fd());
        let _ban = is_cancelled.then(|| WriteBan::impose(driver.worker_pid() as i32));
        let written = dump.finish();
        if is_cancelled {
            return Ok("Cancelled");
        }
        written?;
        partial.finish()?;
        anyhow::Ok("Wrote")
    };
    let outcome = write().with_context(|| format!("cannot write {}", path.display()))?;
    Ok(format!("{outcome} the GPU core dump {}\n", path.display()))
}
