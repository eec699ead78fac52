//! The worker process: it hosts the driver's library, and answers the stub.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{SigSet, Signal, raise};
use serde_bytes::ByteBuf;

use super::api::Api;
use super::driver::Driver;
use super::wire::{Request, receive, send};
use crate::device::interface::Device;

/// Serves requests on standard input, which is a socket. Standard output is the pipe that announces events.
pub fn serve_as_worker() -> io::Result<()> {
    let channel = &*Box::leak(Box::new(UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?)));
    let event_pipe = &*Box::leak(Box::new(File::from(io::stdout().as_fd().try_clone_to_owned()?)));
    fcntl(event_pipe, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
    nix::unistd::dup2_stdout(io::stderr())?;
    // The stub cancels a dump by limiting the size of files.
    SigSet::from(Signal::SIGXFSZ).thread_block()?;
    std::thread::spawn(|| exit_on_hangup(channel));

    let Request::Open(libcuda) = receive(channel)? else { return Err(io::ErrorKind::InvalidInput.into()) };
    let api = Api::open(&libcuda);
    send(channel, &api.as_ref().map(|api| (api.version, api.revision)))?;
    let Ok(mut driver) = api.map(Driver::new) else { return Ok(()) };
    while let Ok(request) = receive(channel) {
        match request {
            Request::Open(_) => Err(io::ErrorKind::InvalidInput.into()),
            Request::StartWithoutGpu(name, is_set) => send(channel, &driver.api.start_without_gpu(&name, is_set)),
            Request::Start => send(channel, &driver.start(event_pipe)),
            Request::PrepareDetach(flag) => send(channel, &driver.prepare_detach(flag)),
            Request::Finish => send(channel, &driver.api.finish()),
            Request::Hardware => send(channel, &driver.hardware()),
            Request::Events => send(channel, &driver.events()),
            Request::Acknowledge => send(channel, &driver.acknowledge()),
            Request::Image(module, relocated) => send(channel, &driver.image(module, relocated).map(ByteBuf::from)),
            Request::Residents => send(channel, &driver.residents()),
            Request::Warp(slot) => send(channel, &driver.warp(slot)),
            Request::Grid(device, grid) => send(channel, &driver.grid(device, grid)),
            Request::ParentGrid(device, grid) => send(channel, &driver.parent_grid(device, grid)),
            Request::Contexts => send(channel, &driver.contexts()),
            Request::SharedSize(slot) => send(channel, &driver.shared_size(slot)),
            Request::ConstantBank(device, grid, bank) => send(channel, &driver.constant_bank(device, grid, bank)),
            Request::WriteDump(path, is_light) => send(channel, &driver.write_dump(&path, is_light)),
            Request::Registers(slot, lane, bank) => send(channel, &driver.registers(slot, lane, bank)),
            Request::ReturnAddresses(slot, lane) => send(channel, &driver.return_addresses(slot, lane)),
            Request::Read(space, at, length) => send(channel, &driver.read(space, at, length).map(ByteBuf::from)),
            Request::Write(space, at, data) => send(channel, &driver.write(space, at, &data)),
            Request::WriteRegister(slot, lane, bank, index, value) => {
                send(channel, &driver.write_register(slot, lane, bank, index, value))
            }
            Request::Halt => send(channel, &driver.halt()),
            Request::Resume => send(channel, &driver.resume()),
            Request::SetBreakpoints(breakpoints) => send(channel, &driver.set_breakpoints(&breakpoints)),
            Request::Step(slot) => send(channel, &driver.step(slot)),
            Request::RunUntil(slots, pc, may_spin) => send(channel, &driver.run_until(&slots, pc, may_spin)),
        }?;
    }
    Ok(())
}

/// The stub ends a worker by closing the socket, which must work while the main thread hangs in the driver.
fn exit_on_hangup(channel: &UnixStream) {
    while poll(&mut [PollFd::new(channel.as_fd(), PollFlags::empty())], PollTimeout::NONE).is_err() {}
    // The library's exit handlers could hang too.
    let _ = raise(Signal::SIGKILL);
}
