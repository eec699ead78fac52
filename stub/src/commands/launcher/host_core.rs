//! The host's core file that goes with a GPU core dump. The client reads it by itself, once it has the program.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use object::elf::{ET_CORE, NT_FILE};
use object::read::elf::{FileHeader, ProgramHeader};

use crate::os::elf;

/// The first file that the process had mapped.
pub fn program_of(core: &Path) -> Result<PathBuf> {
    let found = elf::inspect(core, |elf| {
        let (endian, headers) = (elf.endian(), elf.elf_program_headers());
        let notes = headers.iter().filter_map(|header| header.notes(endian, elf.data()).ok()?);
        let files = notes.flatten().flatten().find(|note| note.n_type(endian) == NT_FILE)?.desc();
        // A count and a page size, three words for each mapping, and then their names.
        let count = usize::from_ne_bytes(*files.first_chunk()?);
        let name = files.get(count.checked_mul(24)?.checked_add(16)?..)?.split(|&byte| byte == 0).next()?;
        (elf.elf_header().e_type(endian) == ET_CORE).then(|| PathBuf::from(OsStr::from_bytes(name)))
    });
    let program =
        found.with_context(|| format!("{} is not a host core file; gdb's `gcore` writes one", core.display()))?;
    ensure!(program.is_file(), "{} is from {}, which is gone; put it back there", core.display(), program.display());
    Ok(program)
}
