//! The library that `warpstub check` loads into a program.
//!
//! Launches and allocations are too frequent for breakpoints, so the stub has the program call this library's hooks in
//! place of the driver's functions. It keeps a map of the allocations, and fills in the parameter that the checks in a
//! kernel read. What is rare, such as naming a call stack, it leaves to the stub.
//!
//! `warpstub report` loads it too, into Python programs. There it only keeps a ring of the recent launches.

mod allocations;
mod contexts;
#[allow(unsafe_code)]
mod foreign;
#[allow(unsafe_code)]
mod hooks;
mod kernels;
mod launches;
mod origins;
mod python_stack;
mod ring;
mod settings;
mod tracking;
