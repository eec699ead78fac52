//! The client's own process, when that is a gdb on this machine and not a tunnel to one elsewhere.

use std::os::unix::net::UnixStream;
use std::path::Path;

use nix::sys::socket::{getsockopt, sockopt};

use crate::os::procfs;

fn is_gdb(pid: &i32) -> bool {
    // A bundled gdb is started through a dynamic linker, which takes a few words first.
    let words = procfs::arguments(*pid);
    let is_named =
        |word: &str| word.rsplit('/').next().is_some_and(|name| name.starts_with("gdb") && name != "gdbserver");
    let first = words.first().map_or("", String::as_str);
    is_named(first) || (first.contains("/ld-linux") && words.iter().take(4).any(|word| is_named(word)))
}

/// gdb starts `target remote | COMMAND` through a shell, which may stay in between.
pub(super) fn behind_stdio() -> Option<i32> {
    let parent = |pid: &i32| Some(procfs::stat(*pid)?.ppid);
    std::iter::successors(Some(std::process::id() as i32), parent).skip(1).take(2).find(is_gdb)
}

pub(super) fn behind_unix(stream: &UnixStream) -> Option<i32> {
    Some(getsockopt(stream, sockopt::PeerCredentials).ok()?.pid()).filter(is_gdb)
}

/// `inode` is that of the client's end of a TCP connection.
pub(super) fn holding_socket(inode: u64) -> Option<i32> {
    let name = format!("socket:[{inode}]");
    let holds_it = |&pid: &i32| procfs::descriptors(pid).iter().any(|(_, target)| target == Path::new(&name));
    procfs::pids().ok()?.into_iter().filter(is_gdb).find(holds_it)
}
