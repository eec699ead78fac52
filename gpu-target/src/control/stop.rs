//! What a resume is asked to do, and what can come of it.

use std::collections::BTreeSet;
use std::ops::Range;

use crate::state::faults::FaultKind;
use crate::view::handle::Handle;

/// When a step is over. Addresses are the client's.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Goal {
    /// The lane in view has executed one instruction.
    Instruction,
    /// The lane in view has left these ranges.
    Leave(Vec<Range<u64>>),
    /// The lane in view has reached one of these breakpoints, which are meant for it alone.
    Reach(BTreeSet<u64>),
}

/// What a breakpoint's condition says of one lane.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    /// The lane stops.
    Stop,
    /// The lane does not stop, but another lane might.
    NotThisLane,
    /// The lane does not stop, for reasons that hold for the whole warp.
    NotThisWarp,
}

/// Why the GPU stopped, and in which warp.
#[derive(Debug, Clone, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Stop {
    Stepped(Handle),
    Breakpoint(Handle),
    Interrupted(Handle),
    Launched(Handle),
    /// A recording has ended here.
    Recorded(Handle),
    /// A watched value has changed. There is no warp when none is left. The note says who wrote it.
    Watched {
        warp: Option<Handle>,
        /// The watched address. It is left out where the value has yet to be made, since a client would fail to read
        /// it.
        address: Option<u64>,
        note: String,
    },
    /// A replay has come to the start or the end of its recording.
    EndOfHistory {
        warp: Handle,
        is_start: bool,
    },
    /// A fault has happened. No warp is named when the one at fault has exited.
    Fault {
        warp: Option<Handle>,
        kind: FaultKind,
        name: String,
    },
}

impl Stop {
    /// The warp that the stop is shown in.
    pub fn warp(&self) -> Option<Handle> {
        match *self {
            Self::Stepped(warp)
            | Self::Breakpoint(warp)
            | Self::Interrupted(warp)
            | Self::Launched(warp)
            | Self::Recorded(warp)
            | Self::EndOfHistory { warp, .. } => Some(warp),
            Self::Fault { warp, .. } | Self::Watched { warp, .. } => warp,
        }
    }
}

/// What came of a resume.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Progress {
    /// The devices are halted, with this to report.
    Stopped(Stop),
    /// The devices run. Call `Gpu::check` after each batch of events.
    Running,
    /// The only warp that was resumed has exited.
    Gone,
}
