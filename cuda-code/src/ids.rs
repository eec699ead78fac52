//! The small types that name things on a GPU: coordinates, lanes, registers, addresses, launches and sections.

use serde::{Deserialize, Serialize};

/// The number of lanes in a warp. Each lane runs one CUDA thread.
pub const WARP_SIZE: u32 = 32;

/// A size or an index in three dimensions. The fields are declared so that indices sort in launch order.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[allow(missing_docs)]
pub struct Dim3 {
    pub z: u32,
    pub y: u32,
    pub x: u32,
}

impl Dim3 {
    /// Takes the dimensions in CUDA's order.
    pub const fn new(x: u32, y: u32, z: u32) -> Self {
        Self { x, y, z }
    }

    /// Whether `index` lies within a grid or block of this size.
    pub fn contains(self, index: Self) -> bool {
        index.x < self.x && index.y < self.y && index.z < self.z
    }

    /// The position of a thread in a block of this size, with x counting fastest.
    pub fn flatten(self, index: Self) -> u32 {
        index.z.wrapping_mul(self.y).wrapping_add(index.y).wrapping_mul(self.x).wrapping_add(index.x)
    }

    /// The index of the thread at `position` in a block of this size.
    pub fn unflatten(self, position: u32) -> Self {
        let (width, height) = (self.x.max(1), self.y.max(1));
        Self::new(position % width, position / width % height, position / width / height)
    }
}

impl From<Dim3> for [u32; 3] {
    fn from(Dim3 { x, y, z }: Dim3) -> Self {
        [x, y, z]
    }
}

impl From<[u32; 3]> for Dim3 {
    fn from([x, y, z]: [u32; 3]) -> Self {
        Self { x, y, z }
    }
}

impl std::fmt::Display for Dim3 {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "({},{},{})", self.x, self.y, self.z)
    }
}

/// The lanes whose bits are set in `mask`, lowest first.
pub fn lanes_in(mut mask: u32) -> impl Iterator<Item = u32> {
    std::iter::from_fn(move || {
        let lane = mask.trailing_zeros();
        mask &= mask.checked_sub(1)?;
        Some(lane)
    })
}

/// Whether the bit of `lane` is set in `mask`.
pub fn has_lane(mask: u32, lane: u32) -> bool {
    mask.checked_shr(lane).is_some_and(|shifted| shifted & 1 == 1)
}

/// A register file. Predicates read as 0 or 1.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[allow(missing_docs)]
pub enum Bank {
    General,
    Predicate,
    Uniform,
    UniformPredicate,
}

impl Bank {
    /// Every register file.
    pub const ALL: [Self; 4] = [Self::General, Self::Predicate, Self::Uniform, Self::UniformPredicate];

    /// The most registers that the file can have, apart from the last one, which is constant.
    pub fn size(self) -> u32 {
        [255, 7, 63, 7][self as usize]
    }

    /// Does as [`Self::size`] does for one architecture, such as 90. From sm_100 there are more uniform registers.
    pub fn size_on(self, architecture: u32) -> u32 {
        if self == Self::Uniform && architecture >= 100 { 80 } else { self.size() }
    }

    /// A register's name, such as `UR4`.
    pub fn name_of(self, index: u32) -> String {
        format!("{}{index}", ["R", "P", "UR", "UP"][self as usize])
    }

    /// Whether its registers hold one bit each.
    pub fn is_predicate(self) -> bool {
        matches!(self, Self::Predicate | Self::UniformPredicate)
    }

    /// Whether all the lanes of a warp share its registers.
    pub fn is_uniform(self) -> bool {
        matches!(self, Self::Uniform | Self::UniformPredicate)
    }
}

/// An address on one GPU. Each device of a process has its own copy of the code, at addresses of its own.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct DeviceAddress {
    /// The device's number.
    pub device: u32,
    /// The address that the device uses.
    pub address: u64,
}

/// One launch of a kernel.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct LaunchId {
    /// The number of the device that it runs on.
    pub device: u32,
    /// The driver's number for the launch, which is unique on that device.
    pub grid: u64,
}

/// The position of a section in a cubin's table of sections.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct SectionIndex(pub u32);
