//! Where clients connect, and the connection itself.

mod access;
mod connection;
mod heartbeat;
mod peer;

use std::fs::File;
use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, ToSocketAddrs};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::FileTypeExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::PathBuf;
use std::str::FromStr;

use anyhow::{Context, anyhow};
pub use connection::{Connection, Input};
use ipnet::IpNet;

use crate::log;

/// The COMM of the command line.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Endpoint {
    Stdio,
    Unix(PathBuf),
    /// An empty host is loopback. `ipv6` is set when only one family is wanted.
    Tcp {
        host: String,
        port: u16,
        ipv6: Option<bool>,
    },
}

impl FromStr for Endpoint {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (ipv6, address) = match text.split_once(':') {
            _ if ["-", "stdio"].contains(&text) => return Ok(Self::Stdio),
            Some(("unix", path)) if !path.is_empty() => return Ok(Self::Unix(path.into())),
            Some((scheme @ ("tcp" | "tcp4" | "tcp6"), rest)) if rest.contains(':') => {
                ((scheme != "tcp").then_some(scheme == "tcp6"), rest)
            }
            _ => (None, text),
        };
        let (host, port) = address
            .rsplit_once(':')
            .and_then(|(host, port)| Some((host, port.parse().ok()?)))
            .ok_or("expected :PORT, HOST:PORT, unix:PATH or -, with a port from 0 to 65535")?;
        Ok(Self::Tcp { host: host.trim_start_matches('[').trim_end_matches(']').into(), port, ipv6 })
    }
}

#[derive(Debug)]
pub enum Listener {
    Stdio,
    Unix(UnixListener, PathBuf),
    Tcp { sockets: Vec<TcpListener>, allowed: Vec<IpNet> },
}

impl Listener {
    /// Clients from other machines must be within `allowed`, if that is not empty.
    pub fn bind(endpoint: &Endpoint, allowed: &[IpNet]) -> anyhow::Result<Self> {
        match endpoint {
            Endpoint::Stdio => Ok(Self::Stdio),
            Endpoint::Unix(path) => {
                let is_socket = path.symlink_metadata().is_ok_and(|found| found.file_type().is_socket());
                // One that nobody listens on was left by a stub that was killed.
                if is_socket
                    && UnixStream::connect(path).is_err_and(|error| error.kind() == ErrorKind::ConnectionRefused)
                {
                    let _ = std::fs::remove_file(path);
                }
                let socket = UnixListener::bind(path)
                    .map_err(|error| anyhow!("cannot listen on {}: {error}; choose another path", path.display()))?;
                Ok(Self::Unix(socket, path.clone()))
            }
            Endpoint::Tcp { host, port, ipv6 } => {
                Ok(Self::Tcp { sockets: bind_tcp(host, *port, *ipv6)?, allowed: allowed.into() })
            }
        }
    }

    pub fn announce(&self) {
        match self {
            Self::Stdio => log::status("Remote debugging using stdio"),
            Self::Unix(_, path) => log::status(format_args!("Listening on socket {}", path.display())),
            Self::Tcp { sockets, allowed } => {
                let addresses: Vec<SocketAddr> = sockets.iter().flat_map(TcpListener::local_addr).collect();
                if let Some(open) = addresses.iter().find(|address| !address.ip().is_loopback()) {
                    let (who, remedy) = if allowed.is_empty() {
                        ("anyone who can reach", "--allow CIDR narrows that, and ")
                    } else {
                        ("anyone on the allowed networks at", "")
                    };
                    log::problem(format_args!("warning: {who} {open} can run commands as you; {remedy}ssh avoids it"));
                }
                addresses.first().inspect(|address| log::status(format_args!("Listening on port {}", address.port())));
            }
        }
    }

    /// Readable when [`Listener::accept`] may have a client. Standard input has its client from the start.
    pub fn doorbells(&self) -> Vec<BorrowedFd<'_>> {
        match self {
            Self::Stdio => Vec::new(),
            Self::Unix(socket, _) => vec![socket.as_fd()],
            Self::Tcp { sockets, .. } => sockets.iter().map(AsFd::as_fd).collect(),
        }
    }

    /// A client that is waiting, and is let in.
    pub fn accept(&self) -> io::Result<Option<Connection>> {
        let (local_gdb, socket, verdict): (_, OwnedFd, _) = match self {
            Self::Stdio => {
                let own = |stream: BorrowedFd| stream.try_clone_to_owned().map(File::from);
                return Ok(Some(Connection::new(
                    own(io::stdin().as_fd())?,
                    own(io::stdout().as_fd())?,
                    peer::behind_stdio(),
                )));
            }
            Self::Unix(socket, _) => {
                socket.set_nonblocking(true)?;
                let Ok((stream, _)) = socket.accept() else { return Ok(None) };
                let verdict = access::admit_unix(&stream).map(|()| "Remote debugging from a local socket".into());
                (peer::behind_unix(&stream), stream.into(), verdict)
            }
            Self::Tcp { sockets, allowed } => {
                let Some((stream, peer)) = sockets.iter().find_map(|socket| socket.accept().ok()) else {
                    return Ok(None);
                };
                let verdict = access::admit_tcp(&stream, peer, allowed).and_then(|()| Ok(access::tune(&stream)?));
                (
                    access::far_end(peer, stream.local_addr()?).and_then(|socket| peer::holding_socket(socket.inode)),
                    stream.into(),
                    verdict.map(|()| {
                        format!("Remote debugging from host {}, port {}", peer.ip().to_canonical(), peer.port())
                    }),
                )
            }
        };
        match verdict {
            Ok(line) => log::status(line),
            Err(reason) => return Ok(None).inspect(|_| log::problem(reason.context("refused a connection"))),
        }
        Ok(Some(Connection::new(socket.try_clone()?.into(), socket.into(), local_gdb)))
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        if let Self::Unix(_, path) = self {
            let _ = std::fs::remove_file(path);
        }
    }
}

/// Binds every address of the host, so that a client reaches this stub whichever family it tries first.
fn bind_tcp(host: &str, mut port: u16, ipv6: Option<bool>) -> anyhow::Result<Vec<TcpListener>> {
    let mut addresses: Vec<IpAddr> = match host {
        "" | "localhost" => vec![Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()],
        _ => (host, port)
            .to_socket_addrs()
            .with_context(|| format!("check the host in {host}:{port}: cannot resolve name"))?
            .map(|found| found.ip())
            .collect(),
    };
    addresses.retain(|address| ipv6.is_none_or(|ipv6| ipv6 == address.is_ipv6()));
    addresses.dedup();
    let (mut sockets, mut failure) = (Vec::new(), None);
    for address in addresses {
        match TcpListener::bind((address, port)) {
            Ok(socket) => {
                socket.set_nonblocking(true)?;
                port = socket.local_addr()?.port();
                sockets.push(socket);
            }
            Err(error) if error.kind() == ErrorKind::AddrInUse => {
                // Scripts written for gdbserver try the next port when a line ends like this.
                anyhow::bail!(
                    "port {port} is in use; choose another, or :0 for any free one. Can't bind address: Address already in use."
                )
            }
            // The machine may lack one family.
            Err(error) => failure = Some(error),
        }
    }
    let cause = failure.map_or("it has no address of that family".into(), |error| error.to_string());
    anyhow::ensure!(
        !sockets.is_empty(),
        "cannot listen on {host}:{port}: {cause}; use an address of this machine and a port above 1023"
    );
    Ok(sockets)
}
