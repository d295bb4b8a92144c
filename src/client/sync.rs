//! Locking and waiting, without the ceremony of poisoning.

use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

/// Poisoning tells nothing here: no lock of the client is held across a step that can be left half done.
pub fn lock<T: ?Sized>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Sleeps while `blocked` holds, but not past `deadline`.
pub fn wait_while<'a, T>(
    condvar: &Condvar,
    guard: MutexGuard<'a, T>,
    deadline: Option<Instant>,
    blocked: impl FnMut(&mut T) -> bool,
) -> MutexGuard<'a, T> {
    let left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
    let woken = condvar.wait_timeout_while(guard, left.unwrap_or(Duration::MAX), blocked);
    woken.unwrap_or_else(PoisonError::into_inner).0
}
