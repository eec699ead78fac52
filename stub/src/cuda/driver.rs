//! Finding the NVIDIA driver, and starting the process that hosts it.

use std::path::Path;
use std::process::Command;

use gpu_target::device::live::LiveDriver;

use crate::os::procfs;

pub const LIBRARY: &str = "libcuda.so.1";
/// The hidden subcommand that makes this binary a worker.
pub const WORKER_COMMAND: &str = "driver-worker";

/// Looks for the driver without loading anything. Where there is none, only host code is debugged.
pub fn is_installed() -> bool {
    let search_path = std::env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
    let is_cached = |cache: Vec<u8>| cache.windows(LIBRARY.len()).any(|name| name == LIBRARY.as_bytes());
    ["/dev/nvidiactl", "/dev/dxg"].iter().any(|device| Path::new(device).exists())
        || std::env::split_paths(&search_path).any(|folder| folder.join(LIBRARY).exists())
        || std::fs::read("/etc/ld.so.cache").is_ok_and(is_cached)
}

fn worker() -> Command {
    // This path still works when the binary has been replaced since it started.
    let mut command = Command::new("/proc/self/exe");
    std::os::unix::process::CommandExt::arg0(&mut command, "warpstub").arg(WORKER_COMMAND);
    command
}

/// Loads the driver and its debugger library, to see that they can be.
pub fn probe() -> gpu_target::Result<LiveDriver> {
    LiveDriver::spawn(worker(), LIBRARY.as_ref())
}

/// Starts a worker that has the same library as process `pid`, and sees the same GPUs and temporary folder.
pub fn start_for(pid: i32, libcuda: &str) -> gpu_target::Result<LiveDriver> {
    let mut command = worker();
    let is_shared = |name: &str| name.starts_with("CUDA_") || ["LD_LIBRARY_PATH", "TMPDIR"].contains(&name);
    if let Ok(environment) = procfs::environment(pid) {
        command.env_clear().envs(std::env::vars_os().filter(|(name, _)| !name.to_str().is_some_and(is_shared)));
        command.envs(environment.into_iter().filter(|(name, _)| name.to_str().is_some_and(is_shared)));
    }
    LiveDriver::spawn(command, libcuda.as_ref())
}
