//! Making recordings, and moving forwards and backwards in them.

mod delta_writer;
pub(crate) mod recorder;
pub(crate) mod replay_control;
mod watch_search;
