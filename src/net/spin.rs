//! Waking a thread costs more than a request does, so a thread that was just busy looks for more first.

use std::thread;
use std::time::{Duration, Instant};

const SPIN: Duration = Duration::from_micros(50);

/// Tries `look` for a moment, yielding the core between tries to any thread that has real work.
pub fn briefly<T>(mut look: impl FnMut() -> Option<T>) -> Option<T> {
    if let Some(found) = look() {
        return Some(found);
    }
    let began = Instant::now();
    loop {
        thread::yield_now();
        let found = look();
        if found.is_some() || began.elapsed() >= SPIN {
            return found;
        }
    }
}
