//! Working on the sections of a large cubin in several threads.

use std::num::NonZero;

const MOST_THREADS: usize = 8;

/// The results are in the order of the items.
pub(super) fn map_in_parallel<T: Sync, R: Send>(items: &[T], work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    let threads = std::thread::available_parallelism().map_or(1, NonZero::get).min(MOST_THREADS);
    let parts = items.chunks(items.len().div_ceil(threads).max(1));
    std::thread::scope(|scope| {
        let running = Vec::from_iter(parts.map(|part| scope.spawn(|| Vec::from_iter(part.iter().map(&work)))));
        running
            .into_iter()
            .flat_map(|part| part.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
            .collect()
    })
}
