//! Waiting for a client.

use std::cell::Cell;
use std::fs::File;
use std::future::poll_fn;
use std::io::{self, ErrorKind};
use std::net::{self, IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::FileTypeExt;
use std::os::unix::net as unix;
use std::path::{Path, PathBuf};
use std::task::Poll;
use std::time::Duration;

use anyhow::{Context, anyhow};
use ipnet::IpNet;
use tokio::net::{TcpListener, UnixListener};
use tokio::time::Instant;

use super::connection::Connection;
use super::{access, peer};
use crate::config::endpoint::Endpoint;
use crate::log;
use crate::os::runtime::Runtime;

/// A client that could not be accepted stays in the queue, so trying again at once would spin.
const RETRY_AFTER: Duration = Duration::from_millis(500);

#[derive(Debug)]
enum Sockets {
    Stdio,
    Unix(UnixListener, PathBuf),
    Tcp { sockets: Vec<TcpListener>, allowed: Vec<IpNet> },
}

#[derive(Debug)]
pub struct Listener {
    sockets: Sockets,
    /// This is set from a failure to accept until the next success.
    retry_at: Cell<Option<Instant>>,
}

impl Listener {
    /// Clients from other machines must be within `allowed`, if that is not empty.
    pub fn bind(endpoint: &Endpoint, allowed: &[IpNet]) -> anyhow::Result<Self> {
        let sockets = Runtime::get()?.enter(|| {
            anyhow::Ok(match endpoint {
                Endpoint::Stdio => Sockets::Stdio,
                Endpoint::Unix(path) => Sockets::Unix(bind_unix(path)?, path.clone()),
                Endpoint::Tcp { host, port, ipv6 } => {
                    Sockets::Tcp { sockets: bind_tcp(host, *port, *ipv6)?, allowed: allowed.into() }
                }
            })
        })?;
        Ok(Self { sockets, retry_at: Cell::new(None) })
    }

    pub fn announce(&self) {
        match &self.sockets {
            Sockets::Stdio => log::status("Remote debugging using stdio"),
            Sockets::Unix(_, path) => log::status(format_args!("Listening on socket {}", path.display())),
            Sockets::Tcp { sockets, allowed } => {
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

    /// Waits for a client that is let in. Standard input has its client from the start.
    pub async fn accept(&self) -> Connection {
        loop {
            if let Some(time) = self.retry_at.get() {
                tokio::time::sleep_until(time).await;
            }
            match self.accept_one().await {
                Ok(verdict) => {
                    self.retry_at.set(None);
                    match verdict {
                        Ok(connection) => return connection,
                        Err(reason) => log::problem(reason.context("refused a connection")),
                    }
                }
                // The client left before it was accepted.
                Err(error) if error.kind() == ErrorKind::ConnectionAborted => {}
                Err(error) => {
                    if self.retry_at.replace(Some(Instant::now() + RETRY_AFTER)).is_none() {
                        log::problem(format_args!(
                            "cannot accept a connection: {error}; check `ulimit -n`. warpstub keeps trying"
                        ));
                    }
                }
            }
        }
    }

    /// The inner error is the reason why a client is not let in.
    async fn accept_one(&self) -> io::Result<anyhow::Result<Connection>> {
        match &self.sockets {
            Sockets::Stdio => {
                let own = |stream: BorrowedFd| stream.try_clone_to_owned().map(File::from);
                let (input, output) = (own(io::stdin().as_fd())?, own(io::stdout().as_fd())?);
                Connection::new(input.into(), output.into(), peer::behind_stdio()).map(Ok)
            }
            Sockets::Unix(socket, _) => {
                let stream = socket.accept().await?.0.into_std()?;
                stream.set_nonblocking(false)?;
                Ok(access::admit_unix(&stream).and_then(|()| {
                    log::status("Remote debugging from a local socket");
                    over_socket(peer::behind_unix(&stream), stream.into())
                }))
            }
            Sockets::Tcp { sockets, allowed } => {
                let from_any = poll_fn(|context| {
                    sockets
                        .iter()
                        .map(|socket| socket.poll_accept(context))
                        .find(Poll::is_ready)
                        .unwrap_or(Poll::Pending)
                });
                let (stream, peer) = from_any.await?;
                let stream = stream.into_std()?;
                stream.set_nonblocking(false)?;
                Ok(access::admit_tcp(&stream, peer, allowed).and_then(|far_end| {
                    access::tune(&stream)?;
                    let (host, port) = (peer.ip().to_canonical(), peer.port());
                    log::status(format_args!("Remote debugging from host {host}, port {port}"));
                    over_socket(far_end.and_then(|socket| peer::holding_socket(socket.inode)), stream.into())
                }))
            }
        }
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        if let Sockets::Unix(_, path) = &self.sockets {
            let _ = std::fs::remove_file(path);
        }
    }
}

fn over_socket(local_gdb: Option<i32>, socket: OwnedFd) -> anyhow::Result<Connection> {
    let socket = std::rc::Rc::new(File::from(socket));
    Ok(Connection::new(socket.clone(), socket, local_gdb)?)
}

fn bind_unix(path: &Path) -> anyhow::Result<UnixListener> {
    let is_socket = path.symlink_metadata().is_ok_and(|found| found.file_type().is_socket());
    // A socket that nobody listens on was left by a stub that was killed.
    if is_socket && unix::UnixStream::connect(path).is_err_and(|error| error.kind() == ErrorKind::ConnectionRefused) {
        let _ = std::fs::remove_file(path);
    }
    UnixListener::bind(path)
        .map_err(|error| anyhow!("cannot listen on {}: {error}; choose another path", path.display()))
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
        match net::TcpListener::bind((address, port)) {
            Ok(socket) => {
                socket.set_nonblocking(true)?;
                port = socket.local_addr()?.port();
                sockets.push(TcpListener::from_std(socket)?);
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
