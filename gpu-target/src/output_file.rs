//! Writing a file that the user has named, so that a failure leaves what was there and a success leaves its kind.

use std::fs::{self, File, Metadata, Permissions};
use std::io::{self, ErrorKind, Seek, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use nix::unistd::{AccessFlags, access};
use tempfile::NamedTempFile;

/// Who may read a file that did not exist before. One that did keeps its mode.
#[derive(Debug, Clone, Copy)]
pub enum Readers {
    /// The file holds a program's memory.
    Owner,
    /// The umask decides.
    Usual,
}

/// A draft, which reaches its destination only when it is whole.
#[derive(Debug)]
pub struct OutputFile {
    draft: NamedTempFile,
    destination: PathBuf,
    /// Otherwise the draft is copied, because a new file could not stand for what is there.
    is_renamed: bool,
}

impl OutputFile {
    /// Fails if the path cannot be written. Nothing at the path is opened or changed yet.
    pub fn create(path: &Path, readers: Readers) -> io::Result<Self> {
        let destination = std::path::absolute(path)?;
        if destination.is_dir() || destination.as_os_str().as_encoded_bytes().ends_with(b"/") {
            return Err(io::Error::new(ErrorKind::IsADirectory, "it is a directory; name a file in it"));
        }
        let folder = destination.with_file_name("");
        match destination.metadata() {
            Ok(existing) => Self::over(destination, &existing),
            Err(error) if error.kind() != ErrorKind::NotFound => Err(error),
            Err(_) if destination.is_symlink() => Self::create(&folder.join(destination.read_link()?), readers),
            Err(_) => {
                let mode = Permissions::from_mode(match readers {
                    Readers::Owner => 0o600,
                    Readers::Usual => 0o666,
                });
                // The library's own message names the draft, which means nothing to the user.
                let draft = tempfile::Builder::new().permissions(mode).tempfile_in(folder);
                let draft = draft.map_err(|error| match error.kind() {
                    ErrorKind::NotFound => io::Error::new(ErrorKind::NotFound, "its folder does not exist"),
                    kind => kind.into(),
                })?;
                Ok(Self { draft, destination, is_renamed: true })
            }
        }
    }

    fn over(destination: PathBuf, existing: &Metadata) -> io::Result<Self> {
        let is_own_stream = own_stream(existing).is_some();
        if !is_own_stream {
            access(&destination, AccessFlags::W_OK)?;
            if existing.file_type().is_socket() {
                return Err(io::Error::other("it is a socket; name a file"));
            }
        }
        if existing.is_file()
            && existing.nlink() == 1
            && !is_own_stream
            && let Ok(original) = destination.canonicalize()
            && let Ok(draft) = NamedTempFile::new_in(original.with_file_name(""))
        {
            let made = draft.as_file().metadata()?;
            let is_renamed = (made.dev(), made.uid(), made.gid()) == (existing.dev(), existing.uid(), existing.gid())
                && draft.as_file().set_permissions(existing.permissions()).is_ok();
            return Ok(Self { draft, destination: original, is_renamed });
        }
        Ok(Self { draft: NamedTempFile::new()?, destination, is_renamed: false })
    }

    /// Where another process can write the draft.
    pub fn draft_path(&self) -> &Path {
        self.draft.path()
    }

    /// Delivers the draft, and returns its size. A FIFO makes this wait for a reader.
    pub fn finish(mut self) -> io::Result<u64> {
        if self.is_renamed {
            return Ok(self.draft.persist(&self.destination)?.metadata()?.len());
        }
        let stream = fs::metadata(&self.destination).ok().and_then(|existing| own_stream(&existing));
        let mut destination = stream.map_or_else(|| File::create(&self.destination), Ok)?;
        self.draft.rewind()?;
        io::copy(self.draft.as_file_mut(), &mut destination)
    }
}

impl Write for OutputFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.draft.as_file_mut().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.draft.flush()
    }
}

/// Standard output or error, if that is this file. Opening `/dev/stdout` anew would erase what a log already holds.
fn own_stream(file: &Metadata) -> Option<File> {
    let streams = [io::stdout().as_fd().try_clone_to_owned(), io::stderr().as_fd().try_clone_to_owned()];
    let is_same = |own: Metadata| (own.dev(), own.ino()) == (file.dev(), file.ino());
    streams.into_iter().flatten().map(File::from).find(|stream| stream.metadata().is_ok_and(is_same))
}
