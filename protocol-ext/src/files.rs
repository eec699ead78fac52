//! File transfer (`vFile`). The gdbstub crate parses and answers most of these packets; a [`FileSystem`] does the work.
//!
//! gdbstub ends its session at the first bad packet, so each packet gets a session of its own, in memory.

use std::convert::Infallible;
use std::fs::{Metadata, OpenOptions};
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;

use gdbstub::arch::{Arch, Registers};
use gdbstub::conn::Connection;
use gdbstub::stub::GdbStubBuilder;
use gdbstub::stub::state_machine::GdbStubStateMachine;
use gdbstub::target::ext::base::BaseOps;
use gdbstub::target::ext::base::singlethread::SingleThreadBase;
use gdbstub::target::ext::host_io::{
    self as io_ext, HostIoErrno, HostIoError, HostIoOpenFlags, HostIoOpenMode, HostIoResult,
};
use gdbstub::target::{Target, TargetError, TargetResult};

use crate::{Malformed, frame, text};

/// The most bytes in one read. Escaping can double them, and the reply must still fit a packet.
const MAX_READ: usize = frame::MAX_PACKET / 2 - 16;

const OPERATIONS: [&[u8]; 7] = [b"open", b"close", b"pwrite", b"fstat", b"unlink", b"readlink", b"setfs"];

/// The files that a client can reach. Methods are named after their system calls.
#[allow(missing_docs)]
pub trait FileSystem {
    /// Later paths are as this process sees them, or as the stub does.
    fn view_as(&mut self, pid: Option<i32>);
    fn open(&mut self, path: &Path, options: &mut OpenOptions) -> io::Result<u32>;
    fn close(&mut self, descriptor: u32) -> io::Result<()>;
    fn pread(&mut self, descriptor: u32, offset: u64, buffer: &mut [u8]) -> io::Result<usize>;
    fn pwrite(&mut self, descriptor: u32, offset: u64, data: &[u8]) -> io::Result<usize>;
    fn fstat(&mut self, descriptor: u32) -> io::Result<Metadata>;
    fn unlink(&mut self, path: &Path) -> io::Result<()>;
    fn readlink(&mut self, path: &Path) -> io::Result<Vec<u8>>;
}

/// Answers `vFile` packets.
#[derive(Debug)]
pub struct FileService {
    packet_buffer: Vec<u8>,
}

impl Default for FileService {
    fn default() -> Self {
        Self { packet_buffer: vec![0; frame::MAX_PACKET + 4] }
    }
}

impl FileService {
    /// The reply to `packet`.
    pub fn answer(&mut self, packet: &[u8], files: &mut dyn FileSystem) -> Result<Vec<u8>, Malformed> {
        // gdbstub writes a byte at a time, which is too slow for whole libraries.
        if let Some(arguments) = packet.strip_prefix(b"vFile:pread:") {
            return self.read(arguments, files);
        }
        // gdbstub matches names by prefix, so it sees only the ones that it knows.
        if !packet.split(|&byte| byte == b':').nth(1).is_some_and(|operation| OPERATIONS.contains(&operation)) {
            return Ok(Vec::new());
        }
        let refused = Malformed("a valid vFile request");
        let (mut target, mut output) = (Adapter(files), Vec::new());
        let stub = GdbStubBuilder::new(Output(&mut output)).with_packet_buffer(&mut self.packet_buffer).build();
        let mut state = stub.ok().and_then(|stub| stub.run_state_machine(&mut target).ok()).ok_or(refused.clone())?;
        for byte in frame::packet(packet) {
            let GdbStubStateMachine::Idle(idle) = state else { return Err(refused) };
            state = idle.incoming_data(&mut target, byte).map_err(|_| refused.clone())?;
        }
        drop(state);
        // What is left of `+$payload#xx`.
        output.get(2..output.len().saturating_sub(3)).map(<[u8]>::to_vec).ok_or(refused)
    }

