//! Leader election.

use std::time::Duration;

use super::Guard;
use super::line::{self, Role};
use super::place::{Deadline, Place, in_time};
use crate::client::reply::unless;
use crate::client::{Acl, Client, ErrorCode, Result};

/// Makes one candidate the leader at a time, in the order of standing. Its nodes are those of Curator's
/// `LeaderLatch`.
///
/// ```
/// # use rookery::client::{Client, recipes::Election};
/// # let server = rookery::server::TestServer::start()?;
/// # let client = Client::connect(&server.address())?;
/// let election = Election::new(&client, "/scheduler/leader");
/// let leadership = election.campaign("host-1:8080")?;
/// assert_eq!(election.leader()?, Some(b"host-1:8080".to_vec()));
/// leadership.release()?;
/// assert_eq!(election.leader()?, None);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct Election(Place);

impl Election {
    /// The election at `path`.
    pub fn new(client: &Client, path: &str) -> Self {
        Self(Place::new(client, path))
    }

    /// Gives the nodes that it creates this list instead of an open one.
    pub fn acl(self, acl: &[Acl]) -> Self {
        Self(self.0.with_acl(acl))
    }

    /// Stands as `candidate`, and blocks until elected. Dropping the guard resigns.
    pub fn campaign(&self, candidate: impl AsRef<[u8]>) -> Result<Guard> {
        line::take_turn(&self.0, Role::Candidate, candidate.as_ref(), Deadline::NEVER)
    }

    /// Like [`campaign`](Self::campaign), but withdraws and gives `None` after `timeout`.
    pub fn try_campaign(&self, candidate: impl AsRef<[u8]>, timeout: Duration) -> Result<Option<Guard>> {
        in_time(line::take_turn(&self.0, Role::Candidate, candidate.as_ref(), Deadline::after(timeout)))
    }

    /// The leader, if anyone stands.
    pub fn leader(&self) -> Result<Option<Vec<u8>>> {
        self.standing()?.next().transpose()
    }

    /// All who stand: the leader, and then its successors in order.
    pub fn candidates(&self) -> Result<Vec<Vec<u8>>> {
        self.standing()?.collect()
    }

    fn standing(&self) -> Result<impl Iterator<Item = Result<Vec<u8>>>> {
        Ok(line::contenders(&self.0, Deadline::NEVER)?.into_iter().filter_map(|name| {
            let path = self.0.child(&name);
            let node = self.0.retry(Deadline::NEVER, || self.0.client.get(&path));
            unless(ErrorCode::NoNode, node.map(|(data, _)| data)).transpose()
        }))
    }
}
