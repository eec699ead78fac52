//! What `/proc` says of a process.

use std::ffi::{OsStr, OsString};
use std::net::{IpAddr, SocketAddr};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

#[derive(Debug, Clone)]
pub struct Mapping {
    pub range: Range<u64>,
    /// Such as `r-xp`.
    pub permissions: String,
    pub offset: u64,
    pub name: String,
}

pub fn read_text(path: impl AsRef<Path>) -> io::Result<String> {
    fs::read(path).map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
}

pub fn host_name() -> String {
    read_text("/proc/sys/kernel/hostname").unwrap_or_default().trim().into()
}

pub fn mappings(pid: i32) -> io::Result<Vec<Mapping>> {
    let parse = |line: &str| {
        let mut fields = line.splitn(6, ' ');
        let number = |digits| u64::from_str_radix(digits, 16).ok();
        let (start, end) = fields.next()?.split_once('-')?;
        let (permissions, offset) = (fields.next()?.into(), number(fields.next()?)?);
        Some(Mapping {
            range: number(start)?..number(end)?,
            permissions,
            offset,
            name: fields.nth(2).unwrap_or("").trim_start().into(),
        })
    };
    Ok(read_text(format!("/proc/{pid}/maps"))?.lines().filter_map(parse).collect())
}

pub fn auxiliary_vector(pid: i32) -> io::Result<Vec<(u64, u64)>> {
    let bytes = fs::read(format!("/proc/{pid}/auxv"))?;
    let words: Vec<u64> = bytes.as_chunks().0.iter().copied().map(u64::from_ne_bytes).collect();
    Ok(words.as_chunks().0.iter().map(|&[key, value]| (key, value)).collect())
}

pub fn auxiliary_value(pid: i32, key: u64) -> Option<u64> {
    auxiliary_vector(pid).ok()?.into_iter().find(|entry| entry.0 == key).map(|entry| entry.1)
}

pub fn environment(pid: i32) -> io::Result<Vec<(OsString, OsString)>> {
    Ok(fs::read(format!("/proc/{pid}/environ"))?.split(|&byte| byte == 0).filter_map(split_assignment).collect())
}

/// `NAME=VALUE`.
pub fn split_assignment(text: &[u8]) -> Option<(OsString, OsString)> {
    let equals = text.iter().position(|&byte| byte == b'=').filter(|&at| at > 0)?;
    Some((OsStr::from_bytes(&text[..equals]).into(), OsStr::from_bytes(&text[equals + 1..]).into()))
}

/// The numbered entries of a folder, in order: processes in `/proc`, or threads in a `task` folder.
pub fn numbered_entries(folder: impl AsRef<Path>) -> io::Result<Vec<i32>> {
    let mut numbers: Vec<i32> =
        fs::read_dir(folder)?.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok()).collect();
    numbers.sort_unstable();
    Ok(numbers)
}

pub fn command_line(pid: i32) -> String {
    read_text(format!("/proc/{pid}/cmdline")).unwrap_or_default().trim_end_matches('\0').replace('\0', " ")
}

pub fn executable(pid: i32) -> io::Result<PathBuf> {
    fs::read_link(format!("/proc/{pid}/exe"))
}

/// The way to a file that the process calls `path`, also when it is in a container.
pub fn path_in(pid: i32, path: &str) -> PathBuf {
    format!("/proc/{pid}/root{path}").into()
}

pub fn thread_name(tid: i32) -> Option<String> {
    Some(read_text(format!("/proc/{tid}/task/{tid}/comm")).ok()?.trim_end_matches('\n').into())
}

/// A line of `status`, such as `TracerPid`.
pub fn status(tid: i32, key: &str) -> Option<String> {
    let text = read_text(format!("/proc/{tid}/status")).ok()?;
    text.lines().find_map(|line| Some(line.strip_prefix(key)?.strip_prefix(':')?.trim().into()))
}

/// Fields of `stat`, numbered as in proc(5).
#[derive(Debug, Clone, Copy)]
pub enum Stat {
    Group = 5,
    StartTime = 22,
    Processor = 39,
}

pub fn stat(tid: i32, field: Stat) -> Option<u64> {
    // The second field is the name, which may hold anything.
    let text = read_text(format!("/proc/{tid}/task/{tid}/stat")).ok()?;
    text.rsplit_once(") ")?.1.split(' ').nth(field as usize - 3)?.parse().ok()
}

/// One row of the kernel's tables of sockets.
#[derive(Debug)]
pub struct Socket {
    pub local: SocketAddr,
    pub remote: SocketAddr,
    /// Linux's number for the TCP state.
    pub state: u8,
    pub uid: u32,
    /// 0 for a closed socket, which is listed as root's.
    pub inode: u64,
}

/// The sockets of `tcp` or `udp`, in both families.
pub fn sockets(protocol: &str) -> Vec<Socket> {
    let parse = |line: &str| {
        let [_, local, remote, state, _, _, _, uid, _, inode, ..] = line.split_whitespace().collect::<Vec<_>>()[..]
        else {
            return None;
        };
        let (local, remote, state) =
            (parse_address(local)?, parse_address(remote)?, u8::from_str_radix(state, 16).ok()?);
        Some(Socket { local, remote, state, uid: uid.parse().ok()?, inode: inode.parse().ok()? })
    };
    let tables = ["", "6"].map(|family| read_text(format!("/proc/net/{protocol}{family}")).unwrap_or_default());
    tables.iter().flat_map(|table| table.lines()).filter_map(parse).collect()
}

/// The kernel prints an address as 32-bit words in the machine's byte order.
fn parse_address(field: &str) -> Option<SocketAddr> {
    let (address, port) = field.split_once(':')?;
    let words = const_hex::decode(address).ok()?;
    let bytes: Vec<u8> = words.as_chunks().0.iter().flat_map(|&word| u32::from_be_bytes(word).to_ne_bytes()).collect();
    let address = <[u8; 4]>::try_from(bytes.as_slice())
        .map(IpAddr::from)
        .or(<[u8; 16]>::try_from(bytes.as_slice()).map(IpAddr::from));
    Some(SocketAddr::new(address.ok()?, u16::from_str_radix(port, 16).ok()?))
}
