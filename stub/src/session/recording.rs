//! `monitor cuda record`. The work is done at the next resume: only then can a client show progress, take Ctrl-C, and
//! learn that the warps have moved.

use anyhow::{Context, Result};
use gpu_target::{Gpu, Handle, Stop};

use crate::target::recording::{DEFAULT_LIMIT, Observer, RecordingRequest};
use crate::transport::Connection;

impl Observer for Connection {
    fn tell(&mut self, line: &str) {
        self.print(line);
    }

    fn wants_to_stop(&mut self) -> bool {
        self.wants_attention()
    }
}

/// A recording that is to be made at the next resume of one process.
#[derive(Debug, Default)]
pub(super) struct PendingRecording {
    request: Option<(i32, RecordingRequest)>,
    /// Once one has failed, the next ones compute no steps.
    has_failed: bool,
}

impl PendingRecording {
    /// Returns a line for the user.
    pub fn request(&mut self, gpu: &mut Gpu, pid: i32, file: &str, limit: Option<u64>) -> Result<String> {
        let at = gpu.focus_location().context("the focus is not on a GPU thread; stop in a kernel first")?;
        let limit = limit.unwrap_or(DEFAULT_LIMIT);
        self.request = Some((pid, RecordingRequest::new(file.as_ref(), limit)?.computing(!self.has_failed)));
        Ok(format!("Type `continue` to record block {}, for up to {limit} steps.\n", at.block))
    }

    /// Makes the recording that has been asked for, if any. The stop after it is in `mover`, or else in the focus.
    pub fn record(
        &mut self,
        gpu: &mut Gpu,
        pid: i32,
        mover: Option<Handle>,
        connection: &mut Connection,
    ) -> Option<Stop> {
        let (_, request) = self.request.take_if(|(owner, _)| *owner == pid)?;
        match request.record(gpu, false, connection) {
            Ok(is_whole) => self.has_failed |= !is_whole,
            Err(error) => connection.print(&format!("warpstub: {error:#}\n")),
        }
        let warp = mover.or_else(|| Some(gpu.focus()?.warp))?;
        (gpu.fatal_fault().is_none() && gpu.listed().contains(&warp)).then_some(Stop::Recorded(warp))
    }
}
