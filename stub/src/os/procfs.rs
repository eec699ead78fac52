//! What `/proc` says of processes.

use std::ffi::{OsStr, OsString};
use std::net::SocketAddr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

pub use procfs::process::{MMPermissions as Permissions, Status};
use procfs::process::{MMapPath, MemoryMaps, Process, Stat};
use procfs::{FromBufRead, FromRead};

#[derive(Debug, Clone)]
pub struct Mapping {
    pub range: Range<u64>,
    pub permissions: Permissions,
    pub offset: u64,
    /// A file's path, a name such as `[heap]`, or nothing.
    pub name: String,
}

/// Names in `/proc` may hold any bytes, and one odd name must not hide the rest of a file.
pub fn read_text(path: impl AsRef<Path>) -> io::Result<String> {
    fs::read(path).map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
}

fn parse<T: FromBufRead>(path: String) -> io::Result<T> {
    T::from_buf_read(read_text(path)?.as_bytes()).map_err(io::Error::other)
}

fn process(pid: i32) -> io::Result<Process> {
    Process::new(pid).map_err(io::Error::other)
}

pub fn host_name() -> String {
    nix::unistd::gethostname().unwrap_or_default().to_string_lossy().into_owned()
}

pub fn mappings(pid: i32) -> io::Result<Vec<Mapping>> {
    let found = parse::<MemoryMaps>(format!("/proc/{pid}/maps"))?.into_iter().map(|map| Mapping {
        range: map.address.0..map.address.1,
        permissions: map.perms,
        offset: map.offset,
        name: match map.pathname {
            MMapPath::Path(path) => path.display().to_string(),
            MMapPath::Anonymous | MMapPath::Rollup => String::new(),
            MMapPath::Heap => "[heap]".into(),
            MMapPath::Stack | MMapPath::TStack(_) => "[stack]".into(),
            MMapPath::Vdso => "[vdso]".into(),
            MMapPath::Vvar => "[vvar]".into(),
            MMapPath::Vsyscall => "[vsyscall]".into(),
            MMapPath::Vsys(key) => format!("/SYSV{key:08x} (deleted)"),
            MMapPath::Other(name) => format!("[{name}]"),
        },
    });
    Ok(found.collect())
}

/// The text of a process's mappings. Searching this is several times quicker than [`mappings`].
pub fn raw_mappings(tid: i32) -> io::Result<Vec<u8>> {
    // The file gives no size, and would otherwise be read in many small pieces.
    let mut text = Vec::with_capacity(16 << 10);
    io::Read::read_to_end(&mut io::Read::take(fs::File::open(format!("/proc/{tid}/maps"))?, u64::MAX), &mut text)?;
    Ok(text)
}

/// The entries in their order, which a client needs and the library's map loses.
pub fn auxiliary_vector(pid: i32) -> io::Result<Vec<(u64, u64)>> {
    use bytes::Buf;
    let contents = fs::read(format!("/proc/{pid}/auxv"))?;
    let mut rest = contents.as_slice();
    Ok(std::iter::from_fn(|| rest.try_get_u64_ne().ok().zip(rest.try_get_u64_ne().ok())).collect())
}

pub fn auxiliary_value(pid: i32, key: u64) -> Option<u64> {
    auxiliary_vector(pid).ok()?.into_iter().find(|entry| entry.0 == key).map(|entry| entry.1)
}

/// The environment that the process started with.
pub fn environment(pid: i32) -> io::Result<std::collections::HashMap<OsString, OsString>> {
    process(pid)?.environ().map_err(io::Error::other)
}

/// Splits `NAME=VALUE`.
pub fn split_assignment(text: &[u8]) -> Option<(OsString, OsString)> {
    let equals = text.iter().position(|&byte| byte == b'=').filter(|&at| at > 0)?;
    Some((OsStr::from_bytes(&text[..equals]).into(), OsStr::from_bytes(&text[equals + 1..]).into()))
}

/// Every process, in order.
pub fn pids() -> io::Result<Vec<i32>> {
    let processes = procfs::process::all_processes().map_err(io::Error::other)?;
    Ok(processes.flatten().map(|process| process.pid()).collect())
}

/// A process's threads, in order. One that has ended has none.
pub fn tids(pid: i32) -> Vec<i32> {
    let tasks = Process::new(pid).and_then(|process| process.tasks());
    let mut tids: Vec<i32> = tasks.into_iter().flatten().flatten().map(|task| task.tid).collect();
    tids.sort_unstable();
    tids
}

