//! Changing a cubin's code before the driver loads it.
//!
//! A [`Rewriter`] replaces each chosen instruction by a branch to a trampoline, which it appends to the same section.
//! The trampoline holds the added instructions, the chosen one, and a branch back. Nothing else moves, so the debug
//! information stays true. The image gains a section that records the changes, which [`code_map`] and [`restore`] read.

mod assembler;
mod breakpoints;
mod checks;
mod code;
mod code_map;
mod condition;
mod error;
mod flow_graph;
mod image;
mod landmarks;
mod liveness;
mod movable;
mod record;
mod references;
mod restore;
mod rewriter;
mod signature;
mod spare_registers;
mod splice;
mod switches;
mod trampoline;
mod values;

pub use breakpoints::{Breakpoint, add_breakpoints, add_breakpoints_and_store_checks};
pub use checks::bounds::shared_start;
pub use checks::exit::{Rewritten, Uncovered, add_exit_barriers, add_exit_barriers_with};
pub use checks::module::{Checked, CheckedKernel, Checks, Request, add_checks};
pub use checks::nan::stored_format;
pub use checks::races::shared_accesses;
pub use checks::tally::{Check, Gap, Tally};
pub use code::Code;
pub use code_map::{CodeMap, Trampoline};
pub use condition::{Condition, Operator, Outcomes, Reading, Shift, Word};
pub use error::{Error, Refusal, Result};
pub use flow_graph::{Block, FlowGraph};
pub use landmarks::{Borrowed, Gate, StoreCheck};
pub use liveness::Liveness;
pub use record::{code_map, is_rewritten};
pub use restore::restore;
pub use rewriter::{Rewriter, SecondForm};
pub use switches::Switchboard;
pub use trampoline::Patch;
