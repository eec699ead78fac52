//! `warpstub relay`: joins standard input and output to a rank's socket, for a client that comes through ssh.

use std::fs::File;
use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;

use anyhow::{Context, Result};

pub fn run(socket: &Path) -> Result<()> {
    let stream = UnixStream::connect(socket)
        .with_context(|| format!("cannot reach {}; has the rank ended?", socket.display()))?;
    let unbuffered = |stream: BorrowedFd| stream.try_clone_to_owned().map(File::from);
    let (mut input, mut output) = (unbuffered(io::stdin().as_fd())?, unbuffered(io::stdout().as_fd())?);
    let mut sender = stream.try_clone()?;
    std::thread::spawn(move || (copy(&mut input, &mut sender), sender.shutdown(Shutdown::Write)));
    Ok(copy(&mut &stream, &mut output)?)
}

/// Unlike `io::copy`, which may splice, this never holds bytes back.
fn copy(from: &mut impl Read, to: &mut impl Write) -> io::Result<()> {
    let mut buffer = vec![0; 64 * 1024];
    while let count @ 1.. = from.read(&mut buffer)? {
        to.write_all(&buffer[..count])?;
    }
    Ok(())
}
