//! Shadow objects. A shadow is a cubin translated into an ELF file for the host, with plain DWARF, so that any debugger
//! can load it.
//!
//! A shadow has addresses but no code. Its variables live in windows: ranges of addresses that the stub answers for.

mod builder;
mod dialect;
pub mod elf;
mod entries;
mod lines;
mod locations;
mod optimised;
mod parameters;
mod ranges;
pub(crate) mod recipes;
mod scopes;
mod small_floats;
pub(crate) mod translation;
mod types;
mod unwinding;

pub use dialect::Dialect;
pub use translation::Shadow;
