//! Everything that the stub knows of AArch64.

pub mod abi;
pub mod debug_hardware;
pub mod layout;
mod processor;
pub mod registers;
mod scalable;
