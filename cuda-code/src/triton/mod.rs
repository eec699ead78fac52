//! Kernels that Triton compiled. Their cubins have lines, but neither inlined calls nor the names of arguments.
//!
//! Triton's cache has the rest, in the texts of the compiler's stages. [`Notes`] are what a debugger needs of those.

mod describing;
mod inlining;
mod ir;
mod locals;
mod notes;
mod ptx;
mod reading;
mod statements;
mod types;

pub use describing::describe;
pub use notes::{Notes, kernel_name};
pub use reading::{Stages, read};
