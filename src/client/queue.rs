//! The bounded queue from callers to the send thread. A request costs one lock, and is encoded under it.
//!
//! Knows nothing about: whether there is a connection.

use std::collections::VecDeque;
use std::mem;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::time::Instant;

use polling::Poller;

use super::chroot::Chroot;
use super::events::{self, Batch, Callback};
use super::hosts::Host;
use super::options::Credentials;
use super::pending::Fill;
use super::reply::Body;
use super::send_thread;
use super::sync::{lock, wait_while};
use super::watches::WatchKind;
use super::{Error, Options, Result, Watcher, WatcherType};
use crate::protocol::{Request, xid};

/// Callers wait while this much is encoded and the socket has yet to take the batch before it.
const UNSENT_BYTES_MAX: usize = 8 << 20;
/// A new batch's buffer is as large as the last one's contents, up to this.
const BUFFER_HINT_BYTES_MAX: usize = 64 << 10;

/// What the send thread keeps of a request until its reply.
pub struct Packet {
    pub xid: i32,
    pub deadline: Option<Instant>,
    /// `None` once the caller has been told of a timeout.
    pub completion: Option<Completion>,
    pub effect: Option<Box<Effect>>,
}

pub enum Completion {
    /// Woken by the send thread itself, so that a watcher may block on it.
    Waiter(Arc<dyn Fill>),
    Callback(Callback),
}

/// What a reply changes in the client.
pub enum Effect {
    Watch {
        path: String,
        kind: WatchKind,
        watcher: Watcher,
    },
    Unwatch {
        path: String,
        kind: WatcherType,
    },
    /// The server will set a watch on this path that nobody wants any more.
    StrayWatch(String),
    Authenticate(Credentials),
    Close,
}

/// Work for the send thread that is not a request.
pub enum Command {
    /// It covers the requests up to `last_xid` that have yet to set their watches.
    RemoveWatcher {
        path: String,
        watcher: Watcher,
        last_xid: i32,
    },
    ForgetWatches {
        path: String,
        kind: WatcherType,
    },
    UpdateHosts(Vec<Host>),
    /// This server takes writes, and the client is on one that does not.
    MoveTo(Host),
    Detach,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum WhenFull {
    Wait,
    Refuse,
}

impl Packet {
    /// Whether it was queued no later than the request with `xid`. Xids wrap at 31 bits.
    pub fn is_up_to(&self, xid: i32) -> bool {
        xid.wrapping_sub(self.xid) << 1 >= 0
    }

    /// The path and watcher of the watch that its reply will set.
    pub fn watch(&self) -> Option<(&str, &Watcher)> {
        match self.effect.as_deref()? {
            Effect::Watch { path, watcher, .. } => Some((path, watcher)),
            _ => None,
        }
    }

    pub fn cancel_watch(&mut self) {
        if let Some((path, _)) = self.watch() {
            self.effect = Some(Box::new(Effect::StrayWatch(path.into())));
        }
    }

    pub fn complete(&mut self, body: Result<&[u8]>, chroot: &Chroot, events: &mut Batch) {
        self.deadline = None;
        match self.completion.take() {
            Some(Completion::Waiter(slot)) => slot.fill(body.map(|bytes| Body::new(bytes, chroot))),
            Some(Completion::Callback(callback)) => events.push_reply(callback, body),
            None => {}
        }
    }
}

pub struct Queue {
    contents: Mutex<Contents>,
    room: Condvar,
    /// Lets the send thread look for work without the lock.
    has_work: AtomicBool,
    poller: Arc<Poller>,
    requests_max: usize,
    request_bytes_max: usize,
    /// With more than this waiting for callbacks, further replies are best left with the server.
    backlog_bytes: usize,
}

#[derive(Default)]
struct Contents {
    frames: Vec<u8>,
    outgoing_queue: Vec<Packet>,
    commands: Vec<Command>,
    earliest_deadline: Option<Instant>,
    last_xid: i32,
    /// The length of the send thread's `pending_queue` when it last looked here.
    in_flight: usize,
    /// Events that the event thread has yet to finish.
    undelivered: usize,
    /// The size of the replies among them.
    undelivered_bytes: usize,
    /// From when that passes `backlog_bytes` until it is down to half.
    backlogged: bool,
    callers_waiting: usize,
    send_thread_asleep: bool,
    /// Once set, every request fails with it.
    refusal: Option<Error>,
}

/// What the send thread finds besides packets and frames.
pub struct Collected {
    pub commands: Vec<Command>,
    pub earliest_deadline: Option<Instant>,
    pub undelivered: usize,
    pub undelivered_bytes: usize,
    pub backlogged: bool,
    /// The last request has been made.
    pub closing: bool,
}

impl Queue {
    pub fn new(poller: Arc<Poller>, options: &Options) -> Self {
        Self {
            contents: Mutex::default(),
            room: Condvar::new(),
            has_work: AtomicBool::new(false),
            poller,
            requests_max: options.requests_max,
            request_bytes_max: options.request_bytes_max,
            backlog_bytes: options.callback_bytes_max / 16,
        }
    }

