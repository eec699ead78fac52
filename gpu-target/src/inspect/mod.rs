//! Looking at halted devices: frames, memory, expressions, tables, and the causes of faults and hangs.

pub(crate) mod accesses;
mod barriers;
pub(crate) mod coordinates;
pub(crate) mod culprits;
pub(crate) mod diagnosis;
pub(crate) mod evaluate;
pub(crate) mod fault_text;
pub(crate) mod focus;
pub(crate) mod frames;
mod inventory;
pub(crate) mod lane_details;
pub(crate) mod memory;
pub(crate) mod pointers;
mod post_mortem;
pub(crate) mod register_recovery;
pub(crate) mod rows;
pub(crate) mod select;
pub(crate) mod source_files;
pub(crate) mod tables;
mod value_reader;
mod values;
pub(crate) mod variables;
