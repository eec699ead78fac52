//! The trait that every source of GPU state implements.

use std::ops::Range;
use std::path::Path;

use bytes::Bytes;
use cuda_code::ids::Bank;

use super::recording::replay::Replay;
use super::types::{Context, Event, Grid, Hardware, ModuleId, Residents, Slot, Space, Warp};
use crate::error::{Error, Result};

/// A source of GPU state. Reads need the devices halted.
///
/// The methods from [`Self::acknowledge`] on control the devices, and their defaults suit a source that cannot change.
pub trait Device {
    /// The GPUs, by device number.
    fn hardware(&mut self) -> Result<Vec<Hardware>>;
    /// What happened since the last call.
    fn events(&mut self) -> Result<Vec<Event>>;
    /// A module's cubin: as compiled, or with its real addresses filled in.
    fn image(&mut self, module: ModuleId, relocated: bool) -> Result<Vec<u8>>;
    /// Every resident warp.
    fn residents(&mut self) -> Result<Residents>;
    /// A launch that has resident warps.
    fn grid(&mut self, device: u32, grid: u64) -> Result<Grid>;
    /// One register file of a lane.
    fn registers(&mut self, slot: Slot, lane: u32, bank: Bank) -> Result<Vec<u32>>;
    /// A lane's return addresses, innermost first.
    fn return_addresses(&mut self, slot: Slot, lane: u32) -> Result<Vec<u64>>;
    /// Reads exactly `length` bytes, or fails.
    fn read(&mut self, space: Space, address: u64, length: usize) -> Result<Vec<u8>>;

    /// The same bytes as [`Self::image`], without a copy where the source already holds them.
    fn shared_image(&mut self, module: ModuleId, relocated: bool) -> Result<Bytes> {
        self.image(module, relocated).map(Bytes::from)
    }
    /// Whether memory that cannot be read does not exist. A light dump has none.
    fn holds_memory(&self) -> bool {
        true
    }
    /// Whether the source leaves out host memory that the GPU can use, such as pinned memory. Every core dump does.
    fn omits_host_memory(&self) -> bool {
        false
    }
    /// The launch that made this one, if it was made on the device.
    fn parent_grid(&mut self, _device: u32, _grid: u64) -> Result<Option<u64>> {
        Ok(None)
    }
    /// Where the source keeps its own copy of a source file.
    fn source_copy(&self, _path: &str) -> Option<String> {
        None
    }

    /// Returns the source itself if it is a recording, which can be read at any moment of its past.
    fn replay(&mut self) -> Option<&mut Replay> {
        None
    }

    /// The contexts that exist.
    fn contexts(&mut self) -> Result<Vec<Context>> {
        Ok(Vec::new())
    }
    /// How many bytes of shared memory the warp's block has.
    fn shared_size(&mut self, _slot: Slot) -> Result<u32> {
        Err(Error::unavailable("the size of shared memory"))
    }
    /// Where one of a launch's constant banks is in global memory.
    fn constant_bank(&mut self, _device: u32, _grid: u64, _bank: u32) -> Result<Range<u64>> {
        Err(Error::unavailable("that constant bank"))
    }
    /// Has the driver write a core dump. A light one has no memory.
    fn write_dump(&mut self, _path: &Path, _is_light: bool) -> Result<()> {
        Err(Error::Dump("only a live GPU can be dumped".into()))
    }
    /// The warp in one slot.
    fn warp(&mut self, slot: Slot) -> Result<Option<Warp>> {
        Ok(self.residents()?.warps.into_iter().find(|warp| warp.slot == slot))
    }
    /// Lets the program go on from the events seen so far.
    fn acknowledge(&mut self) -> Result<()> {
        Ok(())
    }
    /// Stops every device. They may be stopped already.
    fn halt(&mut self) -> Result<()> {
        Ok(())
    }
    /// Lets every warp run. Those stopped at a breakpoint move off it.
    fn resume(&mut self) -> Result<()> {
        Err(Error::ReadOnly)
    }
    /// Writes memory.
    fn write(&mut self, _space: Space, _address: u64, _data: &[u8]) -> Result<()> {
        Err(Error::ReadOnly)
    }
    /// Writes one register.
    fn write_register(&mut self, _slot: Slot, _lane: u32, _bank: Bank, _index: u32, _value: u32) -> Result<()> {
        Err(Error::ReadOnly)
    }
    /// Makes these, as (device, address), the only breakpoints.
    fn set_breakpoints(&mut self, _breakpoints: &[(u32, u64)]) -> Result<()> {
        Err(Error::ReadOnly)
    }
    /// Executes one instruction in the warp's active lanes, and says whether other warps had to move too.
    /// At a convergence barrier the other lanes take over.
    fn step(&mut self, _slot: Slot) -> Result<bool> {
        Err(Error::ReadOnly)
    }
    /// Runs warps of one SM until they reach `pc` or a breakpoint, exit, or wait at a barrier.
    /// If they `may_spin`, it returns false when that took too long and they were stopped where they were.
    fn run_until(&mut self, _slots: &[Slot], _pc: u64, _may_spin: bool) -> Result<bool> {
        Err(Error::ReadOnly)
    }
}
