//! The live driver.
//!
//! Its library serves one program per process, and can hang or crash. So it is loaded in a worker process, one for each
//! debugged process, and [`LiveDriver`] forwards to that.

mod api;
mod device_info;
mod driver;
mod wire;
mod worker;

use std::io::{self, PipeReader, Read};
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::rc::Rc;
use std::time::{Duration, Instant};

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use serde::de::DeserializeOwned;
use serde_bytes::ByteBuf;
use wire::Request;
pub use worker::serve_as_worker;

use super::{Bank, Context, Device, Event, Grid, Hardware, ModuleId, Residents, Slot, Space, Warp};
use crate::{Error, Result};

const REVISION: u32 = 163;
/// The slowest call that is known to end, stopping a full GPU, takes under a second.
const DEADLINE: Duration = Duration::from_secs(20);

/// Lazy loading, suspend events, exceptions of exited warps, and no context push and pop events.
pub const CAPABILITIES: u32 = 0xf;

/// The values of `CUDBGResult` that callers act on.
#[allow(missing_docs)]
pub mod code {
    pub const UNINITIALIZED: u32 = 0x05;
    pub const SUSPENDED_DEVICE: u32 = 0x0f;
    pub const RUNNING_DEVICE: u32 = 0x10;
    pub const NO_EVENT_AVAILABLE: u32 = 0x16;
    pub const ATTACH_NOT_POSSIBLE: u32 = 0x28;
    pub const WARP_RESUME_NOT_POSSIBLE: u32 = 0x29;
}

/// A `CUDBGResult` in words.
pub fn explain(code: u32) -> String {
    let meaning = match code {
        0x04 | 0x08 | 0x12 => "the address or argument is not valid",
        code::UNINITIALIZED => "the program's side of the debugger interface has not started",
        0x0b => {
            "a GPU here cannot be debugged; hide it with CUDA_VISIBLE_DEVICES, or under MIG name one instance there"
        }
        0x0d | 0x0e => "that warp or lane has exited",
        0x13 | 0x20 => "libcuda and libcudadebugger do not match; reinstall the driver",
        0x14 | 0x1c => "it could not reach the program; both need the same user, TMPDIR and pid namespace",
        0x17 | 0x18 => "the GPU drives a display with a watchdog; use another GPU",
        0x27 => "no GPU is visible; check nvidia-smi and CUDA_VISIBLE_DEVICES",
        code::ATTACH_NOT_POSSIBLE => "attaching is not possible; under MPS, run the program without it",
        0x2e => "this GPU does not support that in its present mode, such as MIG, vGPU or confidential computing",
        _ => "an internal error",
    };
    format!("{meaning} (code {code:#x})")
}

