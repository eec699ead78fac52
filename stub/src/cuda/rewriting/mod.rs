//! Putting error barriers into modules as the program loads them.

mod buffers;
mod call;
mod compilation;
mod coverage;
mod functions;
mod loads;
mod replacement;

pub use coverage::Coverage;
pub(super) use loads::LoadRewriter;
