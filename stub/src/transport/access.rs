//! Who is let in. A debug connection can run any command as the stub's user, and cluster nodes are shared.

use std::net::{IpAddr, SocketAddr, TcpStream};
use std::os::unix::net::UnixStream;

use anyhow::{Result, bail, ensure};
use ipnet::IpNet;
use nix::sys::socket::{getsockopt, setsockopt, sockopt};
use nix::unistd::geteuid;

use crate::host::procfs;

fn admit_user(uid: u32) -> Result<()> {
    ensure!(uid == geteuid().as_raw(), "it came from user {uid}, and only user {} may connect", geteuid());
    Ok(())
}

pub(super) fn admit_unix(stream: &UnixStream) -> Result<()> {
    admit_user(getsockopt(stream, sockopt::PeerCredentials)?.uid())
}

pub(super) fn admit_tcp(stream: &TcpStream, peer: SocketAddr, allowed: &[IpNet]) -> Result<()> {
    let (own, address) = (stream.local_addr()?, peer.ip().to_canonical());
    match owner_of(peer, own) {
        Some(uid) => admit_user(uid),
        None if address.is_loopback() || address == own.ip().to_canonical() => bail!("its user cannot be told"),
        None if allowed.is_empty() || allowed.iter().any(|network| network.contains(&address)) => Ok(()),
        None => bail!("{address} is outside the networks given to --allow"),
    }
}

/// The user whose socket this is, if it is on this machine and still open.
fn owner_of(local: SocketAddr, remote: SocketAddr) -> Option<u32> {
    const ESTABLISHED: &str = "01";
    let tables = ["/proc/net/tcp", "/proc/net/tcp6"].map(|path| procfs::read_text(path).unwrap_or_default());
    let is = |field, wanted: SocketAddr| parse_address(field) == Some((wanted.ip().to_canonical(), wanted.port()));
    tables.iter().flat_map(|table| table.lines()).find_map(|line| match line.split_whitespace().collect::<Vec<_>>()[..]
    {
        // A closed socket has no inode, and is listed as root's.
        [_, from, to, ESTABLISHED, _, _, _, uid, _, inode, ..] if inode != "0" && is(from, local) && is(to, remote) => {
            uid.parse().ok()
        }
        _ => None,
    })
}

/// The kernel prints an address as 32-bit words in the machine's byte order.
fn parse_address(field: &str) -> Option<(IpAddr, u16)> {
    let (address, port) = field.split_once(':')?;
    let words = const_hex::decode(address).ok()?;
    let bytes: Vec<u8> = words.as_chunks().0.iter().flat_map(|&word| u32::from_be_bytes(word).to_ne_bytes()).collect();
    let address = <[u8; 4]>::try_from(bytes.as_slice())
        .map(IpAddr::from)
        .or(<[u8; 16]>::try_from(bytes.as_slice()).map(IpAddr::from));
    Some((address.ok()?.to_canonical(), u16::from_str_radix(port, 16).ok()?))
}

/// Sends each reply at once, and notices within about a minute that a client's machine has gone.
pub(super) fn tune(stream: &TcpStream) -> std::io::Result<()> {
    setsockopt(stream, sockopt::KeepAlive, &true)?;
    setsockopt(stream, sockopt::TcpKeepIdle, &30)?;
    setsockopt(stream, sockopt::TcpKeepInterval, &5)?;
    stream.set_nodelay(true)
}
