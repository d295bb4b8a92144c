//! Holding a lock or the leadership, and hearing when that may be over.

use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use super::own_node::OwnNode;
use super::place::Deadline;
use crate::client::events::Event;
use crate::client::state::Listener;
use crate::client::sync::lock;
use crate::client::{Result, State, Subscription, Watcher};

/// Whether a [`Guard`] can be trusted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hold {
    /// The client is connected and its node is there.
    Held,
    /// The connection is gone, and the session may expire unheard. Stop the guarded work until it is `Held`.
    InDoubt,
    /// The session has ended or the node was deleted. This is final.
    Lost,
}

/// A lock that is held, or the leadership. Dropping it lets go: at once if there is a connection, and
/// otherwise as soon as there is one.
#[must_use = "dropping the guard lets go at once"]
pub struct Guard {
    token: i64,
    fate: Arc<Fate>,
    subscriptions: Vec<Subscription>,
    /// Dropped last, so that listeners do not take letting go for a loss.
    node: OwnNode,
}

#[derive(Default)]
struct Fate {
    deleted: AtomicBool,
    listeners: Mutex<Vec<Listener>>,
}

impl Fate {
    fn hold(&self, state: State) -> Hold {
        // `Connected` comes after the watch is restored, and so after the news of a missed deletion.
        match state {
            _ if state.is_final() || self.deleted.load(Ordering::SeqCst) => Hold::Lost,
            State::Connected => Hold::Held,
            _ => Hold::InDoubt,
        }
    }
}

impl Guard {
    pub(super) fn new(node: OwnNode, token: i64, deadline: Deadline) -> Result<Self> {
        let fate = Arc::new(Fate::default());
        let (watched, shared) = (Arc::downgrade(&fate), node.place.client.shared().clone());
        let watcher = Watcher::on_send_thread(move |_| {
            let Some(fate) = watched.upgrade() else { return };
            fate.deleted.store(true, Ordering::SeqCst);
            for listener in lock(&fate.listeners).drain(..) {
                shared.deliver_one(Event::State(listener, State::Connected));
            }
        });
        // An ephemeral node has no children, so only its deletion uses up this watch.
        let path = node.path();
        node.place.retry(deadline, || node.place.client.children(&path).watch(&watcher))?;
        Ok(Self { token, fate, subscriptions: Vec::new(), node })
    }

    /// A number that is greater for each later holder. Hand it to whatever the lock protects, so that it
    /// can refuse a holder that was paused, lost the lock and has not heard yet.
    pub fn fencing_token(&self) -> i64 {
        self.token
    }

    /// The path of the holder's node.
    pub fn path(&self) -> String {
        self.node.path()
    }

    /// How things stand at this moment, however far behind the client's threads are.
    pub fn hold(&self) -> Hold {
        self.fate.hold(self.node.place.client.state())
    }

    /// Tells `listener`, on the event thread, each time that [`hold`](Self::hold) changes from or back to
    /// `Held`, and when it becomes `Lost`. Letting go is not reported.
    pub fn on_change(&mut self, mut listener: impl FnMut(Hold) + Send + 'static) {
        let (fate, mut told) = (Arc::downgrade(&self.fate), Hold::Held);
        let listener: Listener = Arc::new(Mutex::new(move |state| {
            let hold = fate.upgrade().map_or(told, |fate| fate.hold(state));
            if hold != told {
                told = hold;
                listener(hold);
            }
        }));
        lock(&self.fate.listeners).push(listener.clone());
        self.subscriptions.push(Subscription::new(self.node.place.client.shared(), listener));
    }

    /// Lets go, and blocks until the server has confirmed it or the session has ended.
    pub fn release(self) -> Result<()> {
        let Self { fate, subscriptions, mut node, .. } = self;
        drop((fate, subscriptions));
        node.delete(Deadline::NEVER)
    }
}

impl fmt::Debug for Guard {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.debug_struct("Guard").field("path", &self.path()).field("hold", &self.hold()).finish()
    }
}
