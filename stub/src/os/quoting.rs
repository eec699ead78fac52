//! Putting the user's words into a command line so that they stay words, byte for byte.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};

use anyhow::Result;

/// Quotes words for a shell.
pub fn quote(words: &[impl AsRef<OsStr>]) -> Result<OsString> {
    Ok(OsString::from_vec(shlex::bytes::try_join(words.iter().map(|word| word.as_ref().as_bytes()))?))
}

/// Quotes words for gdb, which unlike a shell honours a backslash inside single quotes. A line break stays as it is, so
/// the result belongs on gdb's command line and never in a script.
pub fn quote_for_gdb(words: &[impl AsRef<OsStr>]) -> OsString {
    let escape = |&byte: &u8| b"\\\"".contains(&byte).then_some(b'\\').into_iter().chain([byte]);
    let quote = |word: &OsStr| [vec![b'"'], word.as_bytes().iter().flat_map(escape).collect(), vec![b'"']].concat();
    OsString::from_vec(words.iter().map(|word| quote(word.as_ref())).collect::<Vec<_>>().join(&b' '))
}

/// Whether a word means the same to every shell and client without quotes.
pub fn is_plain(word: impl AsRef<OsStr>) -> bool {
    word.as_ref().as_bytes().iter().all(|byte| byte.is_ascii_alphanumeric() || b"/._-+".contains(byte))
}
