//! A process's environment as it is now.
//!
//! `/proc/PID/environ` shows only the one that it started with, and setting a process title overwrites even that.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{BufRead, BufReader, Read, Seek, SeekFrom};
use std::os::unix::fs::{FileExt, MetadataExt};

use crate::host::libraries;
use crate::os::procfs::{self, Mapping};

/// These bound the work for a process whose memory is damaged.
const MOST_VARIABLES: u64 = 1 << 14;
const LONGEST_VARIABLE: u64 = 1 << 12;

#[derive(Debug)]
pub struct Environment(HashMap<OsString, OsString>);

impl Environment {
    /// Where the process's memory cannot be read, this is the environment that it started with.
    pub fn of(pid: i32) -> Self {
        let mut variables = procfs::environment(pid).unwrap_or_default();
        variables.extend(in_memory(pid).unwrap_or_default());
        Self(variables)
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(OsStr::new(name))?.to_str()
    }
}

fn in_memory(pid: i32) -> Option<Vec<(OsString, OsString)>> {
    let memory = File::open(format!("/proc/{pid}/mem")).ok()?;
    let pointer_at = |address: u64| {
        let mut bytes = [0; size_of::<u64>()];
        memory.read_exact_at(&mut bytes, address).ok().map(|()| u64::from_ne_bytes(bytes)).filter(|&found| found != 0)
    };
    let text_at = |address: u64| {
        let (mut reader, mut text) = (BufReader::with_capacity(256, &memory), Vec::new());
        reader.seek(SeekFrom::Start(address)).ok()?;
        reader.take(LONGEST_VARIABLE).read_until(0, &mut text).ok()?;
        procfs::split_assignment(text.strip_suffix(b"\0")?)
    };
    let table = pointer_at(address_of_environ(pid)?)?;
    let entries =
        (0..MOST_VARIABLES).map_while(|index| pointer_at(table.checked_add(index * size_of::<u64>() as u64)?));
    Some(entries.filter_map(text_at).collect())
}

/// A program that names the variable has a copy of its own, which the C library then uses too.
fn address_of_environ(pid: i32) -> Option<u64> {
    let program = procfs::executable(pid).ok()?;
    let program = libraries::mapped_files(pid, program.file_name()?.to_str()?);
    let c_library = ["libc.so", "libc-2.", "ld-musl"].into_iter().flat_map(|name| libraries::mapped_files(pid, name));
    program.into_iter().chain(c_library).find_map(|file| Some(file.range.start.wrapping_add(offset_in(pid, &file)?)))
}

/// A node's processes share a few files, so each file's symbols are read once.
fn offset_in(pid: i32, file: &Mapping) -> Option<u64> {
    thread_local!(static OFFSETS: RefCell<HashMap<(u64, u64), Option<u64>>> = RefCell::default());
    let identity = procfs::path_in(pid, &file.name).metadata().ok()?;
    let read = || {
        let found = libraries::exports(pid, file, |name| ["environ", "__environ"].contains(&name));
        found.into_values().next().map(|address| address.wrapping_sub(file.range.start))
    };
    OFFSETS.with_borrow_mut(|offsets| *offsets.entry((identity.dev(), identity.ino())).or_insert_with(read))
}
