//! The command that starts the stub behind a client.

use std::ffi::{OsStr, OsString};

use anyhow::Result;
use clap::ValueEnum;
use cuda_code::rewrite::Check;

use crate::commands::cli::Client;
use crate::config::options::{DriverFeature, Rewrite};
use crate::os::quoting::quote;

/// How long a client waits for a stub behind ssh, which may ask for a password.
pub(super) const LOGIN_SECONDS: u32 = 120;

pub(super) fn joined(start: &str, rest: impl AsRef<OsStr>) -> OsString {
    [start.as_ref(), rest.as_ref()].into_iter().collect()
}

/// The stub's arguments, for an endpoint. With `runs_program` the program is started at once.
pub(super) fn stub_arguments(options: &Client, endpoint: OsString, runs_program: bool) -> Vec<OsString> {
    let choices =
        [("gpu", options.device.gpu.to_possible_value()), ("faults", options.device.faults.to_possible_value())];
    let choices = choices.into_iter().filter_map(|(name, value)| Some(format!("--{name}={}", value?.get_name())));
    // The stub on another machine may be too old to know these options.
    let rewrite = options.device.rewrite.to_possible_value().filter(|_| options.device.rewrite != Rewrite::default());
    let choices = choices.chain(rewrite.map(|value| format!("--rewrite={}", value.get_name())));
    let in_kernels = Some(options.device.kernel_breakpoints).filter(|&own| own != DriverFeature::default());
    let choices = choices.chain(
        in_kernels.and_then(|own| Some(format!("--kernel-breakpoints={}", own.to_possible_value()?.get_name()))),
    );
    let choices = choices.chain(options.device.kernel_watchpoints.then(|| "--kernel-watchpoints".into()));
    let checks = options.device.check.map(|checks| Vec::from_iter(checks.list().map(Check::name)).join(","));
    let choices = choices.chain(checks.map(|names| format!("--check={names}")));
    let common = ["--once", "--quiet"].map(String::from).into_iter().chain(choices).map(OsString::from);
    let target = match (&options.core, &options.replay, options.pid) {
        (Some(path), ..) => vec![joined("--core=", path), endpoint],
        (_, Some(path), _) => vec![joined("--replay=", path), endpoint],
        (.., Some(pid)) => vec!["--attach".into(), endpoint, pid.to_string().into()],
        _ if runs_program => [&["--".into(), endpoint], options.split_words().0].concat(),
        _ => vec!["--multi".into(), endpoint],
    };
    common.chain(target).collect()
}

/// The command that runs a stub on another machine, on ssh's own streams. No port is opened there.
pub(super) fn over_ssh(host: &str, options: &Client, runs_program: bool) -> Result<[OsString; 5]> {
    let remote = quote(&[vec!["warpstub".into()], stub_arguments(options, "-".into(), runs_program)].concat())?;
    Ok(["ssh".into(), "-T".into(), "--".into(), host.into(), remote])
}
