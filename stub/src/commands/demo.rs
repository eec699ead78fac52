//! `warpstub demo`: gdb on a recording that the binary carries.

use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::{Context, Result};

use super::cli::Client;
use super::launcher;
use crate::os::private_folder;

const RECORDING: &[u8] = include_bytes!("../../../tests/data/bitreverse.rec");

pub fn run(words: Vec<OsString>) -> Result<ExitCode> {
    let folder = private_folder::create()?;
    let path = folder.path().join("bitreverse.rec");
    std::fs::write(&path, RECORDING).with_context(|| format!("cannot write {}", path.display()))?;
    crate::log::program_output(
        b"Not live: this is a recording of bitreverse.cu, made on an H100.\n\
          Try: next, step, reverse-next, break 28, continue, print array[0]@12, cuda thread 170, info cuda threads\n",
    );
    launcher::run_gdb(&Client { words, replay: Some(path), ..Client::default() })
}
