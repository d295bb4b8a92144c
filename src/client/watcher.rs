//! A caller's function that hears of changes, and what it is told.

use std::fmt;
use std::sync::{Arc, Mutex, mpsc};

use super::events::Event;
use super::sync::lock;
use super::{EventType, send_thread};

/// A change to a watched node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WatchEvent {
    /// What happened.
    pub kind: EventType,
    /// The node that it happened to.
    pub path: String,
    /// The change's zxid. Servers before 3.9 give none, nor does a change missed while disconnected.
    pub zxid: Option<i64>,
}

/// A function that hears of changes, on the client's event thread.
///
/// Its clones are the same watcher: however many of its watches match a change, it hears of it once.
/// The client lets go of a watcher when the watch is used up or removed, or the session ends.
#[derive(Clone)]
pub struct Watcher {
    function: Arc<Mutex<dyn FnMut(WatchEvent) + Send>>,
    pub(super) runs_on_send_thread: bool,
}

impl Watcher {
    /// A watcher that calls `function`.
    pub fn new(function: impl FnMut(WatchEvent) + Send + 'static) -> Self {
        let mut foreign = Foreign(Some(function));
        let function = move |event| _ = foreign.0.as_mut().map(|function| function(event));
        Self { function: Arc::new(Mutex::new(function)), runs_on_send_thread: false }
    }

    /// A watcher that puts its events in a channel.
    pub fn channel() -> (Self, mpsc::Receiver<WatchEvent>) {
        let (sender, receiver) = mpsc::channel();
        (Self::new(move |event| drop(sender.send(event))), receiver)
    }

    /// A watcher for a recipe to block on, which works even while the event thread is the one blocked.
    pub(super) fn on_send_thread(function: impl FnMut(WatchEvent) + Send + 'static) -> Self {
        Self { function: Arc::new(Mutex::new(function)), runs_on_send_thread: true }
    }

    /// Gives up this clone for a way to get the watcher back, for as long as the client holds it.
    pub(super) fn downgrade(self) -> impl FnOnce() -> Option<Self> {
        let (function, runs_on_send_thread) = (Arc::downgrade(&self.function), self.runs_on_send_thread);
        move || Some(Self { function: function.upgrade()?, runs_on_send_thread })
    }

    pub(super) fn tell(&self, event: WatchEvent) {
        lock(&self.function)(event);
    }

    fn identity(&self) -> *const () {
        Arc::as_ptr(&self.function).cast()
    }
}

impl PartialEq for Watcher {
    fn eq(&self, other: &Self) -> bool {
        self.identity() == other.identity()
    }
}

impl Eq for Watcher {}

impl fmt::Debug for Watcher {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.debug_tuple("Watcher").field(&self.identity()).finish()
    }
}

/// Keeps a caller's destructors off the send thread, where one that made a call would wait for itself.
struct Foreign<F: Send + 'static>(Option<F>);

impl<F: Send + 'static> Drop for Foreign<F> {
    fn drop(&mut self) {
        if let Some(shared) = send_thread::own_client() {
            shared.deliver_one(Event::Discard(Box::new(self.0.take())));
        }
    }
}
