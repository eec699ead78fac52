//! Run control and tables on a scripted device, which runs a few warps through a program that each test spells out.

mod breakpoints;
mod computed_recording;
mod cubin;
mod device;
mod faults;
mod modules;
mod recording;
mod session;
mod snapshots;
mod stepping;
