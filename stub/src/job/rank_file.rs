//! Where a rank's stub can be reached: a file for each rank, in a folder that all the nodes see.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

const VERSION: u32 = 1;

#[derive(Debug, Serialize, Deserialize)]
pub struct RankFile {
    version: u32,
    pub rank: u32,
    pub host: String,
    pub pid: i32,
    pub socket: PathBuf,
}

pub fn file_of(folder: &Path, rank: u32) -> PathBuf {
    folder.join(format!("rank-{rank}.json"))
}

impl RankFile {
    pub fn new(rank: u32, pid: i32, socket: PathBuf) -> Self {
        Self { version: VERSION, rank, host: crate::os::procfs::host_name(), pid, socket }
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
        // The path goes into a script for gdb, which takes one that starts with `|` for a command.
        let is_one_line = |text: &str| !text.contains(char::is_control);
        let is_path = found.socket.is_absolute() && found.socket.to_str().is_some_and(is_one_line);
        ensure!(is_one_line(&found.host) && is_path, "{} is damaged", path.display());
        Ok(found)
    }
}
