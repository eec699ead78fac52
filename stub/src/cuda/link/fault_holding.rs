//! Making a dormant driver hold a fault until the stub attaches.
//!
//! A driver with no debugger holds a fault if one variable is in its environment. The stub does not set that variable,
//! which children would inherit, and then wait for ever at a fault of their own. It answers the one `getenv` that
//! `cuInit` makes for it. At a fault the driver calls `gethostname`, for a message that invites a debugger.

use anyhow::{Context, Result, ensure};
use protocol_ext::thread_id::ThreadId;

use super::holding_switch::{self, HOLDS_FAULTS};
use super::libcuda::{mappings_of, variables_of};
use super::{Connection, DriverLink, Holding};
use crate::cuda::threads::is_driver_thread;
use crate::host::Tracer;
use crate::os::procfs::{Mapping, Permissions};

pub(super) const INVITATION: &[u8] = b"You can now attach a debugger";
/// The variable changes one byte of the driver's. If many change, something else was at work too.
const MOST_SWITCH_BYTES: usize = 8;

impl DriverLink {
    fn library_mappings(&self, tid: i32) -> Result<Vec<Mapping>> {
        mappings_of(tid, self.library().context("the driver has been unloaded")?)
    }

    pub(super) fn on_getenv(&mut self, tracer: &mut Tracer, thread: ThreadId) -> Result<()> {
        let (registers, memory) = (tracer.registers(thread.tid)?, tracer.memory(thread.pid)?);
        match &self.holding {
            Holding::No if memory.read_text(registers.argument(0, memory)?).ok().as_deref() == Some(HOLDS_FAULTS) => {
                self.answer_getenv(tracer, thread)
            }
            Holding::Answered { tid, .. } if *tid == thread.tid => self.find_switch(tracer),
            _ => Ok(()),
        }
    }

    fn answer_getenv(&mut self, tracer: &mut Tracer, ThreadId { pid, tid }: ThreadId) -> Result<()> {
        // The answer, "1", must outlive the call. The end of the library's own name, `libcuda.so.1`, does.
        let (constants, memory) =
            (self.library().context("the driver has been unloaded")?.range.clone(), tracer.memory(pid)?);
        let bytes = memory.read(constants.start, (constants.end - constants.start).min(1 << 20) as usize)?;
        let Some(offset) = memchr::memmem::find(&bytes, b"so.1\0").filter(|_| self.hooks.gethostname.is_some()) else {
            return Ok(());
        };
        let mut variables = Vec::new();
        for range in variables_of(tid, self.library().context("the driver has been unloaded")?)? {
            variables.push((range.start, memory.read(range.start, (range.end - range.start) as usize)?));
        }
        self.holding = Holding::Answered { tid, variables };
        let returned = tracer.registers(tid)?.return_with(constants.start + offset as u64 + 3, tracer.memory(pid)?)?;
        Ok(tracer.set_registers(tid, &returned)?)
    }

    /// By its next `getenv`, or its return from `cuInit`, the driver has noted the answer in its variables.
    pub(super) fn find_switch(&mut self, tracer: &mut Tracer) -> Result<()> {
        if let Holding::Answered { variables, .. } = &self.holding {
            let mut switch = Vec::new();
            for (start, before) in variables {
                let after = tracer.memory(self.pid)?.read(*start, before.len())?;
                let set_bits = (*start..)
                    .zip(before.iter().zip(after))
                    .map(|(address, (before, after))| (address, after & !before));
                switch.extend(set_bits.filter(|&(_, bits)| bits != 0));
            }
            tracing::debug!(count = switch.len(), "bytes of the switch for holding faults");
            self.holding = Holding::Yes { switch };
        }
        Ok(self.hooks.getenv.take().map_or(Ok(()), |address| tracer.set_hook(self.pid, address, false))?)
    }

    /// Learns whether the driver holds faults though the stub has not told it to. The user may have set the variable, or
    /// an earlier stub may have answered for it.
    pub(super) fn look_for_holding(&mut self, tracer: &mut Tracer) -> Result<()> {
        let (Holding::No, Some(library)) = (&self.holding, self.library()) else { return Ok(()) };
        let offsets = holding_switch::find(&self.program(tracer).context("the driver has been unloaded")?)?;
        let switch: Vec<_> = offsets.iter().map(|&(offset, bits)| (library.range.start + offset, bits)).collect();
        let memory = tracer.memory(self.pid)?;
        let is_set = |&(address, bits): &(u64, u8)| memory.read_array(address).is_ok_and(|[byte]| byte & bits == bits);
        let holds = !switch.is_empty() && switch.iter().all(is_set);
        tracing::debug!(?offsets, holds, "the switch for holding faults");
        if holds {
            self.holding = Holding::Yes { switch };
        }
        Ok(())
    }

    /// Makes the contexts that are created from now on give a fault to the program at once. The others go on holding.
    pub(super) fn stop_holding(&mut self, tracer: &mut Tracer) -> Result<()> {
        if let Holding::Yes { switch } = &self.holding {
            ensure!(
                (1..=MOST_SWITCH_BYTES).contains(&switch.len()),
                "this driver cannot be told to stop holding faults"
            );
            let memory = tracer.memory_mut(self.pid)?;
            for &(address, bits) in switch {
                let [byte] = memory.read_array(address)?;
                memory.write(address, &[byte & !bits])?;
            }
        }
        Ok(())
    }

    pub(super) fn on_gethostname(&mut self, tracer: &mut Tracer, thread: ThreadId) -> Result<()> {
        let caller = tracer.registers(thread.tid)?.return_address(tracer.memory(thread.pid)?)?;
        if self.is_dormant() && self.library_mappings(thread.tid)?.iter().any(|mapping| mapping.range.contains(&caller))
        {
            // The search for the message takes long enough for the process to end, if it has its error all the same.
            tracer.pause(Some(thread.pid));
            (self.connection, self.has_unexplained_call) = (Connection::Awaited, is_driver_thread(thread));
            self.silence(INVITATION, tracer)?;
        }
        Ok(())
    }

    /// Empties the texts of the driver's messages that have this phrase, so that they stay out of the program's output.
    pub(super) fn silence(&self, phrase: &[u8], tracer: &mut Tracer) -> Result<()> {
        const LONGEST_LINE: u64 = 512;
        const PART: u64 = 4 << 20;
        let mappings = self.library_mappings(tracer.live_tid(self.pid))?;
        let constants = mappings.into_iter().filter(|mapping| !mapping.permissions.contains(Permissions::WRITE));
        let memory = tracer.memory_mut(self.pid)?;
        for Mapping { range, .. } in constants {
            for start in range.clone().step_by(PART as usize) {
                let bytes = memory.read(start, (range.end - start).min(PART + LONGEST_LINE) as usize)?;
                for found in memchr::memmem::find_iter(&bytes, phrase) {
                    // A text that starts before this part was found in the part before.
                    if let Some(end) = memchr::memrchr(0, &bytes[..found]) {
                        memory.write(start + end as u64 + 1, &[0])?;
                    }
                }
            }
        }
        Ok(())
    }
}
