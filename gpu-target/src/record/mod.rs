//! Making recordings, and moving forwards and backwards in them.

mod banks;
mod changes;
mod chosen_code;
mod computed;
mod delta_writer;
mod moves;
pub(crate) mod recorder;
pub(crate) mod replay_control;
mod stretches;
pub(crate) mod turns;
mod watch_search;
