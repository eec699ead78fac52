//! Reports: what went wrong in a program or a job, found out and written down with no client.

mod checks;
pub mod collect;
pub mod examine;
mod host_pointers;
mod html;
mod launches;
pub mod model;
mod python_frames;
mod render;
mod sections;
mod summary;
mod tensors;
mod text;
mod tree;

pub use launches::add_blocked_launch;
pub use render::{Format, describe_process, describe_python, render};
pub use summary::count;
