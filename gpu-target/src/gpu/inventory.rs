//! The tables of things other than threads, and the close look at one lane.

use std::collections::BTreeMap;

use super::focus::Census;
use super::{Gpu, Location, Selection, Viewpoint};
use crate::device::{Bank, Space};
use crate::rows::{Cell, Rows, ranges};
use crate::window;
use crate::{Error, Result, cells};
use cuda_code::ids::has_lane;
use cuda_code::names;

impl Gpu {
    fn shows_device(&self, device: u32, filter: Selection) -> bool {
        [filter.device, self.settings.only_device].into_iter().flatten().all(|only| only == device)
    }

    pub(super) fn device_table(&mut self, census: &Census, focus: Option<Location>, filter: Selection) -> Result<Rows> {
        let devices = (0..).zip(self.device.hardware()?).filter(|(device, _)| self.shows_device(*device, filter));
        let rows = devices.map(|(device, found)| {
            let count = census.threads(Selection { device: Some(device), ..filter }).count();
            let has_focus = focus.is_some_and(|focus| focus.slot.device == device);
            (has_focus, cells![device, found.name, found.architecture, found.sms, found.warps_per_sm, count])
        });
        Ok(Rows::new("Device|Name|SM Type|SMs|Warps/SM|Resident Threads", rows.collect(), "No CUDA devices."))
    }

    pub(super) fn context_table(
        &mut self,
        census: &Census,
        focus: Option<Location>,
        filter: Selection,
    ) -> Result<Rows> {
        let contexts = self.device.contexts()?.into_iter().filter(|context| self.shows_device(context.device, filter));
        let rows = contexts.map(|context| {
            let own = census
                .0
                .iter()
                .filter(|(warp, grid, _)| (warp.id.device, grid.context) == (context.device, context.handle));
            let mut kernels: Vec<u32> = own.map(|(.., kernel)| *kernel).collect();
            kernels.dedup();
            kernels.sort_unstable();
            let has_focus = focus.is_some_and(|focus| kernels.contains(&focus.kernel));
            let running = (!kernels.is_empty()).then(|| ranges(kernels));
            (has_focus, cells![Cell::address(context.handle), context.device, running])
        });
        Ok(Rows::new("Context|Device|Kernels", rows.collect(), "No CUDA contexts."))
    }

    pub(super) fn managed_table(&mut self, filter: Selection) -> Result<Rows> {
        const BYTES_SHOWN: u64 = 16;
        let mut rows = Vec::new();
        for (module, variable, address) in self.modules.managed_variables(&mut *self.device) {
            let bytes = self.device.read(Space::Global, address, variable.size.min(BYTES_SHOWN) as usize).ok();
            let bytes = bytes.map(|bytes| bytes.iter().map(|byte| format!("{byte:02x}")).collect::<Vec<_>>().join(" "));
            let place = (address != 0).then(|| Cell::address(address));
            let row = cells![names::demangle(&variable.name), module.device, place, variable.size, bytes];
            rows.extend(self.shows_device(module.device, filter).then_some((false, row)));
        }
        Ok(Rows::new("Name|Device|Address|Size|First Bytes", rows, "No __managed__ variables are loaded."))
    }

    /// For each block that has a warp at a barrier, where all its warps are.
    pub(super) fn barrier_table(&mut self, census: &Census, focus: Option<Location>, filter: Selection) -> Rows {
        let mut rows = Vec::new();
        for block in census.0.chunk_by(|one, next| (one.2, one.0.id.block) == (next.2, next.0.id.block)) {
            let (first, _, kernel) = &block[0];
            let mut places: BTreeMap<(bool, u64), Vec<u32>> = BTreeMap::new();
            for (warp, ..) in block {
                let barrier = self.barrier_of(warp).map(|code| code.address());
                let address = barrier.unwrap_or_else(|| self.stable_address(warp.id.device, warp.active_pc()));
                places.entry((barrier.is_none(), address)).or_default().push(warp.id.rank);
            }
            if places.keys().all(|(is_elsewhere, _)| *is_elsewhere)
                || Census::threads_of(block, filter).next().is_none()
            {
                continue;
            }
            for ((is_elsewhere, address), ranks) in places {
                let has_focus = focus.is_some_and(|at| {
                    let is_focused = |(warp, ..): &(crate::device::Warp, _, _)| {
                        warp.slot == at.slot && ranks.contains(&warp.id.rank)
                    };
                    block.iter().any(is_focused)
                });
                let state = if is_elsewhere { "elsewhere" } else { "at barrier" };
                let row = cells![*kernel, first.id.block, ranges(ranks), state];
                rows.push((has_focus, [row, self.code_cells(address)].concat()));
            }
        }
        Rows::new("Kernel|BlockIdx|Warps In Block|State|PC|Filename|Line", rows, "No warp is at a barrier.")
    }

    pub(super) fn code_cells(&self, address: u64) -> Vec<Cell> {
        let code = self.modules.code(address);
        let source = code.as_ref().and_then(|code| code.source());
        cells![Cell::address(address), source.map(|source| source.0), source.map(|source| source.1)]
    }

    /// All that the hardware knows of a lane.
    pub fn describe_lane(&mut self, view: Viewpoint) -> Result<String> {
        let (warp, at) = (self.lane(view)?, self.location(view)?);
        let (grid, pc) = (self.grid(warp.id)?, self.host_registers(view)?.pc);
        let place = self.modules.code(pc).map(|code| format!(" {}", code.describe())).unwrap_or_default();
        let known = |value: Option<u32>| value.map_or("unknown".into(), |value| value.to_string());
        let lines = [
            ("Lane", at.to_string()),
            ("Launch", self.launch(view.warp)?),
            ("Cluster", format!("{}, of {} blocks", at.cluster, grid.cluster_size())),
            ("State", if has_lane(warp.active, view.lane) { "active" } else { "divergent" }.into()),
            ("PC", format!("{pc:#x}{place}")),
            ("Exception", self.fault_name(view.warp).unwrap_or("none".into())),
            ("Shared base", format!("{:#x}", window::memory(window::Memory::Shared, view, 0))),
            ("Shared size", known(self.device.shared_size(warp.slot).ok())),
            ("Dynamic size", known(grid.dynamic_shared)),
        ];
        let mut text: String =
            lines.iter().map(|(label, value)| format!("{:14}{value}\n", format!("{label}:"))).collect();
        for bank in Bank::ALL {
            let is_predicate = matches!(bank, Bank::Predicate | Bank::UniformPredicate);
            let values = self.registers(view, bank).unwrap_or_default();
            let cells = (0..bank.size()).zip(values.iter()).map(|(index, value)| match is_predicate {
                true => format!("{:>4} {value}", bank.name_of(index)),
                false => format!("{:>4} {value:08x}", bank.name_of(index)),
            });
            text.extend(cells.collect::<Vec<_>>().chunks(8).map(|row| row.join(" ") + "\n"));
        }
        Ok(text)
    }

    /// Up to `count` instructions from a stable address, to the end of its function, each with its address.
    pub fn disassemble(&self, address: u64, count: usize) -> Result<Vec<(u64, String)>> {
        let code = self
            .modules
            .code(address)
            .ok_or_else(|| Error::Request(format!("there is no GPU code at {address:#x}")))?;
        let listing = code.listing()?;
        Ok(listing
            .range(code.offset..)
            .take(count)
            .map(|(&offset, text)| (code.address_of(offset), text.clone()))
            .collect())
    }
}
