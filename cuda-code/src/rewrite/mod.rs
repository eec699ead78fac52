//! Changing a cubin's code before the driver loads it.

mod code_map;

pub use code_map::CodeMap;
