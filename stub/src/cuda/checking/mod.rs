//! The stub's part of `warpstub check` in one process: the library that it loads there, and the checks in its modules.

mod checker;
mod library;
mod origins;
mod summary;

pub(super) use checker::Checker;
pub use summary::{CheckResults, CheckSummary};