    fn read(&mut self, arguments: &[u8], files: &mut dyn FileSystem) -> Result<Vec<u8>, Malformed> {
        let (descriptor, rest) = text::split(arguments, b',')?;
        let (count, offset): (usize, u64) = text::pair(rest)?;
        let buffer = &mut self.packet_buffer[..count.min(MAX_READ)];
        Ok(match files.pread(text::number(descriptor)?, offset, buffer).map_err(errno) {
            Ok(count) => {
                let mut reply = format!("F{count:x};").into_bytes();
                frame::escape_with_runs(&buffer[..count], &mut reply);
                reply
            }
            Err(HostIoError::Errno(code)) => format!("F-1,{:x}", code as u32).into_bytes(),
            Err(HostIoError::Fatal(never)) => match never {},
        })
    }
}

struct Output<'a>(&'a mut Vec<u8>);

impl Connection for Output<'_> {
    type Error = Infallible;

    fn write(&mut self, byte: u8) -> Result<(), Infallible> {
        self.0.push(byte);
        Ok(())
    }

    fn flush(&mut self) -> Result<(), Infallible> {
        Ok(())
    }
}

/// gdbstub wants an architecture and a thread, though no packet that it is shown needs either.
#[derive(Debug, Default, Clone, PartialEq)]
struct NoMachine;

impl Arch for NoMachine {
    type Usize = u64;
    type Registers = Self;
    type BreakpointKind = usize;
    type RegId = ();
}

impl Registers for NoMachine {
    type ProgramCounter = u64;

    fn pc(&self) -> u64 {
        0
    }

    fn gdb_serialize(&self, _: impl FnMut(Option<u8>)) {}

    fn gdb_deserialize(&mut self, _: &[u8]) -> Result<(), ()> {
        Err(())
    }
}

struct Adapter<'a>(&'a mut dyn FileSystem);

impl Target for Adapter<'_> {
    type Arch = NoMachine;
    type Error = Infallible;

    fn base_ops(&mut self) -> BaseOps<'_, NoMachine, Infallible> {
        BaseOps::SingleThread(self)
    }

    fn support_host_io(&mut self) -> Option<io_ext::HostIoOps<'_, Self>> {
        Some(self)
    }

    fn guard_rail_implicit_sw_breakpoints(&self) -> bool {
        true
    }

    fn use_rle(&self) -> bool {
        false
    }
}

impl SingleThreadBase for Adapter<'_> {
    fn read_registers(&mut self, _: &mut NoMachine) -> TargetResult<(), Self> {
        Err(TargetError::NonFatal)
    }

    fn write_registers(&mut self, _: &NoMachine) -> TargetResult<(), Self> {
        Err(TargetError::NonFatal)
    }

    fn read_addrs(&mut self, _: u64, _: &mut [u8]) -> TargetResult<usize, Self> {
        Err(TargetError::NonFatal)
    }

    fn write_addrs(&mut self, _: u64, _: &[u8]) -> TargetResult<(), Self> {
        Err(TargetError::NonFatal)
    }
}

macro_rules! supports {
    ($($method:ident: $operations:ident),*) => {$(
        fn $method(&mut self) -> Option<io_ext::$operations<'_, Self>> {
            Some(self)
        }
    )*};
}

impl io_ext::HostIo for Adapter<'_> {
    supports!(
        support_open: HostIoOpenOps, support_close: HostIoCloseOps,
        support_pwrite: HostIoPwriteOps, support_fstat: HostIoFstatOps, support_unlink: HostIoUnlinkOps,
        support_readlink: HostIoReadlinkOps, support_setfs: HostIoSetfsOps
    );
}

impl io_ext::HostIoSetfs for Adapter<'_> {
    fn setfs(&mut self, view: io_ext::FsKind) -> HostIoResult<(), Self> {
        self.0.view_as(match view {
            io_ext::FsKind::Stub => None,
            io_ext::FsKind::Pid(pid) => pid.get().try_into().ok(),
        });
        Ok(())
    }
}

