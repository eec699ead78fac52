//! Executing one lane's instructions again, from the kernel's start, to learn which value made an assertion fail.
//!
//! By the time of the failure the driver's own code has overwritten the registers, but the arguments and the
//! memory that it came from are still there. Whatever cannot be computed is unknown, and a branch on it ends the attempt.

mod blame;
mod execution;
mod lane;
mod reasons;
mod registers;
mod trials;
mod verdict;
mod words;

pub use blame::rerun;
pub use lane::Lane;
pub use verdict::{Culprit, Number, Relation};
