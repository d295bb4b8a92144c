//! Watchers, and the table of which watcher waits for what.
//!
//! Knows nothing about: threads or the connection. The table's paths are the server's.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, mpsc};
use std::{fmt, iter};

use super::sync::lock;
use super::{EventType, WatcherType};
use crate::protocol::{SetWatches, path};

/// Watches are restored in requests of about this size, far below any server's limit.
const RESTORE_BYTES_MAX: usize = 128 << 10;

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
        Self { function: Arc::new(Mutex::new(function)), runs_on_send_thread: false }
    }

    /// A watcher that puts its events in a channel.
    pub fn channel() -> (Self, mpsc::Receiver<WatchEvent>) {
        let (sender, receiver) = mpsc::channel();
        (Self::new(move |event| drop(sender.send(event))), receiver)
    }

    /// A watcher for a recipe to block on, which works even while the event thread is the one blocked.
    pub(super) fn on_send_thread(function: impl FnMut(WatchEvent) + Send + 'static) -> Self {
        Self { runs_on_send_thread: true, ..Self::new(function) }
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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WatchKind {
    Data,
    /// On a node that was missing.
    Exist,
    Child,
    Persistent,
    Recursive,
}

impl WatchKind {
    fn hears(self, event: EventType) -> bool {
        match self {
            Self::Data | Self::Exist | Self::Recursive => event != EventType::NodeChildrenChanged,
            Self::Child => matches!(event, EventType::NodeChildrenChanged | EventType::NodeDeleted),
            Self::Persistent => true,
        }
    }

    pub fn is_of(self, kind: WatcherType) -> bool {
        match kind {
            WatcherType::Any => true,
            WatcherType::Data => matches!(self, Self::Data | Self::Exist),
            WatcherType::Children => self == Self::Child,
            WatcherType::Persistent => self == Self::Persistent,
            WatcherType::PersistentRecursive => self == Self::Recursive,
        }
    }
}

#[derive(Default)]
pub struct Watches(HashMap<String, Vec<(WatchKind, Watcher)>>);

impl Watches {
    pub fn add(&mut self, path: String, kind: WatchKind, watcher: Watcher) {
        let (watches, watch) = (self.0.entry(path).or_default(), (kind, watcher));
        if !watches.contains(&watch) {
            watches.push(watch);
        }
    }

    pub fn contains(&self, path: &str) -> bool {
        self.0.contains_key(path)
    }

    pub fn remove(&mut self, path: &str, mut unwanted: impl FnMut(WatchKind, &Watcher) -> bool) {
        let Some(watches) = self.0.get_mut(path) else { return };
        watches.retain(|(kind, watcher)| !unwanted(*kind, watcher));
        if watches.is_empty() {
            self.0.remove(path);
        }
    }

    /// The watchers to tell of an event, each once. One-shot watches are used up.
    pub fn trigger(&mut self, event: EventType, path: &str) -> Vec<Watcher> {
        let mut told = Vec::new();
        let mut tell = |watcher: &Watcher| {
            if !told.contains(watcher) {
                told.push(watcher.clone());
            }
        };
        self.remove(path, |kind, watcher| {
            if kind.hears(event) {
                tell(watcher);
            }
            kind.hears(event) && !matches!(kind, WatchKind::Persistent | WatchKind::Recursive)
        });
        let above = iter::successors(parent(path), |path| parent(path)).filter_map(|path| self.0.get(path));
        for (kind, watcher) in above.flatten() {
            if *kind == WatchKind::Recursive && kind.hears(event) {
                tell(watcher);
            }
        }
        told
    }

    /// The requests that set every watch again on a new connection.
    pub fn restore(&self, relative_zxid: i64) -> Vec<SetWatches<'_>> {
        let (mut requests, mut room) = (Vec::new(), 0_usize);
        for (path, watches) in &self.0 {
            if room == 0 {
                requests.push(SetWatches { relative_zxid, ..SetWatches::default() });
                room = RESTORE_BYTES_MAX;
            }
            let Some(request) = requests.last_mut() else { continue };
            for (kind, _) in watches {
                let list = match kind {
                    WatchKind::Data => &mut request.data,
                    WatchKind::Exist => &mut request.exist,
                    WatchKind::Child => &mut request.child,
                    WatchKind::Persistent => &mut request.persistent,
                    WatchKind::Recursive => &mut request.recursive,
                };
                if list.last().is_none_or(|last| last != path) {
                    list.push(path.into());
                    room = room.saturating_sub(size_of::<i32>() + path.len());
                }
            }
        }
        requests
    }
}

fn parent(path: &str) -> Option<&str> {
    path::split(path).filter(|_| path != path::ROOT).map(|(parent, _)| parent)
}
