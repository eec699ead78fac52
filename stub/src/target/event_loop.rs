//! The one place where the stub waits for whatever comes next: a client, a process, a GPU, a signal or a time.

use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;
use std::time::Instant;

use super::debugger::Debugger;

/// What is left for the caller after a wait. With neither field set, the target has changed or the time has come.
#[derive(Debug)]
pub struct Wakeup<T> {
    /// The output of the caller's own future, if that finished.
    pub client: Option<T>,
    /// A signal is asking the stub to end.
    pub must_stop: bool,
}

/// Waits until anything happens, and takes in what the processes and their GPUs have to say.
pub fn wait<T>(debugger: &mut Debugger, client: impl Future<Output = T>, deadline: Option<Instant>) -> Wakeup<T> {
    debugger.tracer_mut().lift_idle_hooks();
    let (mut client, collection) = (pin!(client), debugger.tracer().next_collection());
    // Every source is polled at each turn, so that a busy one cannot starve the others.
    let anything = poll_fn(|context| {
        let wakeup = Wakeup {
            client: if let Poll::Ready(output) = client.as_mut().poll(context) { Some(output) } else { None },
            must_stop: debugger.stop_requests().poll_readable(context).is_ready(),
        };
        let has_statuses = debugger.tracer().poll_statuses(context).is_ready();
        let with_events = debugger.cuda_processes().filter(|cuda| cuda.poll_events(context).is_ready());
        let pids: Vec<i32> = with_events.map(|cuda| cuda.pid()).collect();
        let is_ready = wakeup.client.is_some() || wakeup.must_stop || has_statuses || !pids.is_empty();
        if is_ready { Poll::Ready((wakeup, has_statuses, pids)) } else { Poll::Pending }
    });
    let woken = debugger.runtime().block_until(deadline.into_iter().chain(collection).min(), anything);
    let nothing = || (Wakeup { client: None, must_stop: false }, collection.is_some(), Vec::new());
    let (wakeup, has_statuses, pids) = woken.unwrap_or_else(nothing);
    if has_statuses {
        debugger.tracer_mut().collect();
        debugger.handle_internal_events();
    }
    for pid in pids {
        if let Some((cuda, tracer)) = debugger.cuda_and_tracer(pid) {
            cuda.take_events(tracer);
        }
    }
    wakeup
}
