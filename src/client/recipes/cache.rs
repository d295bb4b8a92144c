//! A copy of a subtree that follows the server's.
//!
//! One recursive watch reports changes. It misses those made while disconnected, so every connection
//! starts a walk of the subtree. All of this runs on the event thread, and so in the server's order.

use std::collections::{BTreeMap, HashSet};
use std::fmt;
use std::ops::Bound;
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use crate::client::events::contain_panic;
use crate::client::reply::unless;
use crate::client::sync::{lock, wait_while};
use crate::client::{
    Client, Error, ErrorCode, EventType, Result, Stat, State, Subscription, WatchEvent, WatchMode, Watcher,
};
use crate::protocol::path;

/// How many nodes a walk asks for at a time.
const WALK_WINDOW: usize = 1024;

/// A node in a [`TreeCache`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CachedNode {
    /// Its whole path.
    pub path: String,
    /// Its data.
    pub data: Vec<u8>,
    /// Its `Stat` when the data was read. Changes to its children or ACL do not refresh this.
    pub stat: Stat,
}

/// A change to a [`TreeCache`], reported after it is made. Quick changes to one node may come as one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum CacheEvent {
    /// A node is new to the cache.
    Created(Arc<CachedNode>),
    /// A node has this new data.
    Changed(Arc<CachedNode>),
    /// This node is gone.
    Deleted(Arc<CachedNode>),
    /// The cache has caught up: after the first load, and after each reconnection.
    Synced,
}

/// Keeps a node and everything below it in memory. The node need not exist yet. Nodes that the client may
/// not read are left out. Without a connection the cache serves what it last knew.
///
/// ```
/// # use std::time::Duration;
/// # use rookery::client::{Client, CreateOptions, recipes::TreeCache};
/// # let server = rookery::server::TestServer::start()?;
/// # let client = Client::connect(&server.address())?;
/// client.create("/services", "", &CreateOptions::PERSISTENT).wait()?;
/// client.create("/services/web", "10.0.0.7:80", &CreateOptions::EPHEMERAL).wait()?;
///
/// let cache = TreeCache::start(&client, "/services", |event| println!("{event:?}"))?;
/// cache.wait_synced(Duration::from_secs(60))?;
/// assert_eq!(cache.children("/services")[0].data, b"10.0.0.7:80");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct TreeCache {
    mirror: Arc<Mirror>,
    watcher: Watcher,
    _connections: Subscription,
    /// Keeps the session open, which the mirror's own handle does not.
    client: Client,
}

struct Mirror {
    client: Client,
    root: String,
    contents: Mutex<Contents>,
    settled: Condvar,
    listener: Mutex<Box<dyn FnMut(CacheEvent) + Send>>,
}

#[derive(Default)]
struct Contents {
    /// Each node, with the number of the last walk during which it was seen.
    nodes: BTreeMap<String, (Arc<CachedNode>, u64)>,
    /// Rises with each change of state, which abandons the walk under way.
    walk: u64,
    to_visit: Vec<String>,
    visiting: usize,
    /// Changed nodes that are being read. A reply shows every change that was reported before it.
    refreshing: HashSet<String>,
    /// How the latest walk ended, if it has.
    outcome: Option<Result<()>>,
    stopped: bool,
}

impl TreeCache {
    /// Starts to follow the subtree at `path`, and returns at once. `listener` runs on the event thread.
    pub fn start(
        client: &Client,
        path: &str,
        listener: impl FnMut(CacheEvent) + Send + 'static,
    ) -> Result<Self> {
        client.shared().chroot.resolve(path)?;
        let mirror = Arc::new(Mirror {
            client: client.unowned(),
            root: path.into(),
            contents: Mutex::default(),
            settled: Condvar::new(),
            listener: Mutex::new(Box::new(listener)),
        });
        let (for_events, for_states) = (mirror.clone(), mirror.clone());
        let watcher = Watcher::new(move |event| for_events.handle_event(event));
        let watch = watcher.clone();
        let connections = client.on_state(move |state| for_states.handle_state(state, &watch));
        Ok(Self { mirror, watcher, _connections: connections, client: client.clone() })
    }

