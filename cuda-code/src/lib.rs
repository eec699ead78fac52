//! Reads what nvcc makes: cubins, their debug information and their instructions.
//!
//! Everything here works on bytes in memory. Nothing opens a file, starts a process or talks to a GPU.

mod abi;
mod attributes;
pub mod container;
pub mod cubin;
pub mod error;
pub mod ids;
pub mod model;
pub mod names;
pub mod rerun;
pub mod rewrite;
pub mod sass;
pub mod triton;
