//! The stub's end of the connection to a worker.

use std::io::{self, PipeReader, Read};
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::rc::Rc;
use std::time::{Duration, Instant};

use cuda_code::ids::Bank;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use serde::de::DeserializeOwned;
use serde_bytes::ByteBuf;

use super::api::slot;
use super::revisions::Revision;
use super::terms::{DEADLINE, introduction};
use super::wire::{self, Request};
use crate::device::interface::Device;
use crate::device::types::{Context, Event, Grid, Hardware, ModuleId, Residents, Slot, Space, Warp};
use crate::error::{Error, Result};
use crate::waiting;

/// A connection to a worker. The worker ends when the last clone is dropped.
#[derive(Debug, Clone)]
pub struct LiveDriver {
    worker: Rc<Worker>,
    version: [u32; 3],
    revision: Revision,
}

#[derive(Debug)]
struct Worker {
    /// The id by which the program knows it. In a container that is not the one by which the stub does.
    pid: u32,
    outer_pid: u32,
    channel: UnixStream,
    event_pipe: PipeReader,
}

/// A dump that the driver is writing. No other request may be made until it has been finished.
#[derive(Debug)]
#[must_use]
pub struct PendingDump<'a>(&'a LiveDriver);

impl PendingDump<'_> {
    /// Waits for the end, with no deadline, since writing out a GPU's memory rightly takes minutes.
    pub fn finish(self) -> Result<()> {
        self.0.receive(None)
    }
}

/// Reads the worker's answer, and gives the caller its turns while that is slow to come.
struct AnswerReader<'a> {
    channel: &'a UnixStream,
    limit: Option<Duration>,
}

impl Read for AnswerReader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let start = Instant::now();
        loop {
            waiting::give_turn();
            let is_in_time = self.limit.is_none_or(|limit| start.elapsed() < limit);
            match self.channel.read(buffer) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock && is_in_time => {}
                result => return result,
            }
        }
    }
}

impl LiveDriver {
    /// Starts `worker`, a command that calls `serve_as_worker`, and has it load `libcuda`.
    /// The caller reaps it, along with its other children.
    pub fn spawn(mut worker: Command, libcuda: &Path) -> Result<Self> {
        let start = move || {
            let ((channel, far_end), (event_pipe, event_writer)) = (UnixStream::pair()?, io::pipe()?);
            channel.set_read_timeout(Some(waiting::INTERVAL))?;
            fcntl(&event_pipe, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
            // In a group of its own it does not get the terminal's Ctrl-C.
            let pid = worker.stdin(OwnedFd::from(far_end)).stdout(event_writer).process_group(0).spawn()?.id();
            io::Result::Ok(Worker { pid, outer_pid: pid, channel, event_pipe })
        };
        let worker =
            { start }().map_err(|error| Error::Setup(format!("cannot start the driver's process: {error}")))?;
        let driver = Self { worker: Rc::new(worker), version: [0; 3], revision: Revision::default() };
        let (version, revision) = driver.call(Request::Open(libcuda.into()))?;
        Ok(Self { version, revision, ..driver })
    }

    /// The version of the driver's debugger interface: major, minor and revision.
    pub fn version(&self) -> [u32; 3] {
        self.version
    }

    /// The revision of the interface that is spoken, which may be older than the driver's own.
    pub fn revision(&self) -> Revision {
        self.revision
    }

    /// The process that hosts the driver's library.
    pub fn worker_pid(&self) -> u32 {
        self.worker.outer_pid
    }

    /// What to write into the program's `libcuda` before [`Self::start`].
    pub fn introduction(&self) -> [(&'static str, u32); 3] {
        introduction(self.worker.pid, self.revision)
    }

    /// Has the worker's copy of the driver read its environment, in which `variable` is set or not, and find no GPU.
    /// The worker can then be looked at, and is of no other use.
    pub fn start_without_gpu(&self, variable: &str, is_set: bool) -> Result<()> {
        self.call(Request::StartWithoutGpu(variable.into(), is_set))
    }

    /// Notes that the command has handed its work to a process in a container. This must come before any clone.
    pub fn note_worker_ids(&mut self, outside: u32, inside: u32) {
        if let Some(worker) = Rc::get_mut(&mut self.worker) {
            (worker.outer_pid, worker.pid) = (outside, inside);
        }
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
    pub fn poll_fd(&self) -> BorrowedFd<'_> {
        self.worker.event_pipe.as_fd()
    }

    /// The earlier name of [`Self::poll_fd`].
    pub fn doorbell(&self) -> BorrowedFd<'_> {
        self.poll_fd()
    }

    /// Starts a core dump of the halted devices. A light one has no memory.
    pub fn start_dump(&self, path: &Path, is_light: bool) -> Result<PendingDump<'_>> {
        self.revision.require(slot::generateCoredump, "a core dump of a running program")?;
        self.send(&Request::WriteDump(path.into(), is_light)).map(|()| PendingDump(self))
    }

    /// Is readable once a [`PendingDump`] can be finished without waiting.
    pub fn answer_fd(&self) -> BorrowedFd<'_> {
        self.worker.channel.as_fd()
    }

    fn call<T: DeserializeOwned>(&self, request: Request) -> Result<T> {
        let _span = tracing::debug_span!("driver", ?request).entered();
        self.send(&request)?;
        self.receive(Some(DEADLINE))
    }

    fn send(&self, request: &Request) -> Result<()> {
        tracing::debug!("asked");
        wire::send(&self.worker.channel, request).map_err(|error| self.lose_worker(&error))
    }

    fn receive<T: DeserializeOwned>(&self, limit: Option<Duration>) -> Result<T> {
        let (reader, start) = (AnswerReader { channel: &self.worker.channel, limit }, Instant::now());
        let answer: Result<T> = wire::receive(reader).map_err(|error| self.lose_worker(&error))?;
        tracing::debug!(microseconds = start.elapsed().as_micros(), "answered");
        answer.inspect_err(|error| tracing::debug!(%error, "refused"))
    }

    fn lose_worker(&self, error: &io::Error) -> Error {
        // A late answer must not be taken for the next request's.
        let _ = self.worker.channel.shutdown(std::net::Shutdown::Both);
        Error::Lost(match error.kind() {
            io::ErrorKind::WouldBlock => format!("it did not answer in {} s", DEADLINE.as_secs()),
            io::ErrorKind::InvalidData => format!("its answer makes no sense: {error}"),
            _ => "the process that hosts it has ended".into(),
        })
    }
}

impl Device for LiveDriver {
    fn hardware(&mut self) -> Result<Vec<Hardware>> {
        self.call(Request::Hardware)
    }
    fn events(&mut self) -> Result<Vec<Event>> {
        while (&self.worker.event_pipe).read(&mut [0; 256]).is_ok_and(|count| count > 0) {}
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
    fn parent_grid(&mut self, device: u32, grid: u64) -> Result<Option<u64>> {
        self.call(Request::ParentGrid(device, grid))
    }
    fn shared_size(&mut self, slot: Slot) -> Result<u32> {
        self.call(Request::SharedSize(slot))
    }
    fn constant_bank(&mut self, device: u32, grid: u64, bank: u32) -> Result<Range<u64>> {
        self.call(Request::ConstantBank(device, grid, bank))
    }
    fn write_dump(&mut self, path: &Path, is_light: bool) -> Result<()> {
        self.start_dump(path, is_light)?.finish()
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