    /// Blocks until the cache has caught up, or fails with [`Error::Timeout`] or whatever stopped it.
    /// The cache is filled by the event thread, so a watcher or callback must not wait for it.
    pub fn wait_synced(&self, timeout: Duration) -> Result<()> {
        let (mirror, deadline) = (&self.mirror, Instant::now().checked_add(timeout));
        let contents =
            wait_while(&mirror.settled, lock(&mirror.contents), deadline, |now| now.outcome.is_none());
        contents.outcome.clone().unwrap_or(Err(Error::Timeout))
    }

    /// The node at a whole path.
    pub fn get(&self, path: &str) -> Option<Arc<CachedNode>> {
        lock(&self.mirror.contents).nodes.get(path).map(|(node, _)| node.clone())
    }

    /// A node's children, ordered by name.
    pub fn children(&self, parent: &str) -> Vec<Arc<CachedNode>> {
        let (prefix, contents) = (path::join(parent, ""), lock(&self.mirror.contents));
        let (mut children, mut from) = (Vec::new(), Bound::Excluded(prefix.clone()));
        while let Some((path, (node, _))) = contents.nodes.range((from, Bound::Unbounded)).next()
            && let Some(below) = path.strip_prefix(&prefix)
        {
            from = match below.split_once('/') {
                // `0` follows `/`, so this skips the rest of that child's subtree.
                Some((child, _)) => Bound::Included(format!("{prefix}{child}0")),
                None => {
                    children.push(node.clone());
                    Bound::Excluded(path.clone())
                }
            };
        }
        children
    }

    /// Every node, ordered by path.
    pub fn nodes(&self) -> Vec<Arc<CachedNode>> {
        lock(&self.mirror.contents).nodes.values().map(|(node, _)| node.clone()).collect()
    }
}

impl Drop for TreeCache {
    fn drop(&mut self) {
        lock(&self.mirror.contents).stopped = true;
        let _ = self.client.remove_watcher(&self.mirror.root, &self.watcher);
    }
}

impl fmt::Debug for TreeCache {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.debug_tuple("TreeCache").field(&self.mirror.root).finish()
    }
}

impl Mirror {
    fn handle_state(self: &Arc<Self>, state: State, watcher: &Watcher) {
        let mut contents = lock(&self.contents);
        contents.walk += 1;
        (contents.to_visit, contents.visiting) = (vec![self.root.clone()], 0);
        contents.outcome = state.is_final().then(|| self.client.wait_connected(Duration::ZERO));
        self.settled.notify_all();
        let walk = contents.walk;
        drop(contents);
        if state.is_connected() {
            self.watch_and_walk(walk, watcher);
        }
    }

    fn watch_and_walk(self: &Arc<Self>, walk: u64, watcher: &Watcher) {
        let (mirror, watched) = (self.clone(), watcher.clone());
        let watch = self.client.add_watch(&self.root, WatchMode::PersistentRecursive, watcher);
        watch.timeout(Duration::MAX).then(move |added| {
            if lock(&mirror.contents).stopped {
                let _ = mirror.client.remove_watcher(&mirror.root, &watched);
            } else if added == Err(ErrorCode::Throttled.into()) {
                mirror.watch_and_walk(walk, &watched);
            } else {
                mirror.advance(walk, 0, added.map(|()| Vec::new()));
            }
        });
    }

    fn handle_event(self: &Arc<Self>, event: WatchEvent) {
        if event.kind == EventType::NodeDeleted {
            return self.store(&event.path, None);
        }
        if lock(&self.contents).refreshing.insert(event.path.clone()) {
            // If the connection is lost, the next walk makes up for it.
            self.fetch(event.path, |mirror, path, _| _ = lock(&mirror.contents).refreshing.remove(&path));
        }
    }

