//! What the checks in rewritten kernels have logged, in the user's terms.

mod bounds;
pub(crate) mod floats;
mod nan;
mod places;
pub(crate) mod program;
mod races;
