//! Finding where the driver notes that it must hold faults, for a process whose start the stub did not see.
//!
//! The driver reads its environment before it looks for a GPU. So three workers start it with no GPU in sight, one with
//! the variable and two without. What only the first one has is the switch.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::unix::fs::FileExt;

use anyhow::{Context, Result};

use super::libcuda::{Program, variables_of};
use crate::cuda::driver;
use crate::host::libraries;

pub(super) const HOLDS_FAULTS: &str = "CUDA_DEVICE_WAITS_ON_EXCEPTION";

/// The words of the driver's variables after such a start, by their distance from the start of the library.
fn words_after_start(program: &Program, holds: bool) -> Result<BTreeMap<u64, [u8; 8]>> {
    let worker = driver::start_for(program.live_tid(), program.library_path())?;
    worker.start_without_gpu(HOLDS_FAULTS, holds)?;
    let pid = worker.worker_pid() as i32;
    let library = libraries::mapped_files(pid, "libcuda.so").into_iter().next().context("a worker has no driver")?;
    let (memory, mut words) = (File::open(format!("/proc/{pid}/mem"))?, BTreeMap::new());
    for range in variables_of(pid, &library)? {
        let mut bytes = vec![0; (range.end - range.start) as usize];
        memory.read_exact_at(&mut bytes, range.start)?;
        words.extend((range.start - library.range.start..).step_by(8).zip(bytes.as_chunks().0.iter().copied()));
    }
    Ok(words)
}

/// The bits that the variable sets, by their distance from the start of the library.
pub(super) fn find(program: &Program) -> Result<Vec<(u64, u8)>> {
    let [without, with, again] = [false, true, false].map(|holds| words_after_start(program, holds));
    let (without, with, again) = (without?, with?, again?);
    // Addresses, times and process ids differ between any two workers.
    let steady = without.iter().filter(|&(offset, word)| again.get(offset) == Some(word));
    let pairs = steady.filter_map(|(&offset, before)| Some((offset..).zip(before.iter().zip(with.get(&offset)?))));
    Ok(pairs
        .flatten()
        .map(|(offset, (before, after))| (offset, after & !before))
        .filter(|&(_, bits)| bits != 0)
        .collect())
}
