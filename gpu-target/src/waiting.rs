//! Letting the caller do a little work of its own, such as keeping a client from timing out, during long operations.

use std::cell::Cell;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

/// How often a long operation gives the caller a turn.
pub(crate) const INTERVAL: Duration = Duration::from_millis(250);

thread_local! {
    static CALLBACK: Cell<fn()> = const { Cell::new(|| {}) };
}

/// Has this thread's long operations call `callback` a few times a second. It must not call into this crate.
pub fn call_while_waiting(callback: fn()) {
    CALLBACK.set(callback);
}

pub(crate) fn give_turn() {
    CALLBACK.get()();
}

/// Does work that may take seconds, and that cannot pause, on a thread of its own. The caller gets its turns meanwhile.
pub fn run_beside<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    let (running, end) = channel::<()>();
    std::thread::scope(|scope| {
        let worker = scope.spawn(move || {
            let _running = running;
            work()
        });
        while end.recv_timeout(INTERVAL) == Err(RecvTimeoutError::Timeout) {
            give_turn();
        }
        give_turn();
        worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}
