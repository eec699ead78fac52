//! Computing what an instruction does to a warp whose lanes run together.
//!
//! The model gives an outcome only where it is exact. It gives none for an instruction that it does not know, for one whose
//! result the hardware only approximates, or where the lanes would part.

mod control;
mod exchanges;
mod execution;
mod registers;
mod seen_results;

pub use control::Control;
pub use execution::{MODELLED_ARCHITECTURE, Outcome, Surroundings, execute};
pub use registers::{LaneWords, WarpRegisters, Write};
pub use seen_results::SeenResults;
