//! Telling a host pointer from one that leads nowhere. Only the live process knows its host memory.

use gpu_target::findings::{Findings, Position};

use crate::os::procfs;

/// Refines what is said of the pointer behind a bad access, where the GPU has no memory for it.
pub fn note_host_pointer(findings: &mut Findings, pid: i32) -> Option<()> {
    let access = findings.fault.as_mut()?.access.as_mut()?;
    let address = u64::from_str_radix(access.address.strip_prefix("0x")?, 16).ok()?;
    let nearest = access.nearest.as_mut()?;
    nearest.position.filter(|position| matches!(position, Position::Unmapped | Position::NotDeviceMemory))?;
    let (pointer, mappings) = (address.wrapping_sub(nearest.offset.cast_unsigned()), procfs::mappings(pid).ok()?);
    // The driver reserves the addresses of device memory with mappings that cannot be read, or that are of its files.
    let mapping = mappings.iter().find(|mapping| mapping.range.contains(&pointer));
    match mapping.filter(|mapping| mapping.permissions.as_str().starts_with('r')) {
        Some(mapping) if mapping.name.starts_with("/dev/nvidia") => {}
        Some(_) => nearest.position = Some(Position::HostPointer),
        None => nearest.position = Some(Position::Unmapped),
    }
    Some(())
}
