//! All that the stub does with a file. The property tests and the fuzzers share it.
#![allow(dead_code)]

use gpu_target::cubin::{Cubin, fatbin};
use gpu_target::device::Bank;
use gpu_target::device::dump::Dump;
use gpu_target::shadow::Shadow;
use gpu_target::{Gpu, Selection, Table};

pub fn cubin(bytes: &[u8]) -> gpu_target::Result<Shadow> {
    fatbin::debug_cubins(bytes).for_each(drop);
    Shadow::translate(&Cubin::parse(bytes.to_vec())?, 0)
}

/// Returns how many of the reads in a warp's frames gave a value.
pub fn dump(bytes: Vec<u8>) -> gpu_target::Result<usize> {
    let mut gpu = Gpu::default();
    gpu.connect(Dump::parse(Box::new(bytes))?);
    gpu.take_events()?;
    gpu.interrupt()?;
    gpu.explain_fault();
    for table in [
        Table::Devices,
        Table::Warps,
        Table::Kernels,
        Table::Blocks { coalesce: true },
        Table::Threads { coalesce: true },
    ] {
        gpu.table(table, Selection::default())?;
    }
    let view = gpu.select(Selection::default())?;
    gpu.registers(view, Bank::General)?;
    // The layout of a frame's window, as the shadows have it.
    let innermost = gpu.host_registers(view)?.frame_pointer.wrapping_add(1 << 63);
    let slots = (0..10).flat_map(|level| (0..20).map(move |slot| innermost.wrapping_add((level << 25) + slot * 512)));
    let pointers: Vec<Vec<u8>> = slots.filter_map(|address| gpu.read(address, 8, Some(view)).ok()).collect();
    for pointer in pointers.iter().filter_map(|bytes| bytes.first_chunk()) {
        let _ = gpu.read(u64::from_le_bytes(*pointer), 600, Some(view));
    }
    Ok(pointers.len())
}
