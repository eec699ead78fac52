//! The memory that a kernel was given, and how a bad address relates to it.

use cuda_code::sass::Region;

use super::evaluate::kernel_arguments;
use crate::device::types::{Space, Warp};
use crate::findings::Nearest;
use crate::state::faults::LaneAccess;
use crate::state::lane::Lane;
use crate::state::machine::Machine;

pub(super) fn nearest_memory(machine: &mut Machine, warp: &Warp, lane_access: LaneAccess) -> Option<Nearest> {
    let (name, base, mapped) = match lane_access.region {
        Region::Shared => ("shared memory".into(), 0, 0..machine.source().shared_size(warp.slot).ok()?.into()),
        Region::Local => return None,
        _ if !machine.source().holds_memory() => return None,
        Region::Global | Region::Generic => {
            let names = kernel_arguments(machine, Lane::unlisted(warp.id, lane_access.lane)).ok()?;
            // Indices count upwards, so a pointer below the address comes first.
            let pointers = pointer_arguments(machine, warp).into_iter();
            let (number, base) =
                pointers.min_by_key(|&(_, base)| (base > lane_access.address, base.abs_diff(lane_access.address)))?;
            let below = mapped_extent(machine, |distance| base.checked_sub(distance));
            let above = mapped_extent(machine, |distance| base.checked_add(distance));
            (names.get(number)?.0.clone(), base, base - below..base + above + 1)
        }
    };
    let distance = lane_access.address.wrapping_sub(lane_access.address.clamp(mapped.start, mapped.end)) as i64;
    Some(Nearest {
        name,
        offset: lane_access.address.wrapping_sub(base) as i64,
        mapped_size: mapped.end - mapped.start,
        distance,
    })
}

/// Each word among the kernel's arguments that points to global memory, with its argument's number.
pub(crate) fn pointer_arguments(machine: &mut Machine, warp: &Warp) -> Vec<(usize, u64)> {
    let kernel = machine.grid(warp.id).ok().and_then(|grid| machine.code_at(warp.id.at(grid.entry)));
    let Some((kernel, function)) = kernel.as_ref().and_then(|kernel| Some((kernel, kernel.function()?))) else {
        return Vec::new();
    };
    let words = function.parameters.iter().enumerate().flat_map(|(number, parameter)| {
        (0..parameter.size / 8)
            .map(move |word| (number, kernel.image.cubin.parameter_base + parameter.offset + 8 * word))
    });
    let pointers = words.filter_map(|(number, offset)| {
        let pointer =
            u64::from_le_bytes(*machine.source().read(Space::Parameter(warp.slot), offset, 8).ok()?.first_chunk()?);
        machine.source().read(Space::Global, pointer, 1).ok().map(|_| (number, pointer))
    });
    pointers.collect()
}

/// How far memory goes on, in the direction of `address_at`. No call lists allocations, so it is probed.
fn mapped_extent(machine: &mut Machine, address_at: impl Fn(u64) -> Option<u64>) -> u64 {
    let mut is_mapped =
        |distance| address_at(distance).is_some_and(|address| machine.source().read(Space::Global, address, 1).is_ok());
    let mut beyond = (0..48).map(|power| 1 << power).find(|&distance| !is_mapped(distance)).unwrap_or(0);
    let mut within = beyond / 2;
    while within + 1 < beyond {
        let middle = u64::midpoint(within, beyond);
        *(if is_mapped(middle) { &mut within } else { &mut beyond }) = middle;
    }
    within
}