    /// Reads a node into the cache, and then says whether it has children.
    fn fetch(
        self: &Arc<Self>,
        path: String,
        then: impl FnOnce(Arc<Self>, String, Result<bool>) + Send + 'static,
    ) {
        let (mirror, wanted) = (self.clone(), path.clone());
        self.client.get(&wanted).timeout(Duration::MAX).then(move |found| {
            if found == Err(ErrorCode::Throttled.into()) {
                return mirror.fetch(path, then);
            }
            let has_children = if_readable(found).map(|found| {
                let has_children = found.as_ref().is_some_and(|(_, stat)| stat.num_children > 0);
                mirror.store(&path, found);
                has_children
            });
            then(mirror, path, has_children);
        });
    }

    fn store(&self, path: &str, found: Option<(Vec<u8>, Stat)>) {
        let mut contents = lock(&self.contents);
        let event = match found {
            None => contents.nodes.remove(path).map(|(old, _)| CacheEvent::Deleted(old)),
            Some((data, stat)) => {
                let (node, walk) = (Arc::new(CachedNode { path: path.into(), data, stat }), contents.walk);
                match contents.nodes.insert(path.into(), (node.clone(), walk)) {
                    None => Some(CacheEvent::Created(node)),
                    Some((old, _)) => (old.stat.mzxid != stat.mzxid).then_some(CacheEvent::Changed(node)),
                }
            }
        };
        drop(contents);
        self.tell(event);
    }

    fn visit(self: &Arc<Self>, walk: u64, path: String) {
        self.fetch(path, move |mirror, path, has_children| {
            if has_children != Ok(true) {
                return mirror.advance(walk, 1, has_children.map(|_| Vec::new()));
            }
            let (client, parent) = (mirror.client.clone(), path.clone());
            client.children(&path).timeout(Duration::MAX).then(move |names| {
                if names == Err(ErrorCode::Throttled.into()) {
                    return mirror.visit(walk, parent);
                }
                let paths = |names: Option<Vec<String>>| {
                    names.iter().flatten().map(|name| path::join(&parent, name)).collect()
                };
                mirror.advance(walk, 1, if_readable(names).map(paths));
            });
        });
    }

    /// Notes that `done` visits have ended and found more paths, and goes on with the walk.
    fn advance(self: &Arc<Self>, walk: u64, done: usize, found: Result<Vec<String>>) {
        let mut contents = lock(&self.contents);
        if contents.walk != walk || contents.stopped || contents.outcome.is_some() {
            return;
        }
        match found {
            Ok(paths) => contents.to_visit.extend(paths),
            Err(Error::ConnectionLoss) => return, // A change of state follows, and a new walk.
            Err(error) => return self.settle(contents, Err(error)),
        }
        contents.visiting -= done;
        let kept = contents.to_visit.len().saturating_sub(WALK_WINDOW - contents.visiting);
        let next = contents.to_visit.split_off(kept);
        contents.visiting += next.len();
        if contents.visiting > 0 {
            drop(contents);
            return next.into_iter().for_each(|path| self.visit(walk, path));
        }
        let unseen: Vec<_> = contents.nodes.extract_if(.., |_, (_, seen)| *seen != walk).collect();
        self.settle(contents, Ok(()));
        self.tell(unseen.into_iter().rev().map(|(_, (node, _))| CacheEvent::Deleted(node)));
        self.tell([CacheEvent::Synced]);
    }

    fn settle(&self, mut contents: MutexGuard<Contents>, outcome: Result<()>) {
        contents.outcome = Some(outcome);
        self.settled.notify_all();
    }

    fn tell(&self, events: impl IntoIterator<Item = CacheEvent>) {
        for event in events.into_iter().take_while(|_| !lock(&self.contents).stopped) {
            contain_panic(|| lock(&self.listener)(event));
        }
    }
}

/// Turns a node that is missing or hidden by its ACL into `None`.
fn if_readable<T>(result: Result<T>) -> Result<Option<T>> {
    Ok(unless(ErrorCode::NoAuth, unless(ErrorCode::NoNode, result))?.flatten())
}
