//! Options that several commands share.

use clap::{Args, ValueEnum};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, ValueEnum)]
pub enum GpuMode {
    /// Debug the GPU where there is an NVIDIA driver
    #[default]
    Auto,
    /// Insist on a driver, and arm it as soon as CUDA starts
    Eager,
    /// Debug host code only
    Off,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, ValueEnum)]
pub enum Switch {
    #[default]
    On,
    Off,
}

/// Whether kernels get an error barrier before each exit as they load.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, ValueEnum)]
pub enum Rewrite {
    /// On the GPUs on which this has been tested: sm_90
    #[default]
    Auto,
    /// On every GPU
    On,
    /// Never. A bad store just before a kernel's end can then be missed
    Off,
}

#[derive(Debug, Clone, Copy, Default, Args)]
pub struct GpuOptions {
    /// Whether to debug the GPU
    #[arg(long, value_enum, default_value_t, value_name = "MODE")]
    pub gpu: GpuMode,
    /// Whether a GPU fault stops the program while no GPU breakpoint is set. With off it runs exactly as it does alone
    #[arg(long, value_enum, default_value_t, value_name = "SWITCH")]
    pub faults: Switch,
    /// Whether to put an error barrier before each exit of a kernel as it loads, so that no fault is lost
    #[arg(long, value_enum, default_value_t, value_name = "WHEN")]
    pub rewrite: Rewrite,
}

/// Parts of the protocol that can be turned off, under gdbserver's names, to see how a client copes with an old stub.
#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Packet {
    #[value(name = "vCont")]
    Resume,
    #[value(name = "qC")]
    CurrentThread,
    #[value(name = "qfThreadInfo")]
    ThreadList,
    #[value(name = "Tthread")]
    ThreadInStops,
    #[value(name = "threads")]
    AllThreadPackets,
    #[value(name = "T")]
    DetailedStops,
}

impl GpuOptions {
    pub fn catching_faults(rewrite: Rewrite) -> Self {
        Self { gpu: GpuMode::Auto, faults: Switch::On, rewrite }
    }
}
