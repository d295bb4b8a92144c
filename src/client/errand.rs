//! Work that may block for long, done on a thread of its own so that it delays no timeout and no close.

use std::io;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, TryRecvError};
use std::thread;

use super::handle::Shared;

/// Dropping it discards the result; the work cannot be stopped.
pub struct Errand<V>(Receiver<V>);

impl<V: Send + 'static> Errand<V> {
    /// The send thread is woken when the work is done.
    pub fn start(shared: &Arc<Shared>, work: impl FnOnce() -> V + Send + 'static) -> io::Result<Self> {
        let ((sender, result), shared) = (mpsc::channel(), shared.clone());
        thread::Builder::new().name("rookery-errand".into()).spawn(move || {
            let _ = sender.send(work());
            shared.queue.wake();
        })?;
        Ok(Self(result))
    }

    pub fn poll(&self) -> io::Result<Option<V>> {
        match self.0.try_recv() {
            Ok(value) => Ok(Some(value)),
            Err(TryRecvError::Empty) => Ok(None),
            Err(gone @ TryRecvError::Disconnected) => Err(io::Error::other(gone)),
        }
    }
}
