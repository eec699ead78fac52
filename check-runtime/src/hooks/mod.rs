//! The functions that the program calls in place of the driver's and of PyTorch's, and the start of the library.

mod cupy;
mod hook;
mod launching;
mod memory;
mod torch;

use check_layout::question::{NO_LOG, OLD_DRIVER, Start};

use crate::foreign::{driver, log, system};
use crate::settings;

#[unsafe(no_mangle)]
extern "C" fn warpstub_start(start: &mut Start) -> u32 {
    if !driver::is_recent_enough() {
        return OLD_DRIVER;
    }
    let Some(file) = log::create() else { return NO_LOG };
    let all = [launching::all(), memory::all(), torch::all()].concat().leak();
    (start.log_file, start.hooks, start.hook_count) = (file as u64, all.as_ptr() as u64, all.len() as u64);
    settings::set(*start);
    system::call_in_forked_child(settings::note_fork);
    cupy::watch_from_now();
    0
}
