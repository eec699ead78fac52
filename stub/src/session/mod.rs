//! One client's session: its requests, answered from the host and the GPU.
//!
//! `flow` holds the [`Session`] and joins the other modules. Each of those owns one part of its state, or answers one
//! kind of request from what it is handed.

mod breakpoints;
mod conditions;
mod console;
mod dumping;
mod flow;
mod gpu_motion;
mod memory;
mod monitor;
mod profile;
mod recording;
mod regions;
mod registers;
mod reply;
mod run_control;
mod stop;
mod synthetic;
mod threads;
mod transfers;

pub use flow::{Ending, Session};
pub use monitor::GPU_HELP;
pub use transfers::dump_program;
