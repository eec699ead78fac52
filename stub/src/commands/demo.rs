//! `warpstub demo`: gdb on a recording, or on a finding, that the binary carries.

use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::{Context, Result};

use super::cli::Client;
use super::launcher;
use crate::log;
use crate::os::private_folder;
use crate::report::model::Report;
use crate::report::{Format, examine, render};

const RECORDING: &[u8] = include_bytes!("../../../tests/data/bitreverse.rec");
const ABOUT_RECORDING: &str = "Not live: this is a recording of bitreverse.cu, made on an H100.\n\
    Try: next, step, reverse-next, break 28, continue, print array[0]@12, cuda thread 170, info cuda threads\n";
const FINDING: &[u8] = include_bytes!("../../../tests/data/overrun.dump");
const ABOUT_FINDING: &str = "Not live: `warpstub check --dump` saved this on an H100, as a Triton kernel overran a tensor.\n\
    Try: list, bt, print threadIdx.x, info cuda threads\n\n";

pub fn run(shows_check: bool, words: Vec<OsString>) -> Result<ExitCode> {
    let folder = private_folder::create()?;
    let (contents, about) = if shows_check { (FINDING, ABOUT_FINDING) } else { (RECORDING, ABOUT_RECORDING) };
    let path = folder.path().join("demo.rec");
    std::fs::write(&path, contents).with_context(|| format!("cannot write {}", path.display()))?;
    log::program_output(about.as_bytes());
    if shows_check {
        let text = render(&Report::of(vec![examine::dump(&path)?.0]), Format::Text)?;
        log::program_output(format!("{}\n", anstream::adapter::strip_str(&text)).as_bytes());
    }
    launcher::run_gdb(&Client { words, replay: Some(path), ..Client::default() })
}
