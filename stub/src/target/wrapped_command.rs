//! A command that the stub runs in such a way that its parent, its terminal and its signals find it as they would alone.

use std::io::PipeWriter;
use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, Result};
use nix::fcntl::OFlag;
use nix::libc::SIGCONT;
use tokio::sync::watch;

use super::debugger::Debugger;
use super::job_signals::JobSignals;
use crate::config::options::GpuOptions;
use crate::host::{ChildState, Launch};
use crate::os::proxy::{self, Link, Order, Termination};
use crate::os::{inherited, signals};

pub struct WrappedCommand {
    proxy: i32,
    link: Arc<Link>,
    stop_requests: PipeWriter,
    /// Signals are passed on for as long as this exists.
    stops: Option<watch::Sender<Option<i32>>>,
}

impl WrappedCommand {
    /// Leaves a proxy in this process's place, and makes the debugger that will start the command.
    pub fn prepare(launch: Launch, options: GpuOptions) -> Result<(Self, Debugger)> {
        let proxy = std::process::id() as i32;
        let link = proxy::split(&launch.command).context("cannot start a process")?.into();
        let (requested, stop_requests) = nix::unistd::pipe2(OFlag::O_CLOEXEC | OFlag::O_NONBLOCK)?;
        let debugger = Debugger::with_stop_requests(launch, options, requested)?;
        Ok((Self { proxy, link, stop_requests: stop_requests.into(), stops: None }, debugger))
    }

    /// Takes up the process that the debugger has started. Of the inherited files, the stub keeps only standard error
    /// and those that `outputs` lead to.
    pub fn adopt(&mut self, debugger: &mut Debugger, pid: i32, outputs: &[&Path]) -> Result<()> {
        debugger.tracer_mut().await_child(pid);
        let (sender, receiver) = watch::channel(None);
        let signals = JobSignals::new(self.proxy, pid, self.link.clone(), self.stop_requests.try_clone()?)?;
        debugger.runtime().enter(|| tokio::spawn(signals.run(receiver)));
        self.stops = Some(sender);
        Ok(inherited::release_files(&[outputs, &[Path::new("/proc/self/fd/2")]].concat())?)
    }

    /// Has the proxy stop and continue with the command. Returns how the command has ended, once it has.
    pub fn follow(&mut self, debugger: &Debugger) -> Option<Termination> {
        let stop = match debugger.tracer().awaited_child()? {
            ChildState::Running => None,
            ChildState::Stopped(signal) => Some(signal),
            ChildState::Ended(termination) => {
                // The id may soon be another process's.
                self.stops = None;
                return Some(termination);
            }
        };
        self.stops.as_ref()?.send_if_modified(|known| std::mem::replace(known, stop) != stop);
        None
    }

    /// The proxy will end like this. The stub must exit with the result.
    pub fn end(self, termination: Termination) -> ExitCode {
        self.link.send(&Order::EndAfterStub(termination));
        ExitCode::SUCCESS
    }

    /// Ends the proxy while the stub goes on, with no inherited file left.
    pub fn end_ahead_of_stub(&self, termination: Termination) -> Result<()> {
        inherited::release_files(&[])?;
        self.link.send(&Order::EndNow(termination));
        self.wake_proxy();
        Ok(())
    }

    /// A command can be killed while it is stopped, and the proxy is then stopped too.
    fn wake_proxy(&self) {
        if nix::unistd::getppid().as_raw() == self.proxy {
            self.link.send(&Order::Continue);
            let _ = signals::send(self.proxy, SIGCONT);
        }
    }
}

impl Drop for WrappedCommand {
    fn drop(&mut self) {
        self.wake_proxy();
    }
}
