//! Telling a host pointer from one that leads nowhere. Only the live process knows its host memory.

use gpu_target::findings::{Findings, Position};

use crate::os::procfs::{self, Mapping};

/// `cudaFree` gives back only whole pages of this size, and the host may then map its own memory there.
const DEVICE_PAGE: u64 = 2 << 20;

/// Refines what is said of the pointer behind a bad access, where the GPU has no memory for it.
///
/// `at_fault` are the process's mappings before the stub attached, if it had to. An attach makes new ones.
pub fn note_host_pointer(findings: &mut Findings, pid: i32, at_fault: Option<&[Mapping]>) -> Option<()> {
    let access = findings.fault.as_mut()?.access.as_mut()?;
    let address = u64::from_str_radix(access.address.strip_prefix("0x")?, 16).ok()?;
    let nearest = access.nearest.as_mut()?;
    nearest.position.filter(|position| matches!(position, Position::Unmapped | Position::NotDeviceMemory))?;
    let (pointer, now) = (address.wrapping_sub(nearest.offset.cast_unsigned()), procfs::mappings(pid).ok()?);
    nearest.position = Some(position_of(pointer, at_fault.unwrap_or(&now))?);
    Some(())
}

fn position_of(pointer: u64, mappings: &[Mapping]) -> Option<Position> {
    // The driver reserves the addresses of device memory with mappings that cannot be read, or that are of its files.
    let mapping = mappings.iter().find(|mapping| mapping.range.contains(&pointer));
    match mapping.filter(|mapping| mapping.permissions.as_str().starts_with('r')) {
        Some(mapping) if mapping.name.starts_with("/dev/nvidia") => None,
        Some(mapping) if mapping.name.is_empty() && pointer.is_multiple_of(DEVICE_PAGE) => {
            Some(Position::NotDeviceMemory)
        }
        Some(_) => Some(Position::HostPointer),
        None => Some(Position::Unmapped),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pointer_is_the_hosts_only_if_it_cannot_be_a_freed_one() {
        let before = procfs::mappings(std::process::id() as i32).unwrap();
        let memory = vec![0u8; 128 << 20];
        let start = (memory.as_ptr().addr() as u64 + (32 << 20)).next_multiple_of(DEVICE_PAGE);
        let after = procfs::mappings(std::process::id() as i32).unwrap();
        assert_eq!(position_of(start + 16, &after), Some(Position::HostPointer));
        assert_eq!(position_of(start, &after), Some(Position::NotDeviceMemory));
        assert_eq!(position_of(start + 16, &before), Some(Position::Unmapped));
    }
}
