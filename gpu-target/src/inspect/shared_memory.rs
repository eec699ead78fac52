//! How a bad address in shared memory relates to what the launch asked for.

use cuda_code::cubin::static_shared_size;

use super::accesses::shared_size;
use super::pointers::relate;
use crate::device::types::Warp;
use crate::findings::Nearest;
use crate::state::machine::Machine;

/// From sm_80 the driver adds this much for itself. From sm_90 it comes before the kernel's own.
const RESERVED: u64 = 1024;
/// The hardware rounds a block's memory up to a multiple of this, or of half of it.
const GRANULE: u64 = 256;

/// Measures a bad address against the static and dynamic memory that the launch asked for. Where that is not known, it
/// is measured against what the block got, which is rounded up.
pub(super) fn relate_to_shared(machine: &mut Machine, warp: &Warp, address: u64, size: u32) -> Option<Nearest> {
    let (grid, given) = (machine.grid(warp.id).ok()?, u64::from(shared_size(machine, warp).ok()??));
    let kernel = machine.code_at(warp.id.at(grid.entry))?;
    let architecture = kernel.instruction()?.architecture;
    let usable = given.saturating_sub(if architecture >= 80 { RESERVED } else { 0 });
    let fixed = static_shared_size(kernel.image.cubin.bytes(), &kernel.function()?.name).ok();
    let declared = fixed.zip(grid.dynamic_shared).map(|(fixed, dynamic)| fixed.saturating_add(dynamic.into()));
    // Only some cubins count the reserved part in a kernel's static memory.
    let mut candidates = declared.into_iter().flat_map(|declared| [declared, declared.saturating_sub(RESERVED)]);
    let asked = candidates.find(|&asked| asked <= usable && usable - asked < GRANULE).unwrap_or(usable);

    let start = if architecture >= 90 { i128::from(RESERVED) } else { 0 };
    // An index below zero wraps round.
    let address = i128::from(if architecture >= 90 { address as i32 } else { (address as i32) << 8 >> 8 });
    Some(relate("shared memory".into(), start, start..start + i128::from(asked), address..address + i128::from(size)))
}