impl io_ext::HostIoOpen for Adapter<'_> {
    fn open(&mut self, name: &[u8], flags: HostIoOpenFlags, mode: HostIoOpenMode) -> HostIoResult<u32, Self> {
        let has = |flag| flags.contains(flag);
        let mut options = OpenOptions::new();
        options
            .read(!has(HostIoOpenFlags::O_WRONLY))
            .write(has(HostIoOpenFlags::O_WRONLY) || has(HostIoOpenFlags::O_RDWR))
            .append(has(HostIoOpenFlags::O_APPEND))
            .truncate(has(HostIoOpenFlags::O_TRUNC))
            .create(has(HostIoOpenFlags::O_CREAT))
            .create_new(has(HostIoOpenFlags::O_CREAT | HostIoOpenFlags::O_EXCL))
            .mode(mode.bits() & 0o777);
        self.0.open(path(name), &mut options).map_err(errno)
    }
}

impl io_ext::HostIoClose for Adapter<'_> {
    fn close(&mut self, descriptor: u32) -> HostIoResult<(), Self> {
        self.0.close(descriptor).map_err(errno)
    }
}

impl io_ext::HostIoPwrite for Adapter<'_> {
    fn pwrite(&mut self, descriptor: u32, offset: u64, data: &[u8]) -> HostIoResult<u64, Self> {
        self.0.pwrite(descriptor, offset, data).map(|count| count as u64).map_err(errno)
    }
}

impl io_ext::HostIoFstat for Adapter<'_> {
    fn fstat(&mut self, descriptor: u32) -> HostIoResult<io_ext::HostIoStat, Self> {
        let status = self.0.fstat(descriptor).map_err(errno)?;
        // The protocol's fields are narrower than Linux's.
        Ok(io_ext::HostIoStat {
            st_dev: status.dev() as u32,
            st_ino: status.ino() as u32,
            st_mode: HostIoOpenMode::from_bits_truncate(status.mode()),
            st_nlink: status.nlink() as u32,
            st_uid: status.uid(),
            st_gid: status.gid(),
            st_rdev: status.rdev() as u32,
            st_size: status.size(),
            st_blksize: status.blksize(),
            st_blocks: status.blocks(),
            st_atime: status.atime() as u32,
            st_mtime: status.mtime() as u32,
            st_ctime: status.ctime() as u32,
        })
    }
}

impl io_ext::HostIoUnlink for Adapter<'_> {
    fn unlink(&mut self, name: &[u8]) -> HostIoResult<(), Self> {
        self.0.unlink(path(name)).map_err(errno)
    }
}

impl io_ext::HostIoReadlink for Adapter<'_> {
    fn readlink(&mut self, name: &[u8], buffer: &mut [u8]) -> HostIoResult<usize, Self> {
        let target = self.0.readlink(path(name)).map_err(errno)?;
        buffer.get_mut(..target.len()).ok_or(HostIoError::Errno(HostIoErrno::ENAMETOOLONG))?.copy_from_slice(&target);
        Ok(target.len())
    }
}

fn path(name: &[u8]) -> &Path {
    Path::new(<std::ffi::OsStr as std::os::unix::ffi::OsStrExt>::from_bytes(name))
}

/// gdbstub's own conversion knows five errors, and calls "permission denied" EPERM.
fn errno(error: io::Error) -> HostIoError<Infallible> {
    use HostIoErrno::*;
    const LINUX_ENAMETOOLONG: i32 = 36;
    let same_on_linux = [
        EPERM, ENOENT, EINTR, EIO, EBADF, EACCES, EFAULT, EBUSY, EEXIST, ENODEV, ENOTDIR, EISDIR, EINVAL, ENFILE,
        EMFILE, EFBIG, ENOSPC, ESPIPE, EROFS,
    ];
    let numbers = [1, 2, 4, 5, 9, 13, 14, 16, 17, 19, 20, 21, 22, 23, 24, 27, 28, 29, 30];
    match error.raw_os_error() {
        None => error.into(),
        Some(LINUX_ENAMETOOLONG) => HostIoError::Errno(ENAMETOOLONG),
        Some(code) => HostIoError::Errno(
            numbers
                .into_iter()
                .zip(same_on_linux)
                .find(|(number, _)| *number == code)
                .map_or(EUNKNOWN, |(_, name)| name),
        ),
    }
}
