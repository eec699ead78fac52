//! Deciding when warps run and when they stop: breakpoints, watchpoints and stepping.

pub(crate) mod breakpoints;
pub(crate) mod conditions;
pub(crate) mod events;
pub(crate) mod kernel_breakpoints;
pub(crate) mod own_breakpoints;
pub(crate) mod run;
pub(crate) mod step;
pub(crate) mod stepper;
pub(crate) mod stop;
pub(crate) mod stopping;
pub(crate) mod watches;
pub(crate) mod waypoints;
