//! The loaded modules, and the map between their real addresses and the stable ones that the client sees.
//!
//! A module is a cubin that is loaded on one device. Its real addresses appear only at a function's first use, and
//! differ by device. So each distinct cubin becomes one *image*, with one range of *stable* addresses and one shadow,
//! however often and wherever it is loaded.

pub(crate) mod code;
pub(crate) mod image;
pub(crate) mod images;
pub(crate) mod line_range;
pub(crate) mod loaded;
pub(crate) mod lost_sources;
pub(crate) mod place;
mod previews;
pub(crate) mod source_text;
pub(crate) mod triton_cache;
mod wanted_kernels;
