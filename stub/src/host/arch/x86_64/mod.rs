//! Everything that the stub knows of x86-64.

pub mod abi;
pub mod debug_hardware;
pub mod layout;
pub mod registers;
