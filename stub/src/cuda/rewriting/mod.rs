//! Putting error barriers, checks and breakpoints into modules as the program loads them.

mod breakpoints;
mod buffers;
mod call;
mod compilation;
mod functions;
mod loads;
mod replacement;
mod switches;

pub(super) use loads::LoadRewriter;
