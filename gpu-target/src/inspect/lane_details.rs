//! A close look at one lane.

use cuda_code::ids::{Bank, has_lane};

use super::coordinates::{invocation, location};
use super::fault_text::fault_name;
use super::frames::host_registers;
use crate::error::{Refusable, Result};
use crate::state::lane::Handles;
use crate::state::machine::Machine;
use crate::state::warp_list::WarpList;
use crate::view::handle::Viewpoint;
use crate::view::window;

/// Describes all that the hardware knows of a lane.
pub(crate) fn describe_lane(machine: &mut Machine, warps: &WarpList, view: Viewpoint) -> Result<String> {
    let (warp, at) = (warps.warp_of_lane(machine, view)?, location(machine, warps, view)?);
    let (grid, pc) = (machine.grid(warp.id)?, host_registers(machine, warps, view)?.pc);
    let place = machine.modules().code(pc).map(|code| format!(" {}", code.describe())).unwrap_or_default();
    let known = |value: Option<u32>| value.map_or("unknown".into(), |value| value.to_string());
    let lines = [
        ("Lane", at.to_string()),
        ("Launch", invocation(machine, warp.id)?),
        ("Cluster", format!("{}, of {} blocks", at.cluster, grid.cluster_size())),
        ("State", if has_lane(warp.active, view.lane) { "active" } else { "divergent" }.into()),
        ("PC", format!("{pc:#x}{place}")),
        ("Exception", fault_name(machine, warp.id).unwrap_or("none".into())),
        ("Shared base", format!("{:#x}", window::memory(window::Memory::Shared, view, 0))),
        ("Shared size", known(machine.source().shared_size(warp.slot).ok())),
        ("Dynamic size", known(grid.dynamic_shared)),
    ];
    let mut text: String = lines.iter().map(|(label, value)| format!("{:14}{value}\n", format!("{label}:"))).collect();
    let architecture =
        machine.code_at(warp.place()).and_then(|code| code.instruction()).map_or(0, |own| own.architecture);
    for bank in Bank::ALL {
        let values = machine.registers(warp.slot, view.lane, bank).unless_refused()?.unwrap_or_default();
        let cells =
            (0..bank.size_on(architecture)).zip(values.iter()).map(|(index, value)| match bank.is_predicate() {
                true => format!("{:>4} {value}", bank.name_of(index)),
                false => format!("{:>4} {value:08x}", bank.name_of(index)),
            });
        text.extend(cells.collect::<Vec<_>>().chunks(8).map(|row| row.join(" ") + "\n"));
    }
    Ok(text)
}
