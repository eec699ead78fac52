//! Who is let in. A debug connection can run any command as the stub's user, and cluster nodes are shared.

use std::net::{SocketAddr, TcpStream};
use std::os::unix::net::UnixStream;

use anyhow::{Result, bail, ensure};
use ipnet::IpNet;
use nix::sys::socket::{getsockopt, setsockopt, sockopt};
use nix::unistd::geteuid;

use crate::os::procfs;

fn admit_user(uid: u32) -> Result<()> {
    ensure!(uid == geteuid().as_raw(), "it came from user {uid}, and only user {} may connect", geteuid());
    Ok(())
}

pub(super) fn admit_unix(stream: &UnixStream) -> Result<()> {
    admit_user(getsockopt(stream, sockopt::PeerCredentials)?.uid())
}

/// Returns the client's socket, if it is on this machine.
pub(super) fn admit_tcp(stream: &TcpStream, peer: SocketAddr, allowed: &[IpNet]) -> Result<Option<procfs::Socket>> {
    let (own, address) = (stream.local_addr()?, peer.ip().to_canonical());
    match far_end(peer, own) {
        Some(socket) => admit_user(socket.uid).map(|()| Some(socket)),
        None if address.is_loopback() || address == own.ip().to_canonical() => bail!("its user cannot be told"),
        None if allowed.is_empty() || allowed.iter().any(|network| network.contains(&address)) => Ok(None),
        None => bail!("{address} is outside the networks given to --allow"),
    }
}

/// The client's socket, if it is on this machine and still open.
fn far_end(local: SocketAddr, remote: SocketAddr) -> Option<procfs::Socket> {
    const ESTABLISHED: u8 = 1;
    let same = |one: SocketAddr, other: SocketAddr| {
        (one.ip().to_canonical(), one.port()) == (other.ip().to_canonical(), other.port())
    };
    let mut open = procfs::tcp_sockets().into_iter().filter(|socket| socket.state == ESTABLISHED && socket.inode != 0);
    open.find(|socket| same(socket.local, local) && same(socket.remote, remote))
}

/// Sends each reply at once, and notices within about a minute that a client's machine has gone.
pub(super) fn tune(stream: &TcpStream) -> std::io::Result<()> {
    setsockopt(stream, sockopt::KeepAlive, &true)?;
    setsockopt(stream, sockopt::TcpKeepIdle, &30)?;
    setsockopt(stream, sockopt::TcpKeepInterval, &5)?;
    stream.set_nodelay(true)
}
