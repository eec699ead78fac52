//! The files that a client can read and write: the machine's own, and a few that the stub makes up.

use std::collections::HashMap;
use std::fs::{File, Metadata, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;

use gpu_target::shadow::elf;
use nix::errno::Errno;
use nix::sys::memfd::{MFdFlags, memfd_create};
use protocol_ext::files::FileSystem;

use crate::cuda::embedded;
use crate::cuda::publisher::interface::add_jit_symbols;
use crate::os::namespace::in_mount_namespace_of;
use crate::os::programs::find_program;
use crate::target::Debugger;

/// A client needs some program before it will look for others, and a dump has none.
pub const DUMP_PROGRAM: &str = "/warpstub/gpu-core-dump";
const JIT_LIBRARIES: &str = "/warpstub/jit/";
/// The stub needs descriptors of its own too.
const MAX_OPEN_FILES: usize = 16 * 1024;

pub(super) fn vdso_library(pid: i32) -> String {
    format!("/warpstub/{pid}/gpu-support.so")
}

/// The name of a library that has only the two symbols of a just-in-time compiler, at these addresses.
pub(super) fn jit_library([function, descriptor]: [u64; 2]) -> String {
    format!("{JIT_LIBRARIES}{function:x}-{descriptor:x}.so")
}

fn jit_library_at(path: &Path) -> Option<io::Result<Vec<u8>>> {
    let (function, descriptor) = path.to_str()?.strip_prefix(JIT_LIBRARIES)?.strip_suffix(".so")?.split_once('-')?;
    let [function, descriptor] = [function, descriptor].map(|digits| u64::from_str_radix(digits, 16).ok());
    let (mut sections, mut symbols) = Default::default();
    add_jit_symbols(&mut sections, &mut symbols, (function?, 1), descriptor?);
    Some(elf::File { sections, symbols, mapped_at: Some(0) }.write().map_err(io::Error::other))
}

pub fn dump_program() -> io::Result<Vec<u8>> {
    let sections = vec![elf::Section::code(".text", 0x1000, 1)];
    elf::File { sections, symbols: Vec::new(), mapped_at: None }.write().map_err(io::Error::other)
}

#[derive(Debug, Default)]
pub(super) struct Files {
    open: HashMap<u32, File>,
    viewer: Option<i32>,
    /// The client has fetched the dynamic linker, so it will fetch the other libraries too.
    has_served_library: bool,
    /// The shadows of the program that was last asked about.
    preview: Vec<Vec<u8>>,
}

pub(super) struct View<'a> {
    files: &'a mut Files,
    debugger: &'a Debugger,
}

impl Files {
    pub fn has_served_library(&self) -> bool {
        self.has_served_library
    }

    pub fn with<'a>(&'a mut self, debugger: &'a Debugger) -> View<'a> {
        View { files: self, debugger }
    }
}

impl View<'_> {
    /// `/warpstub/preview/N/PROGRAM` is a shadow of a program that has not started. The helper reads them from 0 up.
    fn preview(&mut self, path: &Path) -> Option<Vec<u8>> {
        let (number, program) = path.to_str()?.strip_prefix("/warpstub/preview/")?.split_once('/')?;
        if number == "0" && self.debugger.has_gpu() {
            let mut gpu = gpu_target::Gpu::default();
            // The user hears of a cubin that cannot be read when the program starts.
            embedded::expect_modules(&mut gpu, &find_program(program.as_ref()).ok()?);
            self.files.preview = gpu.shadows().map(Vec::from).collect();
        }
        self.files.preview.get(number.parse::<usize>().ok()?).cloned()
    }

    fn made_up_file(&mut self, path: &Path) -> Option<io::Result<Vec<u8>>> {
        if let Some(shadow) = self.preview(path) {
            return Some(Ok(shadow));
        }
        if let Some(library) = jit_library_at(path) {
            return Some(library);
        }
        if self.debugger.target().is_file() && path == Path::new(DUMP_PROGRAM) {
            return Some(dump_program());
        }
        if let Some(cuda) = self.debugger.cuda_processes().find(|cuda| path == Path::new(&vdso_library(cuda.pid()))) {
            return Some(Ok(cuda.publisher().vdso()?.image().into()));
        }
        // gdb looks the vDSO up in this one file. The process's other views of its mappings stay true.
        let is_its_map = |pid| path == Path::new(&format!("/proc/{pid}/task/{pid}/maps"));
        let cuda = self.debugger.cuda_processes().find(|cuda| is_its_map(cuda.pid()))?;
        let real = if self.debugger.target().is_file() { Ok(Vec::new()) } else { std::fs::read(path) };
        let line = cuda.publisher().vdso_in_place()?.mapping_line();
        Some(real.map(|real| [real, line.into()].concat()))
    }

    fn in_view<T: Send>(&self, work: impl FnOnce() -> io::Result<T> + Send) -> io::Result<T> {
        match self.files.viewer {
            Some(pid) => in_mount_namespace_of(pid, work),
            None => work(),
        }
    }

    fn file(&self, descriptor: u32) -> io::Result<&File> {
        Ok(self.files.open.get(&descriptor).ok_or(Errno::EBADF)?)
    }
}

impl FileSystem for View<'_> {
    fn view_as(&mut self, pid: Option<i32>) {
        self.files.viewer = pid;
    }

    fn open(&mut self, path: &Path, options: &mut OpenOptions) -> io::Result<u32> {
        if self.files.open.len() == MAX_OPEN_FILES {
            return Err(Errno::EMFILE.into());
        }
        self.files.has_served_library |=
            path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"ld-"));
        let file = match self.made_up_file(path).transpose()? {
            Some(contents) => {
                let mut file = File::from(memfd_create("warpstub", MFdFlags::MFD_CLOEXEC)?);
                file.write_all(&contents).map(|()| file)?
            }
            // Opening a FIFO would otherwise hang the stub.
            None => self.in_view(|| options.custom_flags(nix::libc::O_NONBLOCK).open(path))?,
        };
        let descriptor = std::os::fd::AsRawFd::as_raw_fd(&file) as u32;
        self.files.open.insert(descriptor, file);
        Ok(descriptor)
    }

    fn close(&mut self, descriptor: u32) -> io::Result<()> {
        Ok(self.files.open.remove(&descriptor).map(drop).ok_or(Errno::EBADF)?)
    }

    fn pread(&mut self, descriptor: u32, offset: u64, buffer: &mut [u8]) -> io::Result<usize> {
        self.file(descriptor)?.read_at(buffer, offset)
    }

    fn pwrite(&mut self, descriptor: u32, offset: u64, data: &[u8]) -> io::Result<usize> {
        self.file(descriptor)?.write_at(data, offset)
    }

    fn fstat(&mut self, descriptor: u32) -> io::Result<Metadata> {
        self.file(descriptor)?.metadata()
    }

    fn unlink(&mut self, path: &Path) -> io::Result<()> {
        self.in_view(|| std::fs::remove_file(path))
    }

    fn readlink(&mut self, path: &Path) -> io::Result<Vec<u8>> {
        self.in_view(|| std::fs::read_link(path)).map(|target| target.into_os_string().into_encoded_bytes())
    }
}
