//! Progress and Ctrl-C while a GPU core dump is written, which can take minutes.

use std::time::Duration;

use anyhow::Result;
use protocol_ext::monitor::DumpKind;
use protocol_ext::reply::Dialect;
use protocol_ext::request::Request;

use super::Session;
use super::memory::memory_reply;
use crate::dumps::Writing;
use crate::gpu::jit::HELPER_PROBE;
use crate::log;
use crate::transport::Connection;

/// Well under the two seconds that gdb waits for a reply.
const PROGRESS_INTERVAL: Duration = Duration::from_secs(1);
/// A helper that has not polled for this long has been interrupted.
const HELPER_SILENCE: Duration = Duration::from_secs(3);
/// The probe yields this plus the megabytes written. Lower values are about the focus.
const BUSY: u32 = 2;
const PROBE_LENGTH: usize = size_of::<u32>();

#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
pub(super) enum Polling {
    #[default]
    Unable,
    /// The helper's last probe said that it polls if the command takes long.
    Offered,
    /// The command has had its reply, and the helper fetches the output afterwards.
    Used,
}

impl Session<'_> {
    pub(super) fn write_dump(&mut self, pid: i32, kind: DumpKind, pattern: Option<&str>) -> Result<String> {
        let (connection, polling, dialect) = (&mut self.connection, &mut self.polling, self.dialect);
        self.debugger.write_dump(pid, kind, pattern, |writing| {
            while writing.outlasts(PROGRESS_INTERVAL) {
                if *polling == Polling::Offered {
                    *polling = Polling::Used;
                    return answer_polls(connection, dialect, writing);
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
fn answer_polls(connection: &mut Connection, dialect: Dialect, writing: &Writing) {
    connection.send(b"OK");
    // The first poll always hears of the dump, or the helper would not fetch the output.
    let mut is_first = true;
    while let Some(Ok(Request::ReadMemory { address: HELPER_PROBE, length: PROBE_LENGTH, binary })) =
        connection.peek(HELPER_SILENCE).map(Request::parse)
        && (std::mem::take(&mut is_first) || writing.outlasts(PROGRESS_INTERVAL))
    {
        connection.next_input();
        connection.send(&memory_reply(dialect, &(BUSY + writing.megabytes()).to_le_bytes(), binary));
    }
}
