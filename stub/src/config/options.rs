//! Options that several commands share.

use clap::{Args, ValueEnum};
use cuda_code::names;
use cuda_code::rewrite::Checks;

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

/// Whether to use a feature that rests on a driver's undocumented habits.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, ValueEnum)]
pub enum DriverFeature {
    /// With driver 580 or later. It has not been tried on older ones
    #[default]
    Auto,
    /// With every driver that has the functions for it
    On,
    /// Never
    Off,
}

impl DriverFeature {
    /// The driver's file is named after its version, as `libcuda.so.580.178.04` is.
    pub fn is_on_with(self, libcuda: &str) -> bool {
        const FIRST_TESTED: u32 = 580;
        let series = || libcuda.rsplit_once("libcuda.so.")?.1.split('.').next()?.parse::<u32>().ok();
        self == Self::On || (self == Self::Auto && series().is_some_and(|series| series >= FIRST_TESTED))
    }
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
    /// Whether to put breakpoints into kernels as they load, where they cost nothing until they are hit
    #[arg(long, value_enum, default_value_t, value_name = "WHEN")]
    pub kernel_breakpoints: DriverFeature,
    /// Put a check before each store as kernels load, so that a watchpoint on global memory can stay on for a whole run
    #[arg(long, conflicts_with = "check")]
    pub kernel_watchpoints: bool,
    /// Stop in the lane that a check finds at fault. The checks are bounds (the default), nan and races, with commas
    #[arg(long, value_name = "CHECKS", num_args = 0..=1, require_equals = true, default_missing_value = "bounds", value_parser = parse_checks)]
    pub check: Option<Checks>,
}

fn parse_checks(text: &str) -> Result<Checks, &'static str> {
    text.split(',').try_fold(Checks::default(), |all, name| match name.trim().to_lowercase().as_str() {
        "bounds" => Ok(Checks { bounds: true, ..all }),
        "nan" => Ok(Checks { nan: true, ..all }),
        "races" => Ok(Checks { races: true, ..all }),
        _ => Err("expected bounds, nan or races, or several with commas between them"),
    })
}

/// Which kernels and launches are checked, and what a finding does.
#[derive(Debug, Clone, Default, Args)]
pub struct CheckScope {
    /// Check only kernels whose names have this in them. A * stands for any text (repeatable)
    #[arg(long = "kernel", value_name = "PATTERN")]
    pub kernels: Vec<String>,
    /// Do not check kernels whose names have this in them (repeatable)
    #[arg(long = "skip-kernel", value_name = "PATTERN")]
    pub skipped_kernels: Vec<String>,
    /// Do not check the first launches of each process, as while a loss scale settles
    #[arg(long, value_name = "LAUNCHES", default_value_t = 0)]
    pub start_after: u64,
    /// Run to the end, and list each place that has a finding
    #[arg(long)]
    pub keep_going: bool,
    /// The one kernel to check, by its whole name as a breakpoint would have it.
    #[arg(skip)]
    pub only_kernel: Option<String>,
}

impl CheckScope {
    /// Whether the pieces of a pattern are in a kernel's name, in order.
    pub fn fits(pattern: &str, mangled_name: &str) -> bool {
        let after = |name| pattern.split('*').try_fold(name, |rest: &str, piece| Some(rest.split_once(piece)?.1));
        after(mangled_name).is_some() || after(&names::demangle(mangled_name)).is_some()
    }

    pub fn includes(&self, mangled_name: &str) -> bool {
        let fits = |pattern: &String| Self::fits(pattern, mangled_name);
        self.only_kernel.as_ref().is_none_or(|wanted| names::is_name_of(wanted, mangled_name))
            && (self.kernels.is_empty() || self.kernels.iter().any(fits))
            && !self.skipped_kernels.iter().any(fits)
    }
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
        Self { rewrite, kernel_breakpoints: DriverFeature::Off, ..Self::default() }
    }
}
