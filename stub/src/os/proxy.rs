//! The process that takes a command's place before its parent: it gets the command's signals, stops when the command
//! stops, and ends as the command ends.
//!
//! The stub cannot do that itself, because the processes that it traces would wait for it while it is stopped. So the
//! process that the user started forks. The parent becomes the proxy, and the child goes on as the stub.
#![allow(unsafe_code)]

use std::ffi::OsString;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;

use nix::errno::Errno;
use nix::libc::{self, SIGCHLD};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::prctl;
use nix::sys::signal::SigSet;
use nix::sys::signalfd::SignalFd;
use nix::sys::socket::{AddressFamily, MsgFlags, SockFlag, SockType, recv, send, socketpair};
use nix::unistd::ForkResult;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::ptrace::{self, Status};
use super::signals::{self, Received};
use super::{inherited, procfs};

/// The stub's name in `ps`. A signal for every `warpstub` must miss it, or it would pass for one to the whole group.
const STUB_TITLE: &std::ffi::CStr = c"gpu-watch";

/// How a process has ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Termination {
    Exited(u8),
    Killed(i32),
}

/// What the stub tells the proxy to do.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Order {
    /// Stop by this signal.
    Stop(i32),
    /// Do not stop after all. A SIGCONT follows, in case the proxy already has.
    Continue,
    /// End like this once the stub has ended, so that its time counts for the parent too.
    EndAfterStub(Termination),
    EndNow(Termination),
}

/// One end of the connection between the two. The proxy sends each signal that it gets, and the stub sends orders.
#[derive(Debug)]
pub struct Link(OwnedFd);

impl AsFd for Link {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl Link {
    /// A message that cannot be sent is dropped, since the far end is then gone.
    pub fn send(&self, message: &impl Serialize) {
        let _ = serde_json::to_vec(message).map(|bytes| send(self.0.as_raw_fd(), &bytes, MsgFlags::MSG_NOSIGNAL));
    }

    /// The messages that have come, and whether the far end is still there.
    pub fn receive<Message: DeserializeOwned>(&self) -> (Vec<Message>, bool) {
        let (mut messages, mut buffer) = (Vec::new(), [0; 256]);
        loop {
            match recv(self.0.as_raw_fd(), &mut buffer, MsgFlags::MSG_DONTWAIT) {
                Err(Errno::EAGAIN) => return (messages, true),
                // This comes once if the far end left messages unread, and its own still follow.
                Err(Errno::ECONNRESET) => {}
                Err(_) | Ok(0) => return (messages, false),
                Ok(length) => messages.extend(serde_json::from_slice(&buffer[..length]).ok()),
            }
        }
    }
}

/// Forks, and returns only in the stub, with every signal blocked. The stub's command line then shows `command`.
pub fn split(command: &[OsString]) -> io::Result<Link> {
    let (for_proxy, for_stub) = socketpair(AddressFamily::Unix, SockType::SeqPacket, None, SockFlag::SOCK_CLOEXEC)?;
    let signals = signals::descriptor_for(SigSet::all())?;
    // SAFETY: the stub's other threads last only while it waits for them, so there is none now.
    if let ForkResult::Parent { child } = unsafe { nix::unistd::fork() }? {
        drop(for_stub);
        Proxy { stub: child.as_raw(), link: Link(for_proxy), signals }.run();
    }
    // With its own title the stub is only easier to tell apart, and some sandboxes forbid one.
    let _ = set_title(command);
    Ok(Link(for_stub))
}

fn set_title(command: &[OsString]) -> Option<()> {
    prctl::set_name(STUB_TITLE).ok()?;
    let own = procfs::whole_stat(std::process::id() as i32)?;
    let mut title = STUB_TITLE.to_bytes_with_nul().to_vec();
    title.extend(command.iter().flat_map(|word| word.as_bytes().iter().chain(b"\0")));
    title.resize(own.arg_end?.checked_sub(own.arg_start? + 1)? as usize, 0);
    std::fs::File::options().write(true).open("/proc/self/mem").ok()?.write_all_at(&title, own.arg_start?).ok()
}

struct Proxy {
    stub: i32,
    link: Link,
    signals: SignalFd,
}

impl Proxy {
    fn run(self) -> ! {
        let _ = inherited::release_files(&[]);
        let mut ordered_end = None;
        loop {
            let mut sources = [self.signals.as_fd(), self.link.as_fd()].map(|fd| PollFd::new(fd, PollFlags::POLLIN));
            let _ = poll(&mut sources, PollTimeout::NONE);
            let is_for_command =
                |signal: &Received| signal.sender != self.stub && !(signal.number == SIGCHLD && signal.is_from_kernel);
            signals::take(&self.signals).filter(is_for_command).for_each(|signal| self.link.send(&signal));
            let stub_status = self.reap_children();
            let has_stub = self.obey_orders(&mut ordered_end);
            match stub_status.or_else(|| Some(ptrace::wait((!has_stub).then_some(self.stub)?, true)?.1)) {
                Some(Status::Exited(code)) => end(ordered_end.unwrap_or(Termination::Exited(code))),
                Some(Status::Killed(signal)) => end(Termination::Killed(signal)),
                _ => {}
            }
        }
    }

    /// The first process of a container inherits every orphan. Returns the stub's status, if it has ended.
    fn reap_children(&self) -> Option<Status> {
        std::iter::from_fn(|| ptrace::wait(-1, false)).find(|&(pid, _)| pid == self.stub).map(|(_, status)| status)
    }

    /// Returns whether the stub is still there.
    fn obey_orders(&self, ordered_end: &mut Option<Termination>) -> bool {
        let mut stop = None;
        loop {
            let (orders, has_stub) = self.link.receive();
            if orders.is_empty() {
                stop.filter(|_| has_stub).into_iter().for_each(take_default_action);
                return has_stub;
            }
            for order in orders {
                match order {
                    // The signal is raised before the next look for orders. A SIGCONT after that look then cancels it.
                    Order::Stop(signal) => {
                        stop = signals::send(std::process::id() as i32, signal).ok().map(|()| signal)
                    }
                    Order::Continue => stop = None,
                    Order::EndAfterStub(termination) => (*ordered_end, stop) = (Some(termination), None),
                    Order::EndNow(termination) => end(termination),
                }
            }
        }
    }
}

/// Lets a pending signal take effect, whatever this process inherited for it.
fn take_default_action(signal: i32) {
    inherited::set_disposition(signal, libc::SIG_DFL);
    let mut others = *SigSet::all().as_ref();
    // SAFETY: both calls get a set that is initialised, and the second may be given a null pointer.
    unsafe {
        libc::sigdelset(&mut others, signal);
        libc::sigprocmask(libc::SIG_SETMASK, &others, std::ptr::null_mut());
    }
    let _ = SigSet::all().thread_block();
}

fn end(termination: Termination) -> ! {
    let status = match termination {
        Termination::Exited(code) => code.into(),
        Termination::Killed(signal) => {
            // A core file of the proxy could replace the program's.
            let _ = prctl::set_dumpable(false);
            let _ = signals::send(std::process::id() as i32, signal);
            take_default_action(signal);
            // The first process of a container cannot kill itself.
            128 + signal
        }
    };
    // SAFETY: this skips the exit handlers, which are the stub's to run.
    unsafe { libc::_exit(status) }
}
