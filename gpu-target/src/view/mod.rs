//! How a GPU appears to a client: warps as threads, state at synthetic addresses, and cubins as host object files.

pub(crate) mod handle;
mod host;
pub mod shadow;
pub(crate) mod window;
