//! Passing signals from the proxy to the command, and the command's stops back to the proxy.
//!
//! The proxy, the stub and the command share one process group. A signal that the proxy and the stub both get was sent to
//! that group or to the whole job, so the command has it already. One that only the proxy gets is passed on.

use std::future::poll_fn;
use std::io::{PipeWriter, Write};
use std::sync::Arc;
use std::time::{Duration, Instant};

use nix::libc::{SIGCONT, SIGHUP, SIGINT, SIGKILL, SIGSTOP, SIGTERM};
use nix::unistd::{Pid, getpgid};
use tokio::sync::watch;

use crate::os::procfs;
use crate::os::proxy::{Link, Order};
use crate::os::runtime::Watched;
use crate::os::signals::{self, Received, Signals};

/// How far apart a sender that goes through a job's processes may reach the proxy and the stub.
const SPREAD: Duration = Duration::from_millis(20);
/// How long the proxy may take to tell of a signal on a busy machine.
const PROXY_DELAY: Duration = Duration::from_millis(500);
/// Only its parent is told when SIGSTOP stops the proxy, so the stub has to look.
const LOOK_INTERVAL: Duration = Duration::from_millis(200);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Receiver {
    Proxy,
    Stub,
}

#[derive(Debug)]
struct Arrival {
    signal: Received,
    receiver: Receiver,
    /// The other receiver has had the same signal.
    is_paired: bool,
    due: Instant,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum ProxyState {
    Running,
    /// It was told to stop, because the command has.
    StoppedWithCommand,
    /// It got a SIGSTOP, and the stub has sent the command one.
    StoppedFromOutside,
}

pub(super) struct JobSignals {
    proxy: i32,
    command: i32,
    link: Arc<Link>,
    link_input: Watched,
    own_signals: Signals,
    /// A byte is written here for each signal that asks the job to end.
    stop_requests: PipeWriter,
    arrivals: Vec<Arrival>,
    proxy_state: ProxyState,
}

impl JobSignals {
    pub fn new(proxy: i32, command: i32, link: Arc<Link>, stop_requests: PipeWriter) -> std::io::Result<Self> {
        let own_signals = Signals::catch_set(signals::all_except(&[nix::sys::signal::SIGCHLD]))?;
        let link_input = Watched::copy_of(std::os::fd::AsFd::as_fd(&link))?;
        let (arrivals, proxy_state) = (Vec::new(), ProxyState::Running);
        Ok(Self { proxy, command, link, link_input, own_signals, stop_requests, arrivals, proxy_state })
    }

    /// `stops` holds the signal by which the command is stopped, if it is. This returns when its sender is dropped.
    pub async fn run(mut self, mut stops: watch::Receiver<Option<i32>>) {
        loop {
            let dues = self.arrivals.iter().filter(|arrival| self.may_settle(arrival)).map(|arrival| arrival.due);
            let due = dues.fold(Instant::now() + LOOK_INTERVAL, Instant::min);
            let input = poll_fn(|context| match self.link_input.poll_arrival(context) {
                std::task::Poll::Pending => self.own_signals.watched().poll_arrival(context),
                ready => ready,
            });
            tokio::select! {
                biased;
                change = stops.changed() => match change {
                    Ok(()) => self.follow_command(*stops.borrow_and_update()),
                    Err(_) => return,
                },
                () = input => {}
                () = tokio::time::sleep_until(due.into()) => {}
            }
            let (reported, has_proxy) = self.link.receive();
            if !has_proxy {
                // Only SIGKILL ends the proxy without an order.
                return drop(signals::send(self.command, SIGKILL));
            }
            self.look_for_outside_stop();
            Vec::from_iter(self.own_signals.take()).into_iter().for_each(|signal| self.note(signal, Receiver::Stub));
            reported.into_iter().for_each(|signal| self.note(signal, Receiver::Proxy));
            self.settle_arrivals();
        }
    }

    fn follow_command(&mut self, stop: Option<i32>) {
        match (stop, self.proxy_state) {
            (Some(signal), ProxyState::Running) => {
                self.link.send(&Order::Stop(signal));
                self.proxy_state = ProxyState::StoppedWithCommand;
            }
            (None, ProxyState::StoppedWithCommand | ProxyState::StoppedFromOutside) => {
                self.link.send(&Order::Continue);
                let _ = signals::send(self.proxy, SIGCONT);
                self.proxy_state = ProxyState::Running;
            }
            (Some(_), _) | (None, ProxyState::Running) => {}
        }
    }

    fn look_for_outside_stop(&mut self) {
        if self.proxy_state == ProxyState::Running && procfs::stat(self.proxy).is_some_and(|stat| stat.state == 'T') {
            let _ = signals::send(self.command, SIGSTOP);
            self.proxy_state = ProxyState::StoppedFromOutside;
        }
    }

    fn note(&mut self, signal: Received, receiver: Receiver) {
        // A failed write raises a signal in the stub's own name.
        if signal.sender == std::process::id() as i32 {
            return;
        }
        if [SIGHUP, SIGINT, SIGTERM].contains(&signal.number) {
            let _ = self.stop_requests.write(&[0]);
        }
        if signal.number == SIGCONT && receiver == Receiver::Proxy {
            // The stub's SIGSTOP may have come after a SIGCONT to the whole group.
            if std::mem::replace(&mut self.proxy_state, ProxyState::Running) == ProxyState::StoppedFromOutside {
                let _ = signal.pass_to(self.command);
                return self.arrivals.retain(|other| other.signal != signal);
            }
        }
        let soon = Instant::now() + SPREAD;
        let mut is_paired = false;
        for other in self.arrivals.iter_mut().filter(|other| other.signal == signal && other.receiver != receiver) {
            (is_paired, other.is_paired, other.due) = (true, true, other.due.min(soon));
        }
        let due = if is_paired || receiver == Receiver::Proxy { soon } else { Instant::now() + PROXY_DELAY };
        self.arrivals.push(Arrival { signal, receiver, is_paired, due });
    }

    /// A stopped proxy tells of its signals only once it runs again.
    fn may_settle(&self, arrival: &Arrival) -> bool {
        arrival.receiver == Receiver::Proxy || self.proxy_state == ProxyState::Running
    }

    fn settle_arrivals(&mut self) {
        let now = Instant::now();
        for arrival in std::mem::take(&mut self.arrivals) {
            if arrival.due > now || !self.may_settle(&arrival) {
                self.arrivals.push(arrival);
            } else if let Some(target) = self.target_of(&arrival) {
                // This fails only if the target has ended.
                let _ = arrival.signal.pass_to(target);
            }
        }
    }

    fn target_of(&self, arrival: &Arrival) -> Option<i32> {
        let leads_group = |pid| getpgid(Some(Pid::from_raw(pid))) == Ok(Pid::from_raw(pid));
        match (arrival.receiver, arrival.is_paired) {
            // Alone, the command would lead the group that got the signal, and would not have made another.
            (Receiver::Proxy, true) => (leads_group(self.proxy) && leads_group(self.command)).then_some(-self.command),
            (Receiver::Stub, true) => None,
            // The command meant this for its parent.
            (Receiver::Stub, false) if arrival.signal.sender == self.command => Some(procfs::stat(self.proxy)?.ppid),
            (_, false) => Some(self.command),
        }
        .filter(|&target| target != 0)
    }
}
