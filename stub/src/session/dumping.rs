//! Progress and Ctrl-C while a GPU core dump is written, which can take minutes.

use std::time::Duration;

use anyhow::Result;
use protocol_ext::monitor::DumpKind;
use protocol_ext::request::Request;

use super::profile::ClientProfile;
use crate::cuda::publisher::addresses::HELPER_PROBE;
use crate::log;
use crate::target::Debugger;
use crate::target::dumps::{self, Writing};
use crate::transport::Connection;

/// This is well under the two seconds that gdb waits for a reply.
const PROGRESS_INTERVAL: Duration = Duration::from_secs(1);
/// A helper that has not polled for this long has been interrupted.
const HELPER_SILENCE: Duration = Duration::from_secs(3);
/// The probe yields this plus the megabytes written. Lower values are about the focus.
const BUSY: u32 = 2;
const PROBE_LENGTH: usize = size_of::<u32>();
/// A helper that can poll probes with at most this length before a command. Earlier ones, which users have saved, cannot.
const POLLING_PROBE_LENGTH: usize = 2;

#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
enum Polling {
    #[default]
    Unable,
    /// The helper's last probe said that it polls if the command takes long.
    Offered,
    /// The command has had its reply, and the helper fetches the output afterwards.
    Used,
}

#[derive(Debug, Default)]
pub(super) struct DumpProgress(Polling);

impl DumpProgress {
    pub fn note_probe(&mut self, length: usize) {
        self.0 = if length <= POLLING_PROBE_LENGTH { Polling::Offered } else { Polling::Unable };
    }

    /// Ends a `monitor` command. Returns whether it has had its reply already.
    pub fn end_command(&mut self) -> bool {
        std::mem::take(&mut self.0) == Polling::Used
    }

    /// Writes a dump of one process, and returns a line for the user.
    pub fn write_dump(
        &mut self,
        debugger: &mut Debugger,
        (connection, profile): (&mut Connection, &ClientProfile),
        pid: i32,
        kind: DumpKind,
        pattern: Option<&str>,
    ) -> Result<String> {
        dumps::write(debugger, pid, kind, pattern, |writing| {
            while writing.outlasts(PROGRESS_INTERVAL) {
                if self.0 == Polling::Offered {
                    self.0 = Polling::Used;
                    return answer_polls(connection, profile, writing);
                }
                if connection.wants_attention() && !connection.is_only_pausing() {
                    return connection.forget_interrupts();
                }
                log::problem(format_args!("writing the GPU core dump: {} MB", writing.megabytes()));
            }
        })
    }
}

/// gdb keeps Ctrl-C to itself during a `monitor` command. So the command ends early, and the dump goes on for as long
/// as the helper asks about it and the client asks nothing else.
fn answer_polls(connection: &mut Connection, profile: &ClientProfile, writing: &Writing) {
    connection.send(b"OK");
    // The first poll always hears of the dump, or the helper would not fetch the output.
    let mut is_first = true;
    while let Some(Ok(Request::ReadMemory { address: HELPER_PROBE, length: PROBE_LENGTH, binary })) =
        connection.peek(HELPER_SILENCE).map(Request::parse)
        && (std::mem::take(&mut is_first) || writing.outlasts(PROGRESS_INTERVAL))
    {
        connection.next_input();
        connection.send(&profile.memory_reply(&(BUSY + writing.megabytes()).to_le_bytes(), binary));
    }
}
