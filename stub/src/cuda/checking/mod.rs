//! The stub's part of `warpstub check` in one process: the checks in its modules, and what they find.

mod checker;
mod origins;
mod summary;

pub(super) use checker::Checker;
pub use summary::{CheckResults, CheckSummary};
