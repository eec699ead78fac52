//! Reads source files. A cubin can name any path, so only plain files of a likely size are read.

pub(crate) fn text_of(path: &str) -> Option<String> {
    const LARGEST: u64 = 4 << 20;
    std::fs::metadata(path).ok().filter(|file| file.is_file() && (1..LARGEST).contains(&file.len()))?;
    Some(String::from_utf8_lossy(&std::fs::read(path).ok()?).into_owned())
}

/// One line, counted from 1, without its indentation.
pub(crate) fn line_of(path: &str, line: u64) -> Option<String> {
    Some(text_of(path)?.lines().nth(line.checked_sub(1)? as usize)?.trim().into())
}
