//! Launch geometry.

use serde::{Deserialize, Serialize};

/// The lanes in a warp.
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
    /// In CUDA's order.
    pub const fn new(x: u32, y: u32, z: u32) -> Self {
        Self { x, y, z }
    }

    pub(crate) fn contains(self, index: Self) -> bool {
        index.x < self.x && index.y < self.y && index.z < self.z
    }

    /// The position of a thread in a block of this size, with x counting fastest.
    pub(crate) fn flatten(self, index: Self) -> u32 {
        index.z.wrapping_mul(self.y).wrapping_add(index.y).wrapping_mul(self.x).wrapping_add(index.x)
    }

    pub(crate) fn unflatten(self, position: u32) -> Self {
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

/// The lanes whose bits are set, lowest first.
pub(crate) fn lanes_in(mut mask: u32) -> impl Iterator<Item = u32> {
    std::iter::from_fn(move || {
        let lane = mask.trailing_zeros();
        mask &= mask.checked_sub(1)?;
        Some(lane)
    })
}

pub(crate) fn has_lane(mask: u32, lane: u32) -> bool {
    mask.checked_shr(lane).is_some_and(|shifted| shifted & 1 == 1)
}