/// A process's descriptors, each with the name of what it leads to.
pub fn descriptors(pid: i32) -> Vec<(i32, PathBuf)> {
    let entries = Process::new(pid).and_then(|process| process.fd()).into_iter().flatten().flatten();
    entries.filter_map(|entry| Some((entry.fd, fs::read_link(format!("/proc/{pid}/fd/{}", entry.fd)).ok()?))).collect()
}

/// The user whose process this is.
pub fn owner(pid: i32) -> Option<u32> {
    process(pid).ok()?.uid().ok()
}

/// The words of a process's command line.
pub fn arguments(pid: i32) -> Vec<String> {
    let text = read_text(format!("/proc/{pid}/cmdline")).unwrap_or_default();
    text.trim_end_matches('\0').split_terminator('\0').map(String::from).collect()
}

pub fn command_line(pid: i32) -> String {
    arguments(pid).join(" ")
}

pub fn executable(pid: i32) -> io::Result<PathBuf> {
    fs::read_link(format!("/proc/{pid}/exe"))
}

/// A path by which the stub reaches the file that the process calls `path`, also when it is in a container.
pub fn path_in(pid: i32, path: &str) -> PathBuf {
    format!("/proc/{pid}/root{path}").into()
}

/// As [`path_in`], for a name that may be relative to the process's working directory.
pub fn resolve_in(pid: i32, name: &std::ffi::CStr) -> PathBuf {
    resolve_path_in(pid, Path::new(OsStr::from_bytes(name.to_bytes())))
}

pub fn resolve_path_in(pid: i32, name: &Path) -> PathBuf {
    name.strip_prefix("/").map_or_else(
        |_| Path::new(&format!("/proc/{pid}/cwd")).join(name),
        |rest| Path::new(&format!("/proc/{pid}/root")).join(rest),
    )
}

pub fn thread_name(tid: i32) -> Option<String> {
    stat(tid).map(|stat| stat.comm)
}

/// Returns `None` once the thread has ended.
pub fn status(tid: i32) -> Option<Status> {
    parse(format!("/proc/{tid}/status")).ok()
}

/// Returns `None` once the thread has ended. The process's own `stat` would add up all its threads, which is slow.
pub fn stat(tid: i32) -> Option<Stat> {
    Stat::from_file(format!("/proc/{tid}/task/{tid}/stat")).ok()
}

/// As [`stat`], with the fields that only a whole process has.
pub fn whole_stat(pid: i32) -> Option<Stat> {
    Stat::from_file(format!("/proc/{pid}/stat")).ok()
}

/// The living processes below `ancestor`, parents first. Those of its children that `is_wanted` refuses are left out,
/// with all that is below them.
pub fn descendants(ancestor: i32, is_wanted: impl Fn(i32) -> bool) -> Vec<i32> {
    let mut children = std::collections::HashMap::<i32, Vec<i32>>::new();
    for stat in pids().into_iter().flatten().filter_map(stat).filter(|stat| stat.state != 'Z' || stat.num_threads > 1) {
        children.entry(stat.ppid).or_default().push(stat.pid);
    }
    let mut found: Vec<i32> = children.remove(&ancestor).into_iter().flatten().filter(|&pid| is_wanted(pid)).collect();
    let mut next = 0;
    while let Some(pid) = found.get(next) {
        found.extend(children.remove(pid).unwrap_or_default());
        next += 1;
    }
    found
}

pub fn start_time(pid: i32) -> Option<u64> {
    stat(pid).map(|stat| stat.starttime)
}

/// One row of the kernel's tables of sockets.
#[derive(Debug)]
pub struct Socket {
    pub local: SocketAddr,
    pub remote: SocketAddr,
    /// Linux's number for the TCP state.
    pub state: u8,
    pub uid: u32,
    /// A closed socket has 0 here, and is listed as root's.
    pub inode: u64,
}

/// The library has a type for each protocol's rows, with the same fields and no trait for them.
macro_rules! sockets_in {
    ($($table:expr),*) => {
        [$($table),*].into_iter().flatten().flatten().map(|row| Socket {
            local: row.local_address,
            remote: row.remote_address,
            state: row.state.to_u8(),
            uid: row.uid,
            inode: row.inode,
        })
    };
}

/// The TCP sockets of both families. A machine may lack either.
pub fn tcp_sockets() -> Vec<Socket> {
    sockets_in!(procfs::net::tcp(), procfs::net::tcp6()).collect()
}

pub fn udp_sockets() -> Vec<Socket> {
    sockets_in!(procfs::net::udp(), procfs::net::udp6()).collect()
}
