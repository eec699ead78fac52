//! gdb gives up on a reply after two silent seconds, and then takes it for the next one. An attach to a busy GPU can
//! take longer. Clients skip acknowledgements that they did not expect, so those are sent meanwhile.

use std::fs::File;
use std::io::{self, Write};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

const INTERVAL: Duration = Duration::from_millis(500);

#[derive(Debug)]
struct Line {
    file: File,
    /// Since when the client has waited for a reply.
    owed_since: Option<Instant>,
}

/// The way to the client.
#[derive(Debug)]
pub(super) struct Writer(Arc<Mutex<Line>>);

impl Writer {
    pub fn new(file: File) -> Self {
        let line = Arc::new(Mutex::new(Line { file, owed_since: None }));
        let watched = Arc::downgrade(&line);
        std::thread::spawn(move || {
            while let Some(line) = watched.upgrade() {
                if let Ok(mut line) = line.lock()
                    && line.owed_since.is_some_and(|since| since.elapsed() >= INTERVAL)
                {
                    // The next real write notices a failure.
                    let _ = line.file.write_all(b"+");
                }
                drop(line);
                std::thread::sleep(INTERVAL);
            }
        });
        Self(line)
    }

    pub fn owe_reply(&self, is_owed: bool) {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).owed_since = is_owed.then(Instant::now);
    }

    pub fn write_all(&self, bytes: &[u8]) -> io::Result<()> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).file.write_all(bytes)
    }
}
