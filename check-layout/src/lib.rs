//! The data that the three parts of `warpstub check` exchange: the checks in a kernel, the library in the program that
//! launches it, and the stub. The library also keeps a ring of launches for `report`.
//!
//! All three come from one build, so none of this is stored, and it has no version.
//!
//! The library is compiled without cargo, so this crate can have no dependency.

pub mod parameter;
pub mod python;
pub mod question;
pub mod record;
pub mod ring;
