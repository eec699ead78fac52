//! What a Python program is doing and holding, read from its memory.

mod objects;
mod origin;
mod stacks;
mod tensors;

pub use origin::Origin;
pub use stacks::{REMEDY, is_in_library, is_interpreter, is_loaded, local, stacks};
pub use tensors::{HeldTensor, held_tensors};
