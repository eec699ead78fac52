//! The one interface to GPU state, and its sources. Addresses here are the device's real ones.

pub mod dump;
pub mod live;
mod record;

use std::ops::Range;
use std::path::Path;

pub use cuda_code::ids::Bank;
use serde::{Deserialize, Serialize};

use crate::{Dim3, Error, Result, WARP_SIZE};
use cuda_code::cubin::Outline;
use cuda_code::ids::lanes_in;

/// One GPU.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[allow(missing_docs)]
pub struct Hardware {
    pub name: String,
    /// Such as `sm_90`.
    pub architecture: String,
    pub sms: u32,
    pub warps_per_sm: u32,
}

/// Where a warp sits in the hardware. Slots are reused.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[allow(missing_docs)]
pub struct Slot {
    pub device: u32,
    pub sm: u32,
    pub warp: u32,
}

/// Which warp of which launch. Unlike a slot, it is never reused.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[allow(missing_docs)]
pub struct WarpId {
    pub device: u32,
    pub grid: u64,
    pub block: Dim3,
    /// The warp's number within its block.
    pub rank: u32,
}

/// An exception.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Exception {
    /// The driver's number for it.
    pub code: u32,
    /// The instruction that caused it. The warp may have run on from there.
    pub pc: Option<u64>,
}

/// A resident warp.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Warp {
    /// Its identity.
    pub id: WarpId,
    /// Its place.
    pub slot: Slot,
    /// The lanes that have not exited.
    pub valid: u32,
    /// The lanes that execute next.
    pub active: u32,
    /// It stopped at a breakpoint or a trap instruction.
    pub trapped: bool,
    /// One PC for each lane, or a single one that they share.
    pub pcs: Vec<u64>,
    /// What went wrong in it.
    pub exception: Option<Exception>,
}

impl Warp {
    pub(crate) fn pc(&self, lane: u32) -> u64 {
        self.pcs.get(lane as usize).or(self.pcs.first()).copied().unwrap_or(0)
    }

    /// The lane that speaks for the warp.
    pub(crate) fn leader(&self) -> u32 {
        lanes_in(self.active & self.valid).chain(lanes_in(self.valid)).next().unwrap_or(0)
    }

    pub(crate) fn active_pc(&self) -> u64 {
        self.pc(self.leader())
    }

    pub(crate) fn thread(&self, lane: u32, grid: &Grid) -> Dim3 {
        grid.block_dim.unflatten(self.id.rank * WARP_SIZE + lane)
    }

    /// Drops the copies when the lanes are converged, as most are.
    fn compact(mut self) -> Self {
        let pc = self.active_pc();
        if lanes_in(self.valid).all(|lane| self.pc(lane) == pc) {
            self.pcs = vec![pc];
        }
        self
    }
}

/// Everything resident on the stopped devices.
#[derive(Debug, Default, Clone, Serialize, Deserialize)]
pub struct Residents {
    /// The warps.
    pub warps: Vec<Warp>,
    /// Exceptions by device, including those whose warp has exited.
    pub exceptions: Vec<(u32, Exception)>,
}

/// Where shared and local memory appear among generic addresses.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
#[allow(missing_docs)]
pub struct Apertures {
    pub shared: u64,
    pub local: u64,
}

/// One launch.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
#[allow(missing_docs)]
pub struct Grid {
    /// The kernel's first instruction.
    pub entry: u64,
    pub grid_dim: Dim3,
    pub block_dim: Dim3,
    /// All zeros for a launch without clusters.
    pub cluster_dim: Dim3,
    pub context: u64,
    pub apertures: Option<Apertures>,
    /// The launch's third parameter, where that can be read.
    pub dynamic_shared: Option<u32>,
}

impl Grid {
    /// Without clusters, each block is one.
    pub(crate) fn cluster_size(&self) -> Dim3 {
        let Dim3 { x, y, z } = self.cluster_dim;
        Dim3::new(x.max(1), y.max(1), z.max(1))
    }

    pub(crate) fn cluster_of(&self, block: Dim3) -> Dim3 {
        let size = self.cluster_size();
        Dim3::new(block.x / size.x, block.y / size.y, block.z / size.z)
    }

    /// No call gives the apertures or the dynamic shared size. Kernels for sm_70 to sm_90 read them from constant
    /// bank 0, and so do we.
    fn with_bank_0(self, hardware: &Hardware, read: impl FnOnce(usize) -> Option<Vec<u8>>) -> Self {
        let number = hardware.architecture.trim_matches(|character: char| !character.is_ascii_digit()).parse();
        let Some(bank) = number.is_ok_and(|number: u32| (70..100).contains(&number)).then(|| read(0x30)).flatten()
        else {
            return self;
        };
        let bank = record::Record(&bank);
        let apertures = self.apertures.or(Some(Apertures { shared: bank.u64(0x18), local: bank.u64(0x20) }));
        Self { apertures, dynamic_shared: Some(bank.u32(0x2c)), ..self }
    }
}

/// A CUDA context.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[allow(missing_docs)]
pub struct Context {
    pub device: u32,
    pub handle: u64,
}

/// An address space, with whose copy of it is meant. The number after a slot is a lane.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
#[allow(missing_docs)]
pub enum Space {
    Global,
    Generic(Slot, u32),
    Local(Slot, u32),
    Shared(Slot),
    /// Addressed by offset in constant bank 0.
    Parameter(Slot),
}

/// A cubin loaded on a device.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[allow(missing_docs)]
pub struct ModuleId {
    pub device: u32,
    pub handle: u64,
}

/// Something that happened. The program waits at most events until [`Device::acknowledge`].
#[derive(Debug, Clone, Serialize, Deserialize)]
#[allow(missing_docs)]
pub enum Event {
    ModuleLoaded(ModuleId, Outline),
    /// Code sections, by index, got these addresses.
    CodePlaced(ModuleId, Vec<(u32, u64)>),
    ModuleUnloaded(ModuleId),
    /// A breakpoint or an exception stopped the devices.
    Halted,
    Attached,
    Detached,
}

/// A source of GPU state. Reads need the devices halted. The defaults suit a source that cannot change.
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
    /// Exactly `length` bytes.
    fn read(&mut self, space: Space, address: u64, length: usize) -> Result<Vec<u8>>;

    /// Whether memory that cannot be read does not exist. A light dump has none.
    fn holds_memory(&self) -> bool {
        true
    }
    /// Where the source keeps its own copy of a source file.
    fn source_copy(&self, _path: &str) -> Option<String> {
        None
    }

    /// The source as a line of time, if it is one.
    fn replay(&mut self) -> Option<&mut crate::recording::Replay> {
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
