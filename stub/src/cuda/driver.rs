//! Finding the NVIDIA driver, and starting the process that hosts it.

use std::ffi::OsStr;
use std::path::Path;
use std::process::Command;

use gpu_target::Error;
use gpu_target::device::live::LiveDriver;

use crate::os::{namespace, procfs};

pub const LIBRARY: &str = "libcuda.so.1";
/// The hidden subcommand that makes this binary a worker.
pub const WORKER_COMMAND: &str = "driver-worker";
/// The driver needs these. They must match the worker's own C library, so they are loaded before it enters a container.
const C_LIBRARY_PARTS: &str = "libdl.so.2 libm.so.6 libpthread.so.0 librt.so.1 libutil.so.1";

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
    let environment = procfs::environment(pid).ok();
    if let Some(environment) = &environment {
        command.env_clear().envs(std::env::vars_os().filter(|(name, _)| !name.to_str().is_some_and(is_shared)));
        command.envs(environment.iter().filter(|(name, _)| name.to_str().is_some_and(is_shared)));
    }
    if namespace::is_isolated(pid) {
        return start_in_container(command, pid, libcuda);
    }
    if namespace::is_in_container(pid) {
        // Only its files are apart. Those can be reached with no privilege, also where it could not be entered.
        let temporary = environment.as_ref().and_then(|found| found.get(OsStr::new("TMPDIR"))?.to_str());
        let temporary = temporary.filter(|path| path.starts_with('/')).unwrap_or("/tmp");
        command.env("TMPDIR", namespace::path_from_outside(pid, temporary));
    }
    LiveDriver::spawn(command, &namespace::path_from_outside(pid, libcuda))
}

/// The driver knows its debugger by process id and reaches it by a socket. An attach from outside can kill the program.
fn start_in_container(mut command: Command, pid: i32, libcuda: &str) -> gpu_target::Result<LiveDriver> {
    let refusal = || {
        let remedy = "run warpstub as root, or inside the container, as with `docker exec`";
        Error::Setup(format!("the container of process {pid} cannot be entered; {remedy}"))
    };
    command.arg(pid.to_string()).env("LD_PRELOAD", C_LIBRARY_PARTS);
    let started = LiveDriver::spawn(command, libcuda.as_ref());
    let mut driver = started.map_err(|error| if matches!(error, Error::Lost(_)) { refusal() } else { error })?;
    let is_child = |&other: &i32| procfs::stat(other).is_some_and(|stat| stat.ppid as u32 == driver.worker_pid());
    let child = procfs::pids().unwrap_or_default().into_iter().rfind(is_child).ok_or_else(refusal)?;
    let id_inside = procfs::status(child).and_then(|status| status.nspid?.pop()).ok_or_else(refusal)?;
    driver.note_worker_ids(child as u32, id_inside as u32);
    Ok(driver)
}

/// This is the worker's own side. It first enters the container of process `container`, if one is given.
pub fn serve(container: Option<i32>) -> std::io::Result<()> {
    container.map_or(Ok(()), namespace::move_into_container_of)?;
    gpu_target::device::live::serve_as_worker()
}
