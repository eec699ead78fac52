//! NVIDIA GPU core dumps.

mod file;
mod reader;
mod tree;

pub use reader::Dump;
