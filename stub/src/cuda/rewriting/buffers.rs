//! Memory in the program that holds a rewritten module while the driver reads it.

use anyhow::{Result, ensure};
use nix::libc::{MAP_ANONYMOUS, MAP_FAILED, MAP_PRIVATE, PROT_READ, PROT_WRITE};
use protocol_ext::thread_id::ThreadId;

use super::functions::Functions;
use crate::host::Tracer;

/// Pages that are never touched cost nothing, and a larger buffer serves more loads.
const SMALLEST: u64 = 4 << 20;

#[derive(Debug)]
pub(super) struct Buffer {
    address: u64,
    size: u64,
}

impl Buffer {
    pub fn address(&self) -> u64 {
        self.address
    }
}

/// The buffers that are not in use. Sizes are powers of two, so together they hold about twice the largest module.
#[derive(Debug, Default)]
pub(super) struct Buffers(Vec<Buffer>);

impl Buffers {
    /// `thread` must be at a hook.
    pub fn take(
        &mut self,
        length: u64,
        functions: &Functions,
        tracer: &mut Tracer,
        thread: ThreadId,
    ) -> Result<Buffer> {
        if let Some(index) = self.0.iter().position(|buffer| buffer.size >= length) {
            return Ok(self.0.swap_remove(index));
        }
        let size = length.next_power_of_two().max(SMALLEST);
        let arguments = [0, size, (PROT_READ | PROT_WRITE) as u64, (MAP_PRIVATE | MAP_ANONYMOUS) as u64, u64::MAX, 0];
        let address = functions.call(tracer, thread, "mmap", &arguments)?;
        ensure!(address != MAP_FAILED as u64, "the program has no memory left for a rewritten copy");
        Ok(Buffer { address, size })
    }

    pub fn give_back(&mut self, buffer: Buffer) {
        self.0.push(buffer);
    }
}
