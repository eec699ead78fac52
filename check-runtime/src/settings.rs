//! The user's choices, as the stub has handed them over.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use check_layout::question::Start;

static START: OnceLock<Start> = OnceLock::new();
static IS_IN_CHILD: AtomicBool = AtomicBool::new(false);

pub fn set(start: Start) {
    START.get_or_init(|| start);
}

pub fn get() -> Start {
    START.get().copied().unwrap_or_default()
}

pub extern "C" fn note_fork() {
    IS_IN_CHILD.store(true, Ordering::Relaxed);
}

/// A forked child cannot use CUDA, and may have inherited a lock that nobody will release.
pub fn is_in_child() -> bool {
    IS_IN_CHILD.load(Ordering::Relaxed)
}

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
