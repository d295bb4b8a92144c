//! The event thread, which runs callbacks, watchers and state listeners in order. It starts with the first
//! event, and ends once the session has and nothing is left.
//!
//! Knows nothing about: the connection. The send thread never blocks on it.

use std::cell::Cell;
use std::mem;
use std::ops::Range;
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Condvar, Mutex};
use std::thread;

use super::chroot::Chroot;
use super::handle::Shared;
use super::reply::{Body, Outcome};
use super::state::Listener;
use super::sync::{lock, wait_while};
use super::{Result, State, WatchEvent, Watcher};
use crate::net::spin;

/// A batch keeps this much of its buffer for the next one.
const KEPT_BYTES_MAX: usize = 256 << 10;

pub type Callback = Box<dyn FnOnce(Outcome<'_>) + Send>;

pub enum Event {
    /// The range is in the batch's `bodies`.
    Reply(Callback, Result<Range<usize>>),
    Watch(Watcher, WatchEvent),
    State(Listener, State),
    /// Something of a caller's to drop, whose destructor may block or panic.
    Discard(Box<dyn Send>),
}

/// Events that cross to the event thread together. Replies cross undecoded, so that what is allocated for
/// a result is freed by the same thread.
#[derive(Default)]
pub struct Batch {
    events: Vec<Event>,
    bodies: Vec<u8>,
}

impl Batch {
    pub fn push(&mut self, event: Event) {
        self.events.push(event);
    }

    pub fn push_reply(&mut self, callback: Callback, body: Result<&[u8]>) {
        let start = self.bodies.len();
        let range = body.map(|bytes| {
            self.bodies.extend_from_slice(bytes);
            start..self.bodies.len()
        });
        self.push(Event::Reply(callback, range));
    }

    fn run(&mut self, chroot: &Chroot) {
        for event in self.events.drain(..) {
            contain_panic(|| match event {
                Event::Reply(callback, range) => {
                    callback(range.map(|range| Body::new(&self.bodies[range], chroot)))
                }
                Event::Watch(watcher, event) => watcher.tell(event),
                Event::State(listener, state) => lock(&listener)(state),
                Event::Discard(unwanted) => drop(unwanted),
            });
        }
        self.bodies.clear();
        self.bodies.shrink_to(KEPT_BYTES_MAX);
    }
}

/// Runs a caller's code, whose panic must not end a thread of the client or cut its work short.
pub fn contain_panic(run: impl FnOnce()) {
    if panic::catch_unwind(AssertUnwindSafe(run)).is_err() {
        log::error!("a callback, watcher, listener or waker panicked");
    }
}

#[derive(Default)]
pub struct Events {
    inbox: Mutex<Inbox>,
    arrived: Condvar,
    /// From when a batch is queued until the thread has run out of them.
    busy: AtomicBool,
}

#[derive(Default)]
struct Inbox {
    waiting_events: Vec<Batch>,
    spare: Batch,
    running: bool,
    asleep: bool,
    session_ended: bool,
}

thread_local! {
    static ON_EVENT_THREAD: Cell<bool> = const { Cell::new(false) };
}

pub fn on_event_thread() -> bool {
    ON_EVENT_THREAD.get()
}

impl Events {
    pub fn is_busy(&self) -> bool {
        self.busy.load(Ordering::Relaxed)
    }

    /// Lets the thread end when it runs out of events.
    pub fn finish(&self) {
        lock(&self.inbox).session_ended = true;
        self.arrived.notify_one();
    }

    /// Fills the empty `batches`, unless the thread is to end.
    fn take(&self, batches: &mut Vec<Batch>, spare: Batch) -> bool {
        let mut inbox = lock(&self.inbox);
        inbox.spare = spare;
        if inbox.waiting_events.is_empty() {
            self.busy.store(false, Ordering::Relaxed);
            drop(inbox);
            spin::briefly(|| self.is_busy().then_some(()));
            inbox = wait_while(&self.arrived, lock(&self.inbox), None, |inbox| {
                inbox.asleep = inbox.waiting_events.is_empty() && !inbox.session_ended;
                inbox.asleep
            });
        }
        mem::swap(batches, &mut inbox.waiting_events);
        inbox.running = !batches.is_empty();
        inbox.running
    }
}

impl Shared {
    pub fn deliver_one(self: &Arc<Self>, event: Event) {
        self.deliver(&mut Batch { events: vec![event], bodies: Vec::new() });
    }

    /// Hands what is in `batch` to the event thread.
    pub fn deliver(self: &Arc<Self>, batch: &mut Batch) {
        if batch.events.is_empty() {
            return;
        }
        self.queue.events_queued(batch.events.len(), batch.bodies.len());
        let mut inbox = lock(&self.events.inbox);
        let full = mem::replace(batch, mem::take(&mut inbox.spare));
        inbox.waiting_events.push(full);
        self.events.busy.store(true, Ordering::Relaxed);
        if !inbox.running {
            let shared = self.clone();
            let spawned =
                thread::Builder::new().name("rookery-event".into()).spawn(move || shared.run_events());
            // The events stay queued, and the next one tries again.
            inbox.running =
                spawned.inspect_err(|error| log::error!("cannot start the event thread: {error}")).is_ok();
        } else if mem::take(&mut inbox.asleep) {
            drop(inbox);
            self.events.arrived.notify_one();
        }
    }

    fn run_events(&self) {
        ON_EVENT_THREAD.set(true);
        let (mut batches, mut spare) = (Vec::new(), Batch::default());
        while self.events.take(&mut batches, mem::take(&mut spare)) {
            for mut batch in batches.drain(..) {
                let (count, bytes) = (batch.events.len(), batch.bodies.len());
                batch.run(&self.chroot);
                self.queue.events_delivered(count, bytes);
                spare = batch;
            }
        }
    }
}
