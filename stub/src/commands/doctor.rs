//! `warpstub doctor`: checks what debugging needs, and names the remedy for each thing that is missing.

use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use gpu_target::device::live::LiveDriver;
use gpu_target::{HOW_TO_GET_NVDISASM, find_nvdisasm};

use crate::cuda::driver;
use crate::host::{Launch, Tracer};
use crate::os::procfs;
use crate::os::programs::find_lldb;

const OLDEST_GDB: u32 = 13;
const OLDEST_LLDB: u32 = 16;

enum Finding {
    Good(String),
    /// Something optional is missing.
    Note(String),
    Bad(String),
}

use Finding::*;

pub fn run() -> ExitCode {
    let (gdb, lldb) =
        (check_client("gdb", Some("gdb".into()), OLDEST_GDB), check_client("lldb", find_lldb(), OLDEST_LLDB));
    let mut findings =
        vec![("warpstub", Good(env!("CARGO_PKG_VERSION").into())), ("run", check_launch()), ("attach", check_attach())];
    findings.extend([
        ("driver", check_kernel_driver()),
        ("libraries", check_libraries()),
        ("nvdisasm", check_nvdisasm()),
        ("gdb", gdb),
        ("lldb", lldb),
    ]);
    let mut text = String::new();
    for (subject, finding) in &findings {
        let (mark, detail) = match finding {
            Good(detail) => ("ok", detail),
            Note(detail) => ("note", detail),
            Bad(detail) => ("FAIL", detail),
        };
        text += &format!("{mark:5}{subject:11}{detail}\n");
    }
    let is_printed = std::io::Write::write_all(&mut std::io::stdout(), text.as_bytes()).is_ok();
    if is_printed && !findings.iter().any(|(_, finding)| matches!(finding, Bad(_))) {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    }
}

fn check_launch() -> Finding {
    let trial = || {
        let mut tracer = Tracer::new()?;
        let pid = tracer.launch(&Launch { command: vec![std::env::current_exe()?.into()], ..Launch::default() })?;
        anyhow::Ok(tracer.kill(pid)?)
    };
    trial().map_or_else(
        |error| Bad(format!("{error:#}")),
        |()| Good("ptrace works on programs that warpstub starts".into()),
    )
}

fn check_attach() -> Finding {
    const CAP_SYS_PTRACE: u32 = 19;
    let capabilities = procfs::status(std::process::id() as i32).map(|status| status.capeff);
    let is_capable = capabilities.is_some_and(|mask| mask >> CAP_SYS_PTRACE & 1 == 1);
    match procfs::read_text("/proc/sys/kernel/yama/ptrace_scope").unwrap_or("0".into()).trim() {
        "3" => Bad("kernel.yama.ptrace_scope is 3, which forbids ptrace; it must be lowered at boot".into()),
        scope if scope == "0" || is_capable => Good("running programs can be attached to".into()),
        scope => Note(format!(
            "kernel.yama.ptrace_scope is {scope}; to attach, run `sysctl kernel.yama.ptrace_scope=0`, or run warpstub as root"
        )),
    }
}

fn check_kernel_driver() -> Finding {
    let banner = procfs::read_text("/proc/driver/nvidia/version").unwrap_or_default();
    match banner.split_whitespace().find(|word| word.contains('.') && word.starts_with(|first: char| first.is_ascii_digit())) {
        Some(version) => Good(format!("NVIDIA {version} in the kernel")),
        None if Path::new("/dev/nvidiactl").exists() => Good("an NVIDIA device is present".into()),
        None => Bad("no NVIDIA kernel driver is loaded, so only host code and core dumps can be debugged; install driver 535 or later, or start the container with --gpus".into()),
    }
}

/// In a container, or with forward compatibility, the library's version is not the kernel module's, and is what counts.
fn check_libraries() -> Finding {
    let describe = |driver: LiveDriver| {
        let mappings = procfs::mappings(driver.worker_pid() as i32).unwrap_or_default();
        let release = mappings
            .iter()
            .find_map(|mapping| mapping.name.rsplit_once("/libcuda.so.").filter(|(_, end)| end.contains('.')));
        let release = release.map(|(_, release)| format!(" {release}")).unwrap_or_default();
        let [major, minor, revision] = driver.version();
        let found = format!("libcuda{release} and libcudadebugger load; debugger interface {major}.{minor}.{revision}");
        let (series, gaps) = (driver.revision().series(), driver.revision().gaps().join(", "));
        let untested = format!("{found}; driver {series} is supported, but has not been tested on hardware as 580 has");
        match gaps.as_str() {
            _ if driver.revision().has_met_hardware() => Good(found),
            "" => Note(untested),
            _ => Note(format!("{untested}; it lacks {gaps}")),
        }
    };
    driver::probe().map_or_else(|error| Bad(error.to_string()), describe)
}

fn check_nvdisasm() -> Finding {
    match find_nvdisasm() {
        Some(path) => Good(path.display().to_string()),
        None => Note(format!("not found, so no GPU instruction can be shown; {HOW_TO_GET_NVDISASM}")),
    }
}

/// A node that is debugged from another machine needs no client.
fn check_client(name: &str, path: Option<PathBuf>, oldest: u32) -> Finding {
    let ask = |flag| {
        Some(String::from_utf8_lossy(&Command::new(path.as_ref()?).arg(flag).output().ok()?.stdout).into_owned())
    };
    let Some(banner) = ask("--version").and_then(|text| Some(text.lines().next()?.to_owned())) else {
        return Note(format!("not on the PATH; install {name} to use it on this machine"));
    };
    let major = banner.split_whitespace().rev().find_map(|word| word.split_once('.')?.0.parse::<u32>().ok());
    if major.is_some_and(|major| major < oldest) {
        Note(format!("{banner} is older than {oldest}, the oldest that is tested; upgrade it if it misbehaves"))
    } else if name == "gdb" && ask("--configuration").is_some_and(|text| text.contains("--without-expat")) {
        Note(format!(
            "{banner} has no XML support, so it lacks GPU registers and `cuda`; install your distribution's gdb"
        ))
    } else {
        Good(banner)
    }
}