/// The variables, in the program's `libcuda` and in the worker's, that say who the debugger is.
fn introduction(worker: u32) -> [(&'static str, u32); 3] {
    [("cudbgApiClientPid", worker), ("cudbgApiClientRevision", REVISION), ("cudbgSessionId", 0)]
}

/// A connection to a worker. The worker ends when the last clone is dropped.
#[derive(Debug, Clone)]
pub struct LiveDriver {
    worker: Rc<Worker>,
    version: [u32; 3],
}

#[derive(Debug)]
struct Worker {
    pid: u32,
    channel: UnixStream,
    doorbell: PipeReader,
}

impl LiveDriver {
    /// Starts `worker`, a command that calls [`serve_as_worker`], and has it load `libcuda`.
    /// The caller reaps it, along with its other children.
    pub fn spawn(mut worker: Command, libcuda: &Path) -> Result<Self> {
        let start = move || {
            let ((channel, far_end), (doorbell, ringer)) = (UnixStream::pair()?, io::pipe()?);
            channel.set_read_timeout(Some(DEADLINE))?;
            fcntl(&doorbell, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
            // In a group of its own it does not get the terminal's Ctrl-C.
            let pid = worker.stdin(OwnedFd::from(far_end)).stdout(ringer).process_group(0).spawn()?.id();
            io::Result::Ok(Worker { pid, channel, doorbell })
        };
        let worker =
            { start }().map_err(|error| Error::Setup(format!("cannot start the driver's process: {error}")))?;
        let driver = Self { worker: Rc::new(worker), version: [0; 3] };
        Ok(Self { version: driver.call(Request::Open(libcuda.into()))?, ..driver })
    }

    /// The version of the driver's debugger interface: major, minor and revision.
    pub fn version(&self) -> [u32; 3] {
        self.version
    }

    /// The process that hosts the driver's library.
    pub fn worker_pid(&self) -> u32 {
        self.worker.pid
    }

    /// What to write into the program's `libcuda` before [`Self::start`].
    pub fn introduction(&self) -> [(&'static str, u32); 3] {
        introduction(self.worker.pid)
    }

    /// Connects to the program.
    pub fn start(&self) -> Result<()> {
        self.call(Request::Start)
    }

    /// Asks for the clean-up that ends in [`Event::Detached`].
    pub fn prepare_detach(&self, resume_flag: u32) -> Result<()> {
        self.call(Request::PrepareDetach(resume_flag))
    }

    /// Disconnects from the program.
    pub fn finish(&self) -> Result<()> {
        self.call(Request::Finish)
    }

    /// Readable when there are events, or when the worker has died.
    pub fn doorbell(&self) -> BorrowedFd<'_> {
        self.worker.doorbell.as_fd()
    }

    fn call<T: DeserializeOwned>(&self, request: Request) -> Result<T> {
        tracing::debug!(?request, "driver");
        let (channel, start) = (&self.worker.channel, Instant::now());
        let answer: Result<T> =
            wire::send(channel, &request).and_then(|()| wire::receive(channel)).map_err(|error| {
                // A late answer must not be taken for the next request's.
                let _ = channel.shutdown(std::net::Shutdown::Both);
                Error::Lost(match error.kind() {
                    io::ErrorKind::WouldBlock => format!("it did not answer in {} s", DEADLINE.as_secs()),
                    _ => "the process that hosts it has ended".into(),
                })
            })?;
        tracing::debug!(microseconds = start.elapsed().as_micros(), "answered");
        answer.inspect_err(|error| tracing::debug!(%error, "driver"))
    }
}

impl Device for LiveDriver {
    fn hardware(&mut self) -> Result<Vec<Hardware>> {
        self.call(Request::Hardware)
    }
    fn events(&mut self) -> Result<Vec<Event>> {
        while (&self.worker.doorbell).read(&mut [0; 256]).is_ok_and(|count| count > 0) {}
        self.call(Request::Events)
    }
    fn acknowledge(&mut self) -> Result<()> {
        self.call(Request::Acknowledge)
    }
    fn image(&mut self, module: ModuleId, relocated: bool) -> Result<Vec<u8>> {
        self.call(Request::Image(module, relocated)).map(ByteBuf::into_vec)
    }
    fn residents(&mut self) -> Result<Residents> {
        self.call(Request::Residents)
    }
    fn warp(&mut self, slot: Slot) -> Result<Option<Warp>> {
        self.call(Request::Warp(slot))
    }
    fn grid(&mut self, device: u32, grid: u64) -> Result<Grid> {
        self.call(Request::Grid(device, grid))
    }
    fn contexts(&mut self) -> Result<Vec<Context>> {
        self.call(Request::Contexts)
    }
    fn shared_size(&mut self, slot: Slot) -> Result<u32> {
        self.call(Request::SharedSize(slot))
    }
    fn constant_bank(&mut self, device: u32, grid: u64, bank: u32) -> Result<Range<u64>> {
        self.call(Request::ConstantBank(device, grid, bank))
    }
    fn write_dump(&mut self, path: &Path, is_light: bool) -> Result<()> {
        // Writing out a GPU's memory rightly takes minutes.
        let _ = self.worker.channel.set_read_timeout(None);
        let written = self.call(Request::WriteDump(path.into(), is_light));
        let _ = self.worker.channel.set_read_timeout(Some(DEADLINE));
        written
    }
    fn registers(&mut self, slot: Slot, lane: u32, bank: Bank) -> Result<Vec<u32>> {
        self.call(Request::Registers(slot, lane, bank))
    }
    fn return_addresses(&mut self, slot: Slot, lane: u32) -> Result<Vec<u64>> {
        self.call(Request::ReturnAddresses(slot, lane))
    }
    fn read(&mut self, space: Space, address: u64, length: usize) -> Result<Vec<u8>> {
        self.call(Request::Read(space, address, length)).map(ByteBuf::into_vec)
    }
    fn write(&mut self, space: Space, address: u64, data: &[u8]) -> Result<()> {
        self.call(Request::Write(space, address, ByteBuf::from(data)))
    }
    fn write_register(&mut self, slot: Slot, lane: u32, bank: Bank, index: u32, value: u32) -> Result<()> {
        self.call(Request::WriteRegister(slot, lane, bank, index, value))
    }
    fn halt(&mut self) -> Result<()> {
        self.call(Request::Halt)
    }
    fn resume(&mut self) -> Result<()> {
        self.call(Request::Resume)
    }
    fn set_breakpoints(&mut self, breakpoints: &[(u32, u64)]) -> Result<()> {
        self.call(Request::SetBreakpoints(breakpoints.to_vec()))
    }
    fn step(&mut self, slot: Slot) -> Result<bool> {
        self.call(Request::Step(slot))
    }
    fn run_until(&mut self, slots: &[Slot], pc: u64, may_spin: bool) -> Result<bool> {
        self.call(Request::RunUntil(slots.to_vec(), pc, may_spin))
    }
}
