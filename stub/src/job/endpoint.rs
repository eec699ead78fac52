//! Where a rank's stub can be reached: a file for each rank, in a folder that all the nodes see.

use std::io::Write;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

const VERSION: u32 = 1;

#[derive(Debug, Serialize, Deserialize)]
pub struct Published {
    version: u32,
    pub rank: u32,
    pub host: String,
    pub pid: i32,
    pub socket: PathBuf,
}

pub fn file_of(folder: &Path, rank: u32) -> PathBuf {
    folder.join(format!("rank-{rank}.json"))
}

impl Published {
    pub fn new(rank: u32, pid: i32, socket: PathBuf) -> Self {
        Self { version: VERSION, rank, host: crate::host::procfs::host_name(), pid, socket }
    }

    pub fn write(&self, folder: &Path) -> Result<()> {
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        writeln!(file, "{}", serde_json::to_string(self)?)?;
        Ok(file.persist(file_of(folder, self.rank)).map(drop)?)
    }

    pub fn read(folder: &Path, rank: u32) -> Result<Self> {
        let path = file_of(folder, rank);
        let advice = || {
            format!("rank {rank} is not in {}; start the job's program through `warpstub rank --job`", folder.display())
        };
        let found: Self = serde_json::from_slice(&std::fs::read(&path).ok().with_context(advice)?)
            .with_context(|| format!("{} is damaged", path.display()))?;
        ensure!(found.version == VERSION, "{} is from another version of warpstub; use that one", path.display());
        // These go into a script for gdb.
        let is_plain = |text: &str| !text.contains(char::is_control);
        ensure!(is_plain(&found.host) && found.socket.to_str().is_some_and(is_plain), "{} is damaged", path.display());
        Ok(found)
    }
}

/// Joins standard input and output to a socket, for a client that comes through ssh.
pub fn relay(socket: &Path) -> Result<()> {
    let stream = UnixStream::connect(socket)
        .with_context(|| format!("cannot reach {}; has the rank ended?", socket.display()))?;
    let own = |stream: std::os::fd::BorrowedFd| stream.try_clone_to_owned().map(std::fs::File::from);
    let (mut input, mut output, mut sender) = (
        own(std::os::fd::AsFd::as_fd(&std::io::stdin()))?,
        own(std::os::fd::AsFd::as_fd(&std::io::stdout()))?,
        stream.try_clone()?,
    );
    std::thread::spawn(move || (pump(&mut input, &mut sender), sender.shutdown(std::net::Shutdown::Write)));
    Ok(pump(&mut &stream, &mut output)?)
}

/// Unlike `io::copy`, which may splice, it never holds bytes back.
fn pump(from: &mut impl std::io::Read, to: &mut impl Write) -> std::io::Result<()> {
    let mut buffer = vec![0; 64 * 1024];
    while let count @ 1.. = from.read(&mut buffer)? {
        to.write_all(&buffer[..count])?;
    }
    Ok(())
}
