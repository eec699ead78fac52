//! The tables of `info cuda` that list devices, contexts, managed variables and barriers.

use std::collections::BTreeMap;

use cuda_code::names;

use super::barriers::barrier_of;
use super::coordinates::{Location, Selection, threads};
use super::rows::{Cell, Rows, ranges};
use crate::device::types::Space;
use crate::error::Result;
use crate::inspect::rows::cells;
use crate::state::machine::{Machine, Resident};

fn shows_device(machine: &Machine, device: u32, filter: Selection) -> bool {
    [filter.device, machine.only_device()].into_iter().flatten().all(|only| only == device)
}

pub(crate) fn device_table(
    machine: &mut Machine,
    residents: &[Resident],
    focus: Option<Location>,
    filter: Selection,
) -> Result<Rows> {
    let devices = (0..).zip(machine.source().hardware()?).filter(|(device, _)| shows_device(machine, *device, filter));
    let rows = devices.map(|(device, found)| {
        let count = threads(residents, Selection { device: Some(device), ..filter }).count();
        let has_focus = focus.is_some_and(|focus| focus.slot.device == device);
        (has_focus, cells![device, found.name, found.architecture, found.sms, found.warps_per_sm, count])
    });
    Ok(Rows::new("Device|Name|SM Type|SMs|Warps/SM|Resident Threads", rows.collect(), "No CUDA devices."))
}

pub(crate) fn context_table(
    machine: &mut Machine,
    residents: &[Resident],
    focus: Option<Location>,
    filter: Selection,
) -> Result<Rows> {
    let contexts =
        machine.source().contexts()?.into_iter().filter(|context| shows_device(machine, context.device, filter));
    let rows = contexts.map(|context| {
        let own = residents
            .iter()
            .filter(|Resident { warp, grid, .. }| (warp.id.device, grid.context) == (context.device, context.handle));
        let mut kernels: Vec<u32> = own.map(|resident| resident.kernel).collect();
        kernels.dedup();
        kernels.sort_unstable();
        let has_focus = focus.is_some_and(|focus| kernels.contains(&focus.kernel));
        let running = (!kernels.is_empty()).then(|| ranges(kernels));
        (has_focus, cells![Cell::address(context.handle), context.device, running])
    });
    Ok(Rows::new("Context|Device|Kernels", rows.collect(), "No CUDA contexts."))
}

pub(crate) fn managed_table(machine: &mut Machine, filter: Selection) -> Result<Rows> {
    const BYTES_SHOWN: u64 = 16;
    let mut rows = Vec::new();
    for (module, variable, address) in machine.source().managed_variables()? {
        let bytes = machine.source().read(Space::Global, address, variable.size.min(BYTES_SHOWN) as usize).ok();
        let bytes = bytes.map(|bytes| bytes.iter().map(|byte| format!("{byte:02x}")).collect::<Vec<_>>().join(" "));
        let place = (address != 0).then(|| Cell::address(address));
        let row = cells![names::demangle(&variable.name), module.device, place, variable.size, bytes];
        rows.extend(shows_device(machine, module.device, filter).then_some((false, row)));
    }
    Ok(Rows::new("Name|Device|Address|Size|First Bytes", rows, "No __managed__ variables are loaded."))
}

/// Shows where all the warps are, in each block that has a warp at a barrier.
pub(crate) fn barrier_table(
    machine: &mut Machine,
    residents: &[Resident],
    focus: Option<Location>,
    filter: Selection,
) -> Rows {
    let mut rows = Vec::new();
    for block in residents.chunk_by(|one, next| one.warp.id.is_in_block_of(next.warp.id)) {
        let Resident { warp: first, kernel, .. } = &block[0];
        let mut places: BTreeMap<(bool, u64), Vec<u32>> = BTreeMap::new();
        for Resident { warp, .. } in block {
            let barrier = barrier_of(machine, warp).map(|code| code.address());
            let address = barrier.unwrap_or_else(|| machine.stable_address(warp.place()));
            places.entry((barrier.is_none(), address)).or_default().push(warp.id.rank);
        }
        if places.keys().all(|(is_elsewhere, _)| *is_elsewhere) || threads(block, filter).next().is_none() {
            continue;
        }
        for ((is_elsewhere, address), ranks) in places {
            let has_focus = focus.is_some_and(|at| {
                let is_focused =
                    |Resident { warp, .. }: &Resident| warp.slot == at.slot && ranks.contains(&warp.id.rank);
                block.iter().any(is_focused)
            });
            let state = if is_elsewhere { "elsewhere" } else { "at barrier" };
            let row = cells![*kernel, first.id.block, ranges(ranks), state];
            rows.push((has_focus, [row, code_cells(machine, address)].concat()));
        }
    }
    Rows::new("Kernel|BlockIdx|Warps In Block|State|PC|Filename|Line", rows, "No warp is at a barrier.")
}

pub(crate) fn code_cells(machine: &Machine, address: u64) -> Vec<Cell> {
    let code = machine.modules().code(address);
    let source = code.as_ref().and_then(|code| code.source());
    cells![Cell::address(address), source.map(|source| source.0), source.map(|source| source.1)]
}
