//! A recording as a source of GPU state.

use std::ops::Range;

use bytes::Bytes;
use cuda_code::ids::Bank;

use super::interface::Device;
use super::recording::replay::Replay;
use super::types::{Event, Grid, Hardware, ModuleId, Residents, Slot, Space};
use crate::error::Result;

impl Device for Replay {
    fn hardware(&mut self) -> Result<Vec<Hardware>> {
        Ok(self.recorded_hardware())
    }

    fn events(&mut self) -> Result<Vec<Event>> {
        Ok(self.take_module_events().into_iter().chain([Event::Halted]).collect())
    }

    fn image(&mut self, module: ModuleId, relocated: bool) -> Result<Vec<u8>> {
        self.recorded_image(module, relocated).map(Vec::from)
    }

    fn shared_image(&mut self, module: ModuleId, relocated: bool) -> Result<Bytes> {
        self.recorded_image(module, relocated)
    }

    fn source_copy(&self, path: &str) -> Option<String> {
        self.copy_of_source(path)
    }

    fn residents(&mut self) -> Result<Residents> {
        self.recorded_residents()
    }

    fn grid(&mut self, device: u32, grid: u64) -> Result<Grid> {
        self.recorded_grid(device, grid)
    }

    fn registers(&mut self, slot: Slot, lane: u32, bank: Bank) -> Result<Vec<u32>> {
        self.recorded_registers(slot, lane, bank)
    }

    fn return_addresses(&mut self, slot: Slot, lane: u32) -> Result<Vec<u64>> {
        self.recorded_return_addresses(slot, lane)
    }

    fn read(&mut self, space: Space, address: u64, length: usize) -> Result<Vec<u8>> {
        self.recorded_memory(space, address, length)
    }

    fn holds_memory(&self) -> bool {
        false
    }

    fn shared_size(&mut self, slot: Slot) -> Result<u32> {
        self.recorded_shared_size(slot)
    }

    fn constant_bank(&mut self, device: u32, grid: u64, bank: u32) -> Result<Range<u64>> {
        self.recorded_constant_bank(device, grid, bank)
    }

    fn replay(&mut self) -> Option<&mut Replay> {
        Some(self)
    }
}
