//! Barriers: one that somebody lowers, and one that opens when enough have come.

use std::time::Duration;

use super::own_node::OwnNode;
use super::place::{Deadline, Place, in_time};
use crate::client::{Acl, Client, CreateOptions, Result};

/// Holds everyone back while its node exists, as Curator's `DistributedBarrier` does.
///
/// ```
/// # use std::time::Duration;
/// # use rookery::client::{Client, recipes::Barrier};
/// # let server = rookery::server::TestServer::start()?;
/// # let client = Client::connect(&server.address())?;
/// let barrier = Barrier::new(&client, "/deploy/paused");
/// barrier.raise()?;
/// assert!(!barrier.wait_timeout(Duration::ZERO)?);
/// barrier.lower()?;
/// barrier.wait()?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct Barrier(Place);

impl Barrier {
    /// The barrier at `path`.
    pub fn new(client: &Client, path: &str) -> Self {
        Self(Place::new(client, path))
    }

    /// Gives the nodes that it creates this list instead of an open one.
    pub fn acl(self, acl: &[Acl]) -> Self {
        Self(self.0.with_acl(acl))
    }

    /// Raises it, if it is not raised. It outlasts the session.
    pub fn raise(&self) -> Result<()> {
        self.0.ensure(&self.0.path, &[], CreateOptions::PERSISTENT, Deadline::NEVER)
    }

    /// Lowers it, if it is raised.
    pub fn lower(&self) -> Result<()> {
        self.0.remove(&self.0.path, Deadline::NEVER)
    }

    /// Blocks while it is raised.
    pub fn wait(&self) -> Result<()> {
        self.wait_timeout(Duration::MAX).map(drop)
    }

    /// Blocks while it is raised, and says whether it was lowered within `timeout`.
    pub fn wait_timeout(&self, timeout: Duration) -> Result<bool> {
        Ok(in_time(self.0.wait_for_deletion(&self.0.path, Deadline::after(timeout)))?.is_some())
    }
}

/// Has a number of members start a piece of work together, and finish it together.
/// Each round needs a path of its own.
///
/// ```
/// # use std::time::Duration;
/// # use rookery::client::{Client, Result, recipes::DoubleBarrier};
/// # let server = rookery::server::TestServer::start()?;
/// # let client = Client::connect(&server.address())?;
/// let work = || -> Result<bool> {
///     let mut barrier = DoubleBarrier::new(&client, "/jobs/42", 2);
///     Ok(barrier.enter(Duration::MAX)? && barrier.leave(Duration::MAX)?)
/// };
/// let (here, there) = std::thread::scope(|scope| {
///     let other = scope.spawn(work);
///     (work(), other.join().unwrap())
/// });
/// assert!(here? && there?);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct DoubleBarrier {
    place: Place,
    members: usize,
    node: Option<OwnNode>,
}

/// The child that shows that all have entered, even once some have left.
const READY: &str = "ready";

impl DoubleBarrier {
    /// One member's side of the barrier at `path`, which opens for `members` of them.
    pub fn new(client: &Client, path: &str, members: usize) -> Self {
        Self { place: Place::new(client, path), members, node: None }
    }

    /// Gives the nodes that it creates this list instead of an open one.
    pub fn acl(self, acl: &[Acl]) -> Self {
        Self { place: self.place.with_acl(acl), ..self }
    }

    /// Blocks until all have entered, and says whether they did within `timeout`. If not, it withdraws.
    pub fn enter(&mut self, timeout: Duration) -> Result<bool> {
        if self.node.is_none() {
            self.node = in_time(self.join(Deadline::after(timeout)))?;
        }
        Ok(self.node.is_some())
    }

    /// Blocks until all have left or lost their sessions, and says whether they did within `timeout`.
    pub fn leave(&mut self, timeout: Duration) -> Result<bool> {
        self.node = None;
        Ok(in_time(self.wait_until_empty(Deadline::after(timeout)))?.is_some())
    }

    fn join(&self, deadline: Deadline) -> Result<OwnNode> {
        let (place, ready) = (&self.place, self.place.child(READY));
        let (node, _) = OwnNode::create(place, "member-", &[], deadline)?;
        if self.present(deadline)?.len() >= self.members {
            place.ensure(&ready, &[], CreateOptions::PERSISTENT, deadline)?;
        }
        place.wait_if(&ready, deadline, |watcher| {
            Ok(place.retry(deadline, || place.client.exists(&ready).watch(watcher))?.is_none())
        })?;
        Ok(node)
    }

    fn wait_until_empty(&self, deadline: Deadline) -> Result<()> {
        while let Some(name) = self.present(deadline)?.pop() {
            self.place.wait_for_deletion(&self.place.child(&name), deadline)?;
        }
        self.place.remove(&self.place.child(READY), deadline)
    }

    fn present(&self, deadline: Deadline) -> Result<Vec<String>> {
        Ok(self.place.children(deadline)?.into_iter().filter(|name| name != READY).collect())
    }
}
