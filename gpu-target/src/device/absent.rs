//! A machine with no GPU.

use cuda_code::ids::Bank;

use super::interface::Device;
use super::types::{Event, Grid, Hardware, ModuleId, Residents, Slot, Space};
use crate::error::{Error, Result};

/// The source before a driver is armed, and after it is lost: a machine with no GPU.
#[derive(Debug)]
pub(crate) struct Absent;

impl Absent {
    fn nothing<T>() -> Result<T> {
        Err(Error::unavailable("the GPU"))
    }
}

impl Device for Absent {
    fn hardware(&mut self) -> Result<Vec<Hardware>> {
        Ok(Vec::new())
    }
    fn events(&mut self) -> Result<Vec<Event>> {
        Ok(Vec::new())
    }
    fn residents(&mut self) -> Result<Residents> {
        Ok(Residents::default())
    }
    fn resume(&mut self) -> Result<()> {
        Ok(())
    }
    fn image(&mut self, _: ModuleId, _: bool) -> Result<Vec<u8>> {
        Self::nothing()
    }
    fn grid(&mut self, _: u32, _: u64) -> Result<Grid> {
        Self::nothing()
    }
    fn registers(&mut self, _: Slot, _: u32, _: Bank) -> Result<Vec<u32>> {
        Self::nothing()
    }
    fn return_addresses(&mut self, _: Slot, _: u32) -> Result<Vec<u64>> {
        Self::nothing()
    }
    fn read(&mut self, _: Space, _: u64, _: usize) -> Result<Vec<u8>> {
        Self::nothing()
    }
}
