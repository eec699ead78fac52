//! What the driver puts into constant bank 0, ahead of a kernel's parameters.

/// Offsets in the bank, as the code that nvcc makes reads them.
#[derive(Debug, Clone, Copy)]
pub(crate) struct DriverConstants {
    /// Every offset here is below this.
    pub size: usize,
    pub block_dim: usize,
    pub grid_dim: usize,
    pub shared_aperture: usize,
    pub local_aperture: usize,
    /// From sm_100 this is in one of several copies, which the hardware chooses between by the size of the cluster.
    pub dynamic_shared: &'static [usize],
    /// The address of a cooperative launch's workspace, with its upper half first. It has copies too.
    pub workspace: &'static [usize],
}

impl DriverConstants {
    /// The layout for an architecture such as 90, if it is known.
    pub fn of(architecture: u32) -> Option<Self> {
        let before_sm_100 = Self {
            size: 0x30,
            block_dim: 0,
            grid_dim: 0xc,
            shared_aperture: 0x18,
            local_aperture: 0x20,
            dynamic_shared: &[0x2c],
            workspace: &[0x8c],
        };
        match architecture {
            70..90 => Some(before_sm_100),
            90..100 => Some(Self { workspace: &[0x44], ..before_sm_100 }),
            100..=121 => Some(Self {
                size: 0x380,
                block_dim: 0x360,
                grid_dim: 0x370,
                shared_aperture: 0x2f0,
                local_aperture: 0x2f8,
                dynamic_shared: &[0x2ac, 0x20c],
                workspace: &[0x254, 0x1b4],
            }),
            _ => None,
        }
    }
}
