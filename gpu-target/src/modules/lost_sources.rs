//! The source of a kernel that was compiled from a string, whose file never existed or is gone.
//!
//! The cubin has neither the text nor its checksum, and may come from a cache. But the program mostly still holds the
//! string. One is taken for the source only if it fits the line table, and no other does.

use std::collections::{BTreeSet, HashMap};
use std::fmt::Debug;
use std::path::{Path, PathBuf};

use cuda_code::cubin::Cubin;
use cuda_code::names;
use tempfile::TempDir;

/// What the program that loads the modules can tell of their sources.
pub trait ProgramStrings: Debug {
    /// The strings that hold a word.
    fn with_word(&self, word: &str) -> BTreeSet<String>;

    /// The folders in which the program may keep its Triton kernels.
    fn triton_caches(&self) -> Vec<PathBuf>;
}

/// Copies of a cubin's lost sources, which are removed when this is dropped.
#[derive(Debug, Default)]
pub(crate) struct FoundSources {
    folders: Vec<TempDir>,
    /// The path of each copy, by the path that it was compiled under.
    copies: HashMap<String, String>,
}

impl FoundSources {
    pub fn search(cubin: &Cubin, program: &dyn ProgramStrings) -> Self {
        let (mut found, mut strings) = (Self::default(), None);
        for &file in &cubin.lines.unstamped {
            let (path, kernels) = (&cubin.lines.files[file], kernels_in(cubin, file));
            if kernels.is_empty() || path.ends_with(".py") || Path::new(path).exists() {
                continue;
            }
            let strings = strings.get_or_insert_with(|| program.with_word("__global__"));
            if let Some(text) = only_fit(strings, &kernels, &lines_with_code(cubin, file)) {
                found.keep(path, text);
            }
        }
        found
    }

    pub fn copy_of(&self, path: &str) -> Option<String> {
        self.copies.get(path).cloned()
    }

    fn keep(&mut self, path: &str, text: &str) -> Option<()> {
        let folder = tempfile::Builder::new().prefix("warpstub-").tempdir().ok()?;
        let copy = folder.path().join(Path::new(path).file_name()?);
        std::fs::write(&copy, text).ok()?;
        self.copies.insert(path.into(), copy.to_str()?.into());
        self.folders.push(folder);
        Some(())
    }
}

/// The name of each kernel that a file defines, with the line that has it.
fn kernels_in(cubin: &Cubin, file: usize) -> Vec<(String, u64)> {
    let kernels = cubin.functions.iter().filter(|function| function.is_kernel).filter_map(|kernel| {
        let first = cubin.lines.within(&kernel.range).first()?.position;
        (first.file == file).then(|| (names::identifier(&names::demangle(&kernel.name)), first.line))
    });
    kernels.collect()
}

fn lines_with_code(cubin: &Cubin, file: usize) -> BTreeSet<u64> {
    let positions = cubin.lines.spans.iter().map(|span| span.position);
    positions.filter(|position| position.file == file && position.line > 0).map(|position| position.line).collect()
}

fn only_fit<'a>(strings: &'a BTreeSet<String>, kernels: &[(String, u64)], code: &BTreeSet<u64>) -> Option<&'a str> {
    let mut fitting = strings.iter().filter(|text| {
        let lines = Vec::from_iter(text.lines());
        let line = |number: u64| {
            number.checked_sub(1).and_then(|index| lines.get(index as usize)).map_or("", |line| line.trim())
        };
        let words = |number| line(number).split(|letter: char| !letter.is_alphanumeric() && letter != '_');
        kernels.iter().all(|(name, number)| words(*number).any(|word| word == name))
            && code.iter().all(|&number| !line(number).is_empty() && !line(number).starts_with("//"))
    });
    let (first, last) = (fitting.next()?, *code.last()? as usize);
    // The first bytes of a freed copy are overwritten, and other text may follow its end.
    let body = |text: &'a String| text.lines().take(last).skip(1);
    fitting
        .try_fold(first, |best, other| {
            let [one, two] = [best, other].map(|text| text.lines().next().unwrap_or_default());
            let is_same = body(best).eq(body(other)) && (one.ends_with(two) || two.ends_with(one));
            is_same.then_some(if two.len() > one.len() { other } else { best })
        })
        .map(String::as_str)
}

#[cfg(test)]
mod tests {
    use super::*;

    const SOURCE: &str = "// Fills.\n__global__ void put(int *cells) {\n  *cells = 1;\n}\n";

    fn choose(strings: &[&str]) -> Option<String> {
        let strings = strings.iter().map(|text| text.to_string()).collect();
        only_fit(&strings, &[("put".into(), 2)], &[2, 3, 4].into()).map(String::from)
    }

    #[test]
    fn a_string_must_have_the_kernel_and_its_code_on_their_lines() {
        let others = [format!("\n{SOURCE}"), SOURCE.replace("put", "put_all"), SOURCE.replace("{\n", "{\n\n")];
        assert!(others.iter().all(|other| choose(&[other]).is_none()));
        assert_eq!(choose(&[&others[0], &others[1], &others[2], SOURCE]).as_deref(), Some(SOURCE));
    }

    #[test]
    fn two_versions_leave_the_source_unknown_but_a_damaged_copy_does_not() {
        assert_eq!(choose(&[SOURCE, &SOURCE.replace('1', "2")]), None);
        assert_eq!(choose(&[SOURCE, &SOURCE[5..]]).as_deref(), Some(SOURCE));
    }
}
