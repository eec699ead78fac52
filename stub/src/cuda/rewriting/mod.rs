//! Putting error barriers and checks into modules as the program loads them.

mod buffers;
mod call;
mod compilation;
mod functions;
mod loads;
mod replacement;

pub(super) use loads::LoadRewriter;
