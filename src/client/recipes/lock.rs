//! Fair locks: exclusive, and shared among readers.

use std::time::Duration;

use super::Guard;
use super::line::{self, Role};
use super::place::{Deadline, Place, in_time};
use crate::client::{Acl, Client, Result};

/// A lock that one contender holds at a time, in the order of asking. It is not reentrant.
/// It excludes Curator's `InterProcessMutex` on the same path.
///
/// ```
/// # use rookery::client::{Client, recipes::{Hold, Lock}};
/// # let server = rookery::server::TestServer::start()?;
/// # let client = Client::connect(&server.address())?;
/// let lock = Lock::new(&client, "/locks/billing");
/// let mut guard = lock.acquire()?;
/// guard.on_change(|hold| eprintln!("the lock is now {hold:?}"));
/// assert_eq!(guard.hold(), Hold::Held);
///
/// let token = guard.fencing_token();
/// guard.release()?;
/// assert!(lock.acquire()?.fencing_token() > token);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct Lock(Place);

impl Lock {
    /// The lock at `path`.
    pub fn new(client: &Client, path: &str) -> Self {
        Self(Place::new(client, path))
    }

    /// Gives the nodes that it creates this list instead of an open one.
    pub fn acl(self, acl: &[Acl]) -> Self {
        Self(self.0.with_acl(acl))
    }

    /// Blocks until the lock is held.
    pub fn acquire(&self) -> Result<Guard> {
        line::take_turn(&self.0, Role::Lock, &[], Deadline::NEVER)
    }

    /// Gives `None` if the lock is not free within `timeout`, which may be zero.
    pub fn try_acquire(&self, timeout: Duration) -> Result<Option<Guard>> {
        in_time(line::take_turn(&self.0, Role::Lock, &[], Deadline::after(timeout)))
    }
}

/// A lock that many readers or one writer hold, in the order of asking, so that no writer starves.
/// It is not reentrant. Its nodes are those of Curator's `InterProcessReadWriteLock`.
///
/// ```
/// # use std::time::Duration;
/// # use rookery::client::{Client, recipes::ReadWriteLock};
/// # let server = rookery::server::TestServer::start()?;
/// # let client = Client::connect(&server.address())?;
/// let lock = ReadWriteLock::new(&client, "/locks/schema");
/// let readers = (lock.read()?, lock.read()?);
/// assert!(lock.try_write(Duration::ZERO)?.is_none());
/// drop(readers);
/// assert!(lock.try_write(Duration::ZERO)?.is_some());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct ReadWriteLock(Place);

impl ReadWriteLock {
    /// The lock at `path`.
    pub fn new(client: &Client, path: &str) -> Self {
        Self(Place::new(client, path))
    }

    /// Gives the nodes that it creates this list instead of an open one.
    pub fn acl(self, acl: &[Acl]) -> Self {
        Self(self.0.with_acl(acl))
    }

    /// Blocks until no writer is ahead.
    pub fn read(&self) -> Result<Guard> {
        line::take_turn(&self.0, Role::Reader, &[], Deadline::NEVER)
    }

    /// Blocks until nobody is ahead.
    pub fn write(&self) -> Result<Guard> {
        line::take_turn(&self.0, Role::Writer, &[], Deadline::NEVER)
    }

    /// Like [`read`](Self::read), but gives `None` after `timeout`.
    pub fn try_read(&self, timeout: Duration) -> Result<Option<Guard>> {
        in_time(line::take_turn(&self.0, Role::Reader, &[], Deadline::after(timeout)))
    }

    /// Like [`write`](Self::write), but gives `None` after `timeout`.
    pub fn try_write(&self, timeout: Duration) -> Result<Option<Guard>> {
        in_time(line::take_turn(&self.0, Role::Writer, &[], Deadline::after(timeout)))
    }
}
