//! `monitor cuda record`. The work is done at the next resume: only then can a client show progress, take Ctrl-C, and
//! learn that the warps have moved.

use anyhow::{Result, ensure};
use gpu_target::{Handle, Stop};
use protocol_ext::reply;

use super::Session;
use crate::record::{Audience, DEFAULT_LIMIT, Order};
use crate::transport::Connection;

impl Audience for Connection {
    fn tell(&mut self, line: &str) {
        reply::console(line).for_each(|packet| self.send(&packet));
    }

    fn has_had_enough(&mut self) -> bool {
        self.wants_attention()
    }
}

impl Session<'_> {
    pub(super) fn order_recording(&mut self, file: &str, limit: Option<u64>) -> Result<String> {
        ensure!(!self.debugger.is_dump(), "only a live program can be recorded");
        ensure!(!self.is_non_stop, "recording needs all-stop mode");
        let (block, limit) = (self.gpu()?.focus_location().map(|at| at.block), limit.unwrap_or(DEFAULT_LIMIT));
        let block = anyhow::Context::context(block, "the focus is not on a GPU thread; stop in a kernel first")?;
        self.recording = Some((self.pid()?, Order::new(file.as_ref(), limit)?));
        Ok(format!("Type `continue` to record block {block}, for up to {limit} steps.\n"))
    }

    /// Makes the recording that has been asked for, if any. The stop after it is in `mover`, or else in the focus.
    pub(super) fn record(&mut self, pid: i32, mover: Option<Handle>) -> Option<Stop> {
        let (_, order) = self.recording.take_if(|(owner, _)| *owner == pid)?;
        let gpu = &mut self.debugger.sides.get_mut(&pid)?.gpu;
        if let Err(error) = order.carry_out(gpu, false, &mut self.connection) {
            self.connection.tell(&format!("warpstub: {error:#}\n"));
        }
        let warp = mover.or_else(|| Some(gpu.focus()?.warp))?;
        (gpu.fatal_fault().is_none() && gpu.listed().contains(&warp)).then_some(Stop::Recorded(warp))
    }
}
