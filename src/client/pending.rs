//! Carries one result from the send thread to a blocked caller or a task.

use std::fmt;
use std::pin::Pin;
use std::sync::{Arc, Condvar, Mutex};
use std::task::{Context, Poll, Waker};

use super::events::contain_panic;
use super::reply::{Decode, Outcome};
use super::sync::{lock, wait_while};
use super::{Error, Result};
use crate::net::spin;

/// The result of a request that is on its way: [`wait`](Self::wait) for it, or `.await` it on any executor.
///
/// Dropping it discards the result. The request still goes.
pub struct Pending<T>(Arc<Slot<T>>);

/// A [`Pending`] of any type, as the send thread sees it.
pub trait Fill: Send + Sync {
    fn fill(&self, outcome: Outcome);
}

struct Slot<T> {
    decode: Decode<T>,
    contents: Mutex<Contents<T>>,
    filled: Condvar,
}

struct Contents<T> {
    result: Option<Result<T>>,
    waker: Option<Waker>,
    asleep: bool,
}

impl<T: Send + 'static> Pending<T> {
    pub(super) fn new(decode: Decode<T>) -> (Self, Arc<dyn Fill>) {
        let contents = Mutex::new(Contents { result: None, waker: None, asleep: false });
        let slot = Arc::new(Slot { decode, contents, filled: Condvar::new() });
        (Self(slot.clone()), slot)
    }
}

impl<T> Pending<T> {
    /// Blocks until the result is there. This works inside a watcher or a callback too.
    pub fn wait(self) -> Result<T> {
        spin::briefly(|| lock(&self.0.contents).result.take()).unwrap_or_else(|| {
            let mut contents = lock(&self.0.contents);
            contents.asleep = true;
            let mut contents =
                wait_while(&self.0.filled, contents, None, |contents| contents.result.is_none());
            contents.result.take().unwrap_or(Err(Error::Closed))
        })
    }
}

impl<T> Future for Pending<T> {
    type Output = Result<T>;

    fn poll(self: Pin<&mut Self>, context: &mut Context) -> Poll<Result<T>> {
        let mut contents = lock(&self.0.contents);
        if let Some(result) = contents.result.take() {
            return Poll::Ready(result);
        }
        contents.waker = Some(context.waker().clone());
        Poll::Pending
    }
}

impl<T> Drop for Pending<T> {
    /// A task that gave up is let go of now, and not when the reply comes.
    fn drop(&mut self) {
        let _waker = lock(&self.0.contents).waker.take();
    }
}

impl<T> fmt::Debug for Pending<T> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.debug_struct("Pending").finish_non_exhaustive()
    }
}

impl<T: Send> Fill for Slot<T> {
    fn fill(&self, outcome: Outcome) {
        let result = (self.decode)(outcome);
        let mut contents = lock(&self.contents);
        contents.result = Some(result);
        let (waker, asleep) = (contents.waker.take(), contents.asleep);
        drop(contents);
        if asleep {
            self.filled.notify_one();
        }
        if let Some(waker) = waker {
            contain_panic(|| waker.wake());
        }
    }
}
