//! Waking a thread costs more than a request does, so a thread that was just busy looks for more first.

use std::cell::Cell;
use std::thread;
use std::time::{Duration, Instant};

const SPIN: Duration = Duration::from_micros(100);
/// A yield that takes this long gave the core to someone who keeps it. A sleeper would have been woken sooner.
const LATE: Duration = Duration::from_millis(1);
/// After a late yield the thread does not spin for this long. It doubles while the machine stays crowded.
const REST_MIN: Duration = Duration::from_millis(4);
const REST_MAX: Duration = Duration::from_secs(1);

thread_local! {
    /// When the latest rest ends, and its length.
    static REST: Cell<Option<(Instant, Duration)>> = const { Cell::new(None) };
}

/// Tries `look` for a moment, yielding the core between tries to any thread that has real work.
pub fn briefly<T>(mut look: impl FnMut() -> Option<T>) -> Option<T> {
    if let Some(found) = look() {
        return Some(found);
    }
    let began = Instant::now();
    if REST.get().is_some_and(|(until, _)| began < until) {
        return None;
    }
    loop {
        thread::yield_now();
        let (found, now) = (look(), Instant::now());
        if now - began >= LATE {
            let recent = REST.get().filter(|&(until, _)| began < until + REST_MIN);
            let rest = recent.map_or(REST_MIN, |(_, rest)| (2 * rest).min(REST_MAX));
            REST.set(Some((now + rest, rest)));
        }
        if found.is_some() || now - began >= SPIN {
            return found;
        }
    }
}
