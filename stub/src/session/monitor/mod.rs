//! The `monitor` commands that are about one process's GPU. Each returns its text for the user.

mod current;
pub(super) mod focus;
pub(super) mod inspect;
pub(super) mod settings;

pub(super) use current::CurrentProcess;

/// The GPU commands, which the helpers list too.
pub const GPU_HELP: &str = include_str!("help.txt");
