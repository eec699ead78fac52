//! Stops that the stub makes up, because a client learns some things only from a stop.

mod anchor;
mod focus_switch;
mod replay_steps;
mod watches;

pub(super) use anchor::Anchor;
pub(super) use focus_switch::FocusSwitch;
pub(super) use replay_steps::ReplaySteps;
pub(super) use watches::{WatchRepeats, watch_reason};

/// The four kinds have nothing to do with each other, and each keeps its own state private.
#[derive(Debug, Default)]
pub(super) struct SyntheticStops {
    pub anchor: Anchor,
    pub focus_switch: FocusSwitch,
    pub replay_steps: ReplaySteps,
    pub watches: WatchRepeats,
}
