//! The functions that the program calls in place of the driver's and of PyTorch's, and the start of the library.

mod cupy;
mod hook;
mod launching;
mod memory;
mod ring;
mod torch;

use check_layout::question::{NO_LOG, OLD_DRIVER, Start};

use crate::foreign::{driver, log, system};
use crate::settings;

#[unsafe(no_mangle)]
extern "C" fn warpstub_start(start: &mut Start) -> u32 {
    if !driver::is_recent_enough() {
        return OLD_DRIVER;
    }
    let (all, output) = if start.keeps_ring != 0 {
        ([launching::watching(), ring::all()].concat(), crate::ring::address())
    } else {
        let Some(file) = log::create() else { return NO_LOG };
        cupy::watch_from_now();
        ([launching::watching(), launching::hiding(), memory::all(), torch::all()].concat(), file as u64)
    };
    let all = all.leak();
    (start.output, start.hooks, start.hook_count) = (output, all.as_ptr() as u64, all.len() as u64);
    settings::set(*start);
    system::call_in_forked_child(settings::note_fork);
    0
}
