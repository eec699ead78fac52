//! What a source of GPU state reports: devices, launches, warps and events.

use cuda_code::cubin::Outline;
use cuda_code::ids::{DeviceAddress, Dim3, LaunchId, WARP_SIZE, lanes_in};
use serde::{Deserialize, Serialize};

use super::constants::DriverConstants;
use super::record::Record;

/// One GPU.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[allow(missing_docs)]
pub struct Hardware {
    pub name: String,
    /// The GPU's architecture, such as `sm_90`.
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

impl Slot {
    /// Qualifies an address with the slot's device.
    pub(crate) fn at(self, address: u64) -> DeviceAddress {
        DeviceAddress { device: self.device, address }
    }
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

impl WarpId {
    /// Qualifies an address with the warp's device.
    pub(crate) fn at(self, address: u64) -> DeviceAddress {
        DeviceAddress { device: self.device, address }
    }

    pub(crate) fn launch(self) -> LaunchId {
        LaunchId { device: self.device, grid: self.grid }
    }

    pub(crate) fn is_in_block_of(self, other: Self) -> bool {
        (self.launch(), self.block) == (other.launch(), other.block)
    }
}

/// An error that the hardware has raised, such as a bad address.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Exception {
    /// The driver's number for it.
    pub code: u32,
    /// The instruction that caused it. The warp may have run on from there.
    pub pc: Option<u64>,
}

impl Exception {
    /// The code of an exception whose kind the driver does not tell.
    pub(crate) const UNKNOWN: u32 = u32::MAX;
}

/// A resident warp.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Warp {
    /// Which warp it is.
    pub id: WarpId,
    /// Where the warp sits in the hardware.
    pub slot: Slot,
    /// The lanes that have not exited.
    pub valid: u32,
    /// The lanes that execute next.
    pub active: u32,
    /// Whether the warp stopped at a breakpoint or a trap instruction.
    pub trapped: bool,
    /// One PC for each lane, or a single one that they share.
    pub pcs: Vec<u64>,
    /// The exception that the warp has raised.
    pub exception: Option<Exception>,
}

impl Warp {
    pub(crate) fn pc(&self, lane: u32) -> u64 {
        self.pcs.get(lane as usize).or(self.pcs.first()).copied().unwrap_or(0)
    }

    /// The lane that stands for the warp: the first active one, or else the first live one.
    pub(crate) fn leader(&self) -> u32 {
        lanes_in(self.active & self.valid).chain(lanes_in(self.valid)).next().unwrap_or(0)
    }

    pub(crate) fn active_pc(&self) -> u64 {
        self.pc(self.leader())
    }

    /// The instruction that the active lanes execute next.
    pub(crate) fn place(&self) -> DeviceAddress {
        self.id.at(self.active_pc())
    }

    pub(crate) fn thread(&self, lane: u32, grid: &Grid) -> Dim3 {
        grid.block_dim.unflatten(self.id.rank * WARP_SIZE + lane)
    }

    /// Drops the copies when the lanes are converged, as most are.
    pub(super) fn compact(mut self) -> Self {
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
    /// The warps that are on the devices.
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
    /// The size of a cluster, in blocks. It is all zeros for a launch without clusters.
    pub cluster_dim: Dim3,
    pub context: u64,
    pub apertures: Option<Apertures>,
    /// The launch's third parameter, where that can be read.
    pub dynamic_shared: Option<u32>,
}

impl Grid {
    /// The size of a cluster. In a launch without clusters, each block counts as one.
    pub(crate) fn cluster_size(&self) -> Dim3 {
        let Dim3 { x, y, z } = self.cluster_dim;
        Dim3::new(x.max(1), y.max(1), z.max(1))
    }

    pub(crate) fn blocks_in_cluster(&self) -> u64 {
        let Dim3 { x, y, z } = self.cluster_size();
        (u64::from(x) * u64::from(y)).saturating_mul(z.into())
    }

    pub(crate) fn cluster_of(&self, block: Dim3) -> Dim3 {
        let size = self.cluster_size();
        Dim3::new(block.x / size.x, block.y / size.y, block.z / size.z)
    }

    /// No call gives the apertures or the dynamic shared size, and the driver gives a cooperative launch a grid of one
    /// block. Kernels read all of these from constant bank 0, and so do we.
    pub(super) fn with_bank_0(self, hardware: &Hardware, read: impl FnOnce(usize) -> Option<Vec<u8>>) -> Self {
        let number = hardware.architecture.trim_matches(|character: char| !character.is_ascii_digit()).parse();
        let Some(layout) = number.ok().and_then(DriverConstants::of) else { return self };
        let Some(bank) = read(layout.size) else { return self };
        let bank = Record(&bank);
        // The block's size is known, so it shows whether the bank is laid out as expected.
        if bank.dim3(layout.block_dim) != self.block_dim {
            return self;
        }
        let (shared, local) = (bank.u64(layout.shared_aperture), bank.u64(layout.local_aperture));
        let is_aperture = |base: u64| base != 0 && base.is_multiple_of(1 << 24);
        let apertures = (is_aperture(shared) && is_aperture(local)).then_some(Apertures { shared, local });
        let grid_dim = Some(bank.dim3(layout.grid_dim)).filter(|size| size.contains(Dim3::new(0, 0, 0)));
        let dynamic_shared = layout.dynamic_shared.iter().map(|&offset| bank.u32(offset)).max();
        Self {
            apertures: self.apertures.or(apertures),
            grid_dim: grid_dim.unwrap_or(self.grid_dim),
            dynamic_shared,
            ..self
        }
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

#[cfg(test)]
mod tests {
    use super::*;

    /// The offsets are those that nvdisasm shows in code for sm_100 and sm_120.
    #[test]
    fn blackwells_bank_0_is_used_only_if_it_has_the_blocks_size() {
        let hardware = Hardware { name: String::new(), architecture: "sm_120".into(), sms: 1, warps_per_sm: 48 };
        let words = [(0x2ac, 8192), (0x360, 64), (0x364, 1), (0x368, 1), (0x370, 4), (0x374, 1), (0x378, 1u32)];
        let read = |size| {
            let mut bank = vec![0; size];
            words.iter().for_each(|&(offset, word)| bank[offset..offset + 4].copy_from_slice(&word.to_le_bytes()));
            Some(bank)
        };
        let launch = |threads| {
            let (grid_dim, block_dim, cluster_dim) = (Dim3::new(1, 1, 1), Dim3::new(threads, 1, 1), Dim3::default());
            let grid =
                Grid { entry: 0, grid_dim, block_dim, cluster_dim, context: 0, apertures: None, dynamic_shared: None };
            let grid = grid.with_bank_0(&hardware, read);
            (grid.grid_dim.x, grid.dynamic_shared)
        };
        assert_eq!((launch(64), launch(32)), ((4, Some(8192)), (1, None)));
    }
}
