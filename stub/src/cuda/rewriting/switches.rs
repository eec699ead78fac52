//! The switches of the breakpoints and watchpoints in kernels. They are words in the program's memory that every GPU can read.

use std::collections::BTreeSet;
use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use cuda_code::rewrite::Switchboard;
use protocol_ext::thread_id::ThreadId;

use super::functions::Functions;
use crate::host::{Memory, Tracer};

/// The driver mostly announces a trap at once. It has lost one that is still unannounced after this time.
pub(super) const PATIENCE: Duration = Duration::from_secs(1);
/// No check sees a copy, so a watched value is compared this often. That takes an attach.
const COMPARISON_INTERVAL: Duration = Duration::from_secs(30);

// These are from `cuda.h`.
const PINNED: u32 = 1;
const ON_DEVICE: u32 = 1;
const ON_HOST_NODE: u32 = 3;
const READ_AND_WRITE: u32 = 3;

#[derive(Debug)]
pub(super) struct Switches {
    address: u64,
    on: BTreeSet<u32>,
    /// When the first of those was turned on.
    on_since: Instant,
    watched: Option<Range<u64>>,
    /// When a warp was first seen to have called for a debugger.
    called_at: Option<Instant>,
}

impl Switches {
    /// Memory from `cuMemCreate` belongs to no context, so it lasts as long as any kernel can read it.
    pub fn allocate(functions: &Functions, tracer: &mut Tracer, thread: ThreadId, devices: u32) -> Result<Self> {
        let output = tracer.registers(thread.tid)?.scratch_space();
        let input = output + 8;
        let mut call = |name, words: &[u32], arguments: &[u64]| {
            tracer
                .memory_mut(thread.pid)?
                .write(input, &Vec::from_iter(words.iter().flat_map(|word| word.to_ne_bytes())))?;
            let result = functions.call(tracer, thread, name, arguments)? as u32;
            ensure!(result == 0, "{name} failed with error {result}");
            Ok(tracer.memory(thread.pid)?.read_u64(output)?)
        };
        let properties = [PINNED, 0, ON_HOST_NODE, 0, 0, 0, 0, 0];
        let granule = call("cuMemGetAllocationGranularity", &properties, &[output, input, 0])?;
        let size = Switchboard::SIZE.next_multiple_of(granule.max(1));
        let handle = call("cuMemCreate", &properties, &[output, size, input, 0])?;
        let address = call("cuMemAddressReserve", &[], &[output, size, 0, 0, 0])?;
        call("cuMemMap", &[], &[address, size, 0, handle, 0])?;
        for (kind, id) in (0..devices).map(|id| (ON_DEVICE, id)).chain([(ON_HOST_NODE, 0)]) {
            call("cuMemSetAccess", &[kind, id, READ_AND_WRITE], &[address, size, input, 1])?;
        }
        let (mut switches, memory) = (
            Self { address, on: BTreeSet::new(), on_since: Instant::now(), watched: None, called_at: None },
            tracer.memory_mut(thread.pid)?,
        );
        memory.write(address, &vec![0; Switchboard::SIZE as usize])?;
        switches.forget_calls(memory).map(|()| switches)
    }

    pub fn board(&self) -> Switchboard {
        Switchboard { address: self.address }
    }

    pub fn watch(&mut self, range: Option<Range<u64>>, memory: &mut Memory) -> Result<()> {
        if range != self.watched {
            memory.write(self.address + Switchboard::WATCH_OFFSET, &Switchboard::watching(range.clone()))?;
            self.watched = range;
        }
        Ok(())
    }

    pub fn is_comparison_due(&self) -> bool {
        self.on.contains(&Switchboard::STORES) && self.on_since.elapsed() >= COMPARISON_INTERVAL
    }

    pub fn on(&self) -> &BTreeSet<u32> {
        &self.on
    }

    fn forget_calls(&mut self, memory: &mut Memory) -> Result<()> {
        self.called_at = None;
        Ok(memory.write(self.address + Switchboard::CALL_OFFSET, &[1])?)
    }

    pub fn turn_on(&mut self, numbers: &BTreeSet<u32>, memory: &mut Memory) -> Result<()> {
        if self.on.is_empty() {
            self.on_since = Instant::now();
            self.forget_calls(memory)?;
        }
        for &number in numbers {
            memory.write(self.address + Switchboard::switch_offset(number), &[1])?;
            self.on.insert(number);
        }
        Ok(())
    }

    pub fn turn_all_off(&mut self, memory: &mut Memory) -> Result<()> {
        let mut on = std::mem::take(&mut self.on).into_iter();
        Ok(on.try_for_each(|number| memory.write(self.address + Switchboard::switch_offset(number), &[0]))?)
    }

    /// Whether a warp has been waiting for a debugger for longer than the driver should take to say so.
    pub fn has_unannounced_call(&mut self, memory: &Memory) -> bool {
        let is_called =
            !self.on.is_empty() && memory.read_u32(self.address + Switchboard::CALL_OFFSET).is_ok_and(|word| word == 0);
        is_called && self.called_at.get_or_insert_with(Instant::now).elapsed() >= PATIENCE
    }
}
