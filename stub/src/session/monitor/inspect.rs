//! The commands that look at the GPU and change nothing.

use anyhow::Result;
use gpu_target::{AddressSpace, Cell, Expression, Rows, Table, cells, ranges};
use protocol_ext::monitor::{self, Axis, Coordinate, Position, Space};
use serde_json::{Value, json};

use super::current::CurrentProcess;

/// The version of the `qXfer:cuda` objects. Within one version, fields are only added.
const OBJECT_VERSION: u32 = 1;

pub fn table(current: &mut CurrentProcess, table: monitor::Table, filter: &[Coordinate]) -> Result<Rows> {
    let preferences = current.debugger().preferences();
    let (coalesce, settings) = (preferences.coalesces, &preferences.gpu);
    let table = match table {
        monitor::Table::Autosteps => {
            let rows = settings.autosteps.iter().map(|autostep| {
                let enabled = if autostep.is_enabled { "y" } else { "n" };
                (false, cells![autostep.number, enabled, autostep.place.to_string(), autostep.extent.to_string()])
            });
            return Ok(Rows::new("Number|Enabled|Place|Extent", rows.collect(), "No autosteps."));
        }
        monitor::Table::Conditions => {
            let rows =
                settings.conditions.iter().map(|(place, test)| (false, cells![place.to_string(), test.to_string()]));
            return Ok(Rows::new("Place|Condition", rows.collect(), "No conditions."));
        }
        monitor::Table::Devices => Table::Devices,
        monitor::Table::Sms => Table::Sms,
        monitor::Table::Warps => Table::Warps,
        monitor::Table::Lanes => Table::Lanes,
        monitor::Table::Kernels => Table::Kernels,
        monitor::Table::Blocks => Table::Blocks { coalesce },
        monitor::Table::Threads => Table::Threads { coalesce },
        monitor::Table::Contexts => Table::Contexts,
        monitor::Table::Managed => Table::Managed,
        monitor::Table::Barriers => Table::Barriers,
    };
    // Unless more is asked for, warps are those of the focused SM, and lanes those of the focused warp.
    let levels = match table {
        Table::Warps => &[Axis::Device, Axis::Sm][..],
        Table::Lanes => &[Axis::Device, Axis::Sm, Axis::Warp],
        _ => &[],
    };
    let names_only_parts = filter.iter().all(|(axis, _)| [Axis::Warp, Axis::Lane].contains(axis));
    let implied = if names_only_parts && current.gpu()?.focus().is_some() { levels } else { &[] };
    let implied = implied.iter().filter(|&&level| filter.iter().all(|(axis, _)| *axis != level));
    let filter: Vec<Coordinate> =
        implied.map(|&axis| (axis, Position::Current)).chain(filter.iter().copied()).collect();
    let filter = current.selection(&filter)?;
    Ok(current.gpu()?.table(table, filter)?)
}

/// A table as JSON. `annex` is its name, and perhaps a comma and coordinates.
pub fn table_object(current: &mut CurrentProcess, annex: &str) -> Result<Vec<u8>> {
    let (name, filter) = annex.split_once(',').unwrap_or((annex, "all"));
    let Rows { headings, rows, .. } = table(current, name.parse()?, &monitor::coordinates(filter)?)?;
    let rows = rows.into_iter().map(|(has_focus, cells)| {
        let keys = headings.iter().map(|heading| heading.to_lowercase().replace([' ', '/'], "_"));
        let values = cells.into_iter().map(|cell| match cell {
            Cell::Number(number) => json!(number),
            Cell::Triple(triple) => json!([triple.x, triple.y, triple.z]),
            Cell::Unknown => Value::Null,
            Cell::Hexadecimal(..) | Cell::Text(_) => json!(cell.to_string()),
        });
        keys.zip(values).chain([("focus".into(), json!(has_focus))]).collect::<Value>()
    });
    Ok(serde_json::to_vec(&json!({ "version": OBJECT_VERSION, "table": name, "rows": rows.collect::<Value>() }))?)
}

pub fn describe_lane(current: &mut CurrentProcess, coordinates: &[Coordinate]) -> Result<String> {
    let wanted = current.selection(coordinates)?;
    let view = if coordinates.is_empty() { current.focus()? } else { current.gpu()?.select(wanted)? };
    Ok(current.gpu()?.describe_lane(view)?)
}

/// Lanes with equal values share a row.
pub fn print_in_lanes(current: &mut CurrentProcess, expression: &str) -> Result<String> {
    let (expression, focus) = (Expression::for_printing(expression)?, current.focus()?);
    let values = current.gpu()?.evaluate_in_lanes(&expression, focus.warp)?;
    let mut groups: Vec<(gpu_target::Result<String>, Vec<u32>)> = Vec::new();
    for (lane, value) in values {
        match groups.iter_mut().find(|group| group.0 == value) {
            Some(group) => group.1.push(lane),
            None => groups.push((value, vec![lane])),
        }
    }
    if let [(Err(error), _)] = groups.as_slice() {
        return Err(error.clone().into());
    }
    let rows = groups.into_iter().map(|(value, lanes)| {
        (lanes.contains(&focus.lane), cells![ranges(lanes), value.unwrap_or_else(|error| format!("<{error}>"))])
    });
    Ok(Rows::new("Lanes|Value", rows.collect(), "").to_string())
}

pub fn save_array(current: &mut CurrentProcess, array: &str, file: &str) -> Result<String> {
    let path = std::path::absolute(file)?;
    let count = current.gpu()?.save_array(&array.parse()?, &path)?;
    Ok(format!("Wrote {count} element{} to {}\n", if count == 1 { "" } else { "s" }, path.display()))
}

pub fn translate_address(current: &mut CurrentProcess, space: Space, address: u64) -> Result<String> {
    let space = match space {
        Space::Global => AddressSpace::Global,
        Space::Generic => AddressSpace::Generic,
        Space::Shared => AddressSpace::Shared,
        Space::Local => AddressSpace::Local,
        Space::Parameter => AddressSpace::Parameter,
        Space::Constant(bank) => AddressSpace::Constant(bank),
    };
    let focus = if space == AddressSpace::Global { None } else { Some(current.focus()?) };
    let address = focus.map_or(Ok(address), |view| anyhow::Ok(current.gpu()?.address_in(space, address, view)?))?;
    Ok(format!("{address:#x}\n"))
}

pub fn disassemble(current: &mut CurrentProcess, address: Option<u64>, count: Option<usize>) -> Result<String> {
    const DEFAULT_COUNT: usize = 8;
    let address = match address {
        Some(address) => address,
        None => current.focus_pc()?,
    };
    let listing = current.cuda()?.gpu_mut().disassemble(address, count.unwrap_or(DEFAULT_COUNT))?;
    Ok(listing.into_iter().map(|(address, text)| format!("{address:#x}:  {text}\n")).collect())
}