    /// Queues a request, or hands its packet back with the reason.
    pub fn push(
        &self,
        request: &Request,
        mut packet: Packet,
        when_full: WhenFull,
    ) -> Result<(), (Packet, Error)> {
        let is_close = matches!(request, Request::CloseSession);
        let mut contents = lock(&self.contents);
        if !is_close && self.is_full(&contents, &packet) {
            if when_full == WhenFull::Refuse || send_thread::on_send_thread() {
                return Err((packet, Error::QueueFull));
            }
            contents.callers_waiting += 1;
            contents = wait_while(&self.room, contents, packet.deadline, |now| self.is_full(now, &packet));
            contents.callers_waiting -= 1;
            if self.is_full(&contents, &packet) {
                return Err((packet, Error::Timeout));
            }
        }
        if let Some(refusal) = &contents.refusal {
            return Err((packet, refusal.clone()));
        }
        contents.last_xid = contents.last_xid.checked_add(1).unwrap_or(1);
        packet.xid = if matches!(request, Request::Auth { .. }) { xid::AUTH } else { contents.last_xid };
        let start = contents.frames.len();
        request.encode(packet.xid, &mut contents.frames);
        let bytes = contents.frames.len() - start - size_of::<i32>();
        if bytes > self.request_bytes_max {
            contents.frames.truncate(start);
            return Err((packet, Error::TooLarge { bytes, bytes_max: self.request_bytes_max }));
        }
        if is_close {
            contents.refusal = Some(Error::Closed);
        }
        contents.earliest_deadline = earlier(contents.earliest_deadline, packet.deadline);
        contents.outgoing_queue.push(packet);
        self.announce_work(contents);
        Ok(())
    }

    pub fn command(&self, command: Command) {
        let mut contents = lock(&self.contents);
        if contents.refusal.is_none() {
            contents.commands.push(command);
            self.announce_work(contents);
        }
    }

    /// Has the send thread take another turn.
    pub fn wake(&self) {
        self.announce_work(lock(&self.contents));
    }

    pub fn last_xid(&self) -> i32 {
        lock(&self.contents).last_xid
    }

    fn is_full(&self, contents: &Contents, packet: &Packet) -> bool {
        // A slow event thread holds back those who give it more work, but cannot wait for itself.
        let feeds_events = matches!(packet.completion, Some(Completion::Callback(_)));
        let behind = if feeds_events && !events::on_event_thread() { contents.undelivered } else { 0 };
        let requests = contents.outgoing_queue.len() + contents.in_flight + behind;
        (requests >= self.requests_max || contents.frames.len() >= UNSENT_BYTES_MAX)
            && contents.refusal.is_none()
    }

    fn announce_work(&self, mut contents: MutexGuard<Contents>) {
        self.has_work.store(true, Ordering::Relaxed);
        let asleep = mem::take(&mut contents.send_thread_asleep);
        drop(contents);
        if asleep && let Err(error) = self.poller.notify() {
            log::error!("cannot wake the send thread: {error}");
        }
    }

    fn announce_room(&self, contents: MutexGuard<Contents>) {
        if contents.callers_waiting > 0 {
            drop(contents);
            self.room.notify_all();
        }
    }

    pub fn has_work(&self) -> bool {
        self.has_work.load(Ordering::Relaxed)
    }

    /// Moves the new packets to `pending_queue`, and all unsent frames to the empty buffer `frames` if given.
    pub fn collect(&self, pending_queue: &mut VecDeque<Packet>, frames: Option<&mut Vec<u8>>) -> Collected {
        let mut contents = lock(&self.contents);
        self.has_work.store(false, Ordering::Relaxed);
        contents.send_thread_asleep = false;
        pending_queue.extend(contents.outgoing_queue.drain(..));
        contents.in_flight = pending_queue.len();
        if let Some(frames) = frames.filter(|_| !contents.frames.is_empty()) {
            let next = Vec::with_capacity(contents.frames.len().min(BUFFER_HINT_BYTES_MAX));
            *frames = mem::replace(&mut contents.frames, next);
        }
        let collected = Collected {
            commands: mem::take(&mut contents.commands),
            earliest_deadline: contents.earliest_deadline.take(),
            undelivered: contents.undelivered,
            undelivered_bytes: contents.undelivered_bytes,
            backlogged: contents.backlogged,
            closing: contents.refusal.is_some(),
        };
        self.announce_room(contents);
        collected
    }

    /// Moves the new packets to `pending_queue`, to be failed, and drops all unsent frames.
    pub fn abandon(&self, pending_queue: &mut VecDeque<Packet>) {
        let mut contents = lock(&self.contents);
        pending_queue.extend(contents.outgoing_queue.drain(..));
        (contents.frames, contents.in_flight) = (Vec::new(), 0);
        self.announce_room(contents);
    }

    /// Whether the send thread may sleep. If so, the next caller wakes it.
    pub fn may_sleep(&self, wants_frames: bool) -> bool {
        let mut contents = lock(&self.contents);
        contents.send_thread_asleep = !self.has_work() && (!wants_frames || contents.frames.is_empty());
        contents.send_thread_asleep
    }

    /// Fails every later request with `refusal`.
    pub fn close(&self, refusal: Error) {
        let mut contents = lock(&self.contents);
        contents.refusal = Some(refusal);
        // Dropped outside the lock. A watcher left here could hold the client, and so itself, for ever.
        let _unheeded = mem::take(&mut contents.commands);
        self.announce_room(contents);
    }

    pub fn events_queued(&self, count: usize, bytes: usize) {
        let mut contents = lock(&self.contents);
        contents.undelivered += count;
        contents.undelivered_bytes += bytes;
        contents.backlogged |= contents.undelivered_bytes > self.backlog_bytes;
    }

    pub fn events_delivered(&self, count: usize, bytes: usize) {
        let mut contents = lock(&self.contents);
        contents.undelivered -= count;
        contents.undelivered_bytes -= bytes;
        let caught_up = contents.backlogged && contents.undelivered_bytes <= self.backlog_bytes / 2;
        contents.backlogged &= !caught_up;
        self.announce_room(contents);
        if caught_up {
            self.wake();
        }
    }
}

/// The earlier of two deadlines, where `None` is never.
pub fn earlier(one: Option<Instant>, other: Option<Instant>) -> Option<Instant> {
    one.into_iter().chain(other).min()
}
