//! The one asynchronous runtime. Every wait for a descriptor, a child or a time goes through it.
//!
//! ptrace ties the stub's work to one thread, and that work is synchronous. So the runtime has no thread of its own,
//! and runs only while the stub waits.

use std::cell::RefCell;
use std::future::{pending, poll_fn};
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::OnceLock;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

/// A handle to the runtime.
#[derive(Debug, Clone, Copy)]
pub struct Runtime(&'static tokio::runtime::Runtime);

impl Runtime {
    /// Starts the runtime on first use, which takes a few descriptors.
    pub fn get() -> io::Result<Self> {
        static RUNTIME: OnceLock<tokio::runtime::Runtime> = OnceLock::new();
        if let Some(runtime) = RUNTIME.get() {
            return Ok(Self(runtime));
        }
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        Ok(Self(RUNTIME.get_or_init(|| runtime)))
    }

    /// Runs `make`, which may create tokio's sockets, children and tasks.
    pub fn enter<T>(self, make: impl FnOnce() -> T) -> T {
        let _guard = self.0.enter();
        make()
    }

    /// Waits for `work`. The heartbeat goes on meanwhile.
    pub fn block_on<T>(self, work: impl Future<Output = T>) -> T {
        self.0.block_on(async {
            tokio::select! {
                biased;
                output = work => output,
                never = keep_beating() => match never {},
            }
        })
    }

    /// Gives the runtime's tasks a turn during long work.
    pub fn take_turn(self) {
        self.block_on(tokio::task::yield_now());
    }

    /// Waits for `work`, and returns `None` if the deadline comes first.
    pub fn block_until<T>(self, deadline: Option<Instant>, work: impl Future<Output = T>) -> Option<T> {
        self.block_on(async {
            match deadline {
                Some(deadline) => tokio::time::timeout_at(deadline.into(), work).await.ok(),
                None => Some(work.await),
            }
        })
    }
}

/// Whether a read would return at once.
pub fn is_readable(descriptor: BorrowedFd) -> bool {
    poll(&mut [PollFd::new(descriptor, PollFlags::POLLIN)], PollTimeout::ZERO).is_ok_and(|ready| ready > 0)
}

/// The types that own a descriptor, and never exchange it for another.
pub trait OwnedSource: AsRawFd + AsFd {}

impl OwnedSource for OwnedFd {}
impl OwnedSource for nix::sys::signalfd::SignalFd {}
impl OwnedSource for std::rc::Rc<std::fs::File> {}

/// A descriptor that the runtime watches for input.
#[derive(Debug)]
pub struct Watched<T: OwnedSource = OwnedFd>(AsyncFd<T>);

impl Watched {
    /// Watches a copy of a descriptor that something else owns.
    pub fn copy_of(descriptor: BorrowedFd) -> io::Result<Self> {
        Self::new(descriptor.try_clone_to_owned()?)
    }
}

impl<T: OwnedSource> Watched<T> {
    pub fn new(source: T) -> io::Result<Self> {
        // SAFETY: every `OwnedSource` keeps one descriptor open for as long as it lives.
        #[allow(unsafe_code)]
        let register = || unsafe { AsyncFd::register_with_interest(source, Interest::READABLE) };
        Ok(Self(Runtime::get()?.enter(register)?))
    }

    pub fn source(&self) -> &T {
        self.0.get_ref()
    }

    /// Is ready once each time that input arrives, so the caller must then read all of it.
    pub fn poll_arrival(&self, context: &mut Context) -> Poll<()> {
        // Polling fails only once the runtime has shut down, which it never does.
        self.0.poll_read_ready(context).map(|guard| guard.into_iter().for_each(|mut guard| guard.clear_ready()))
    }

    /// Is ready for as long as there is input, or the far end is closed.
    pub fn poll_readable(&self, context: &mut Context) -> Poll<()> {
        while let Ok(mut guard) = ready!(self.0.poll_read_ready(context))
            && !guard.ready().is_read_closed()
            && !is_readable(self.source().as_fd())
        {
            guard.clear_ready();
        }
        Poll::Ready(())
    }

    pub async fn arrival(&self) {
        poll_fn(|context| self.poll_arrival(context)).await
    }

    pub async fn readable(&self) {
        poll_fn(|context| self.poll_readable(context)).await
    }
}

struct Schedule {
    interval: Duration,
    due: Instant,
    beat: Box<dyn Fn()>,
}

thread_local! {
    static HEARTBEAT: RefCell<Option<Schedule>> = const { RefCell::new(None) };
}

/// While this lives, a function is called at intervals: from every wait, and from [`beat_if_due`].
#[derive(Debug)]
pub struct Heartbeat(());

impl Heartbeat {
    pub fn start(interval: Duration, beat: impl Fn() + 'static) -> Self {
        HEARTBEAT.set(Some(Schedule { interval, due: Instant::now() + interval, beat: Box::new(beat) }));
        Self(())
    }
}

impl Drop for Heartbeat {
    fn drop(&mut self) {
        HEARTBEAT.set(None);
    }
}

/// Long work that does not wait in the runtime calls this now and then.
pub fn beat_if_due() {
    HEARTBEAT.with_borrow_mut(|schedule| {
        if let Some(schedule) = schedule.as_mut().filter(|schedule| schedule.due <= Instant::now()) {
            (schedule.beat)();
            schedule.due = Instant::now() + schedule.interval;
        }
    });
}

async fn keep_beating() -> std::convert::Infallible {
    while let Some(due) = HEARTBEAT.with_borrow(|schedule| Some(schedule.as_ref()?.due)) {
        tokio::time::sleep_until(due.into()).await;
        beat_if_due();
    }
    pending().await
}
