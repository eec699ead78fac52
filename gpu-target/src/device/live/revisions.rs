//! The revisions of the driver's debugger interface, and which one to speak with a driver.

use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};

/// It names an older revision to speak, such as 12.2.134. Drivers still serve those.
const CHOICE: &str = "WARPSTUB_DRIVER_INTERFACE";
/// The newest revision that the stub is written for. Later drivers serve it too.
const NEWEST: [u32; 3] = [13, 0, 163];

/// A release of CUDA, the series of drivers that came with it, and the number of functions in its table.
pub(super) const RELEASES: [([u32; 2], u32, usize); 9] = [
    ([12, 2], 535, 126),
    ([12, 3], 545, 129),
    ([12, 4], 550, 133),
    ([12, 5], 555, 136),
    ([12, 6], 560, 137),
    ([12, 7], 565, 141),
    ([12, 8], 570, 142),
    ([12, 9], 575, 146),
    ([13, 0], 580, 148),
];

/// The flags that ask the driver for lazy loading, for an event when it suspends, for the exceptions of exited warps,
/// and for no events when contexts are pushed and popped.
pub const CAPABILITIES: u32 = 0xf;
const LAZY_LOADING: u32 = 1;

/// The revision that the stub and a driver have agreed on.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Revision {
    /// The major number, the minor number and the revision itself.
    pub(super) version: [u32; 3],
    series: u32,
    slots: usize,
}

impl Revision {
    /// For a driver whose newest revision is `offered`.
    pub(super) fn agree_on(offered: [u32; 3]) -> Result<Self> {
        let Ok(choice) = std::env::var(CHOICE) else { return Self::of(offered.min(NEWEST)) };
        let numbers: Option<Vec<u32>> = choice.split('.').map(|number| number.parse().ok()).collect();
        let chosen: [u32; 3] = numbers.and_then(|numbers| numbers.try_into().ok()).ok_or_else(|| {
            Error::Setup(format!("{CHOICE} is `{choice}`; unset it, or give it a revision such as 12.2.134"))
        })?;
        Self::of(offered.min(NEWEST).min(chosen))
    }

    pub(super) fn of(version @ [major, minor, _]: [u32; 3]) -> Result<Self> {
        let &(_, series, slots) =
            RELEASES.iter().rfind(|(release, ..)| *release <= [major, minor]).ok_or_else(|| {
                Error::Setup(format!(
                    "the NVIDIA driver supports CUDA {major}.{minor}; GPU debugging needs 12.2 (driver 535) or later"
                ))
            })?;
        Ok(Self { version, series, slots })
    }

    /// The series of drivers that came with this revision, such as 535.
    pub fn series(self) -> u32 {
        self.series
    }

    /// Whether warpstub has run on a GPU with a driver of this series.
    pub fn has_met_hardware(self) -> bool {
        self.version == NEWEST
    }

    /// Those of [`CAPABILITIES`] that the driver may be asked for. From 555 it ignores the ones that it lacks.
    pub fn capabilities(self) -> u32 {
        if self.series >= 555 { CAPABILITIES } else { LAZY_LOADING }
    }

    /// What a user cannot have with this revision, in words.
    pub fn gaps(self) -> Vec<&'static str> {
        let gaps = [
            (545, "`cuda dump`"),
            (550, "the size of a cooperative grid, the generic addresses of shared and local variables"),
            (555, "faults of warps that have exited"),
        ];
        gaps.into_iter().filter(|&(series, _)| self.series < series).map(|(_, gap)| gap).collect()
    }

    pub(super) fn has_slot(self, slot: usize) -> bool {
        slot < self.slots
    }

    /// Fails unless the table has the slot. `purpose` says what it is needed for.
    pub(super) fn require(self, slot: usize, purpose: &str) -> Result<()> {
        match RELEASES.iter().find(|&&(.., slots)| slot < slots) {
            Some((_, needed, _)) if !self.has_slot(slot) => Err(Error::Request(format!(
                "{purpose} needs NVIDIA driver {needed} or later, and this is {}",
                self.series
            ))),
            _ => Ok(()),
        }
    }
}
