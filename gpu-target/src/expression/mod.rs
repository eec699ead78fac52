//! C expressions that the stub evaluates itself, in every lane. A client evaluates its own in one lane only.

pub(crate) mod fp8;
pub(crate) mod number;
pub(crate) mod small_floats;
pub(crate) mod style;
pub(crate) mod syntax;
pub(crate) mod type_names;
