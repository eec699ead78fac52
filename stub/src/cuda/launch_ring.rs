//! The ring in which a Python program's launches are noted with their stacks, so that they need not block.

use std::mem::offset_of;

use anyhow::Result;
use check_layout::question::Start;
use check_layout::ring::{CAPTURED, Entry, RECENT, Ring, birth_slot, fingerprint, mix_bytes};
use gpu_target::findings::Kernel;
use protocol_ext::thread_id::ThreadId;

use super::library::Library;
use crate::host::{Memory, Tracer};
use crate::os::procfs::Mapping;
use crate::python::Origin;

/// The program may have overwritten the ring, and no real stack is longer.
const LONGEST_STACK: u64 = 16 << 20;

#[derive(Debug, Clone, Copy)]
pub struct LaunchRing {
    address: u64,
}

#[derive(Debug, Clone)]
pub struct RecordedLaunch {
    /// How many launches the process had made before it.
    pub number: u64,
    pub thread: i32,
    pub is_captured: bool,
    pub origin: Origin,
}

impl LaunchRing {
    /// `thread` must be where `cuInit` has returned to.
    pub(super) fn start(tracer: &mut Tracer, thread: ThreadId, libcuda: &Mapping) -> Result<Self> {
        let (mut library, address) =
            Library::start(tracer, thread, libcuda, Start { keeps_ring: 1, ..Start::default() })?;
        // Without this hook the report only says that it is less sure of the tensors' names.
        let _ = library.hook_torch(tracer, thread);
        Ok(Self { address })
    }

    fn entries(self, memory: &Memory, offset: usize, count: usize) -> Result<Vec<Entry>> {
        let bytes = memory.read(self.address + offset as u64, count * size_of::<Entry>())?;
        let entry = |words: &[[u8; 8]; 6]| {
            let [number, fingerprint, context, stream, stack, thread] = words.map(u64::from_ne_bytes);
            Entry { number, fingerprint, context, stream, stack, thread }
        };
        Ok(bytes.as_chunks().0.as_chunks().0.iter().map(entry).collect())
    }

    /// The launches that a running kernel can be: those with its name and arguments that are not known to have ended.
    /// Each stack is there once, with its earliest launch.
    pub fn launches_of(self, memory: &Memory, kernel: &Kernel) -> Result<Vec<RecordedLaunch>> {
        let Some(raw) = &kernel.raw else { return Ok(Vec::new()) };
        let parameters = raw.parameters.iter().map(|(_, bytes)| bytes.as_slice());
        let wanted = fingerprint(mix_bytes(0, raw.symbol.as_bytes()), kernel.block_dim, parameters);
        let recent = self.entries(memory, offset_of!(Ring, recent), RECENT)?;
        let captured = self.entries(memory, offset_of!(Ring, captured), CAPTURED)?;
        let waits = Vec::from_iter(recent.iter().filter(|entry| entry.fingerprint == 0 && entry.number > 0));
        let all = recent.iter().map(|entry| (entry, false)).chain(captured.iter().map(|entry| (entry, true)));
        let mut fitting = Vec::from_iter(all.filter(|&(entry, is_captured)| {
            entry.fingerprint == wanted && (is_captured || !waits.iter().any(|wait| wait.has_awaited(entry)))
        }));
        fitting.sort_by_key(|&(entry, is_captured)| (entry.stack, is_captured, entry.number));
        fitting.dedup_by_key(|(entry, is_captured)| (entry.stack, *is_captured));
        fitting.sort_by_key(|(entry, _)| entry.number);
        let describe = |(&Entry { number, stack, thread, .. }, is_captured)| {
            let length = if stack == 0 { 0 } else { memory.read_u64(stack)?.min(LONGEST_STACK) };
            let text = if length == 0 { Vec::new() } else { memory.read(stack + 8, length as usize)? };
            let origin = Origin::parse(&String::from_utf8_lossy(&text));
            Ok(RecordedLaunch { number, thread: thread as i32, is_captured, origin })
        };
        fitting.into_iter().map(describe).collect()
    }

    /// Whether a tensor's block has been the same since before a launch. Returns `None` if that is not known.
    pub fn is_older(self, memory: &Memory, storage: u64, launch: &RecordedLaunch) -> Option<bool> {
        let word = |offset: usize| memory.read_u64(self.address + offset as u64).ok();
        word(offset_of!(Ring, sees_tensors)).filter(|&flag| flag != 0)?;
        Some(word(offset_of!(Ring, births) + 8 * birth_slot(storage))? <= launch.number)
    }
}
