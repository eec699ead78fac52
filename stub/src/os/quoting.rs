//! Putting the user's words into a command line so that they stay words.

use std::ffi::OsStr;

use anyhow::{Context, Result};

/// Quotes words for a shell, or for a client that splits them as a shell does.
pub fn quote(words: &[impl AsRef<OsStr>]) -> Result<String> {
    let words: Option<Vec<&str>> = words.iter().map(|word| word.as_ref().to_str()).collect();
    Ok(shlex::try_join(words.context("an argument is not valid UTF-8")?)?)
}
