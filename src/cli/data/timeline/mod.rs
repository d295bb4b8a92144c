//! A server's retained history, whichever server wrote it: the steps in order, and the tree at any of them.

mod rookery;
mod zookeeper;

use std::ops::ControlFlow;

use anyhow::{Context, Result, ensure};

pub use self::rookery::RookeryFiles;
pub use self::zookeeper::ZooKeeperFiles;
use super::moment::{Moment, Utc};
pub use crate::storage::zookeeper::Step;
use crate::tree::Tree;

/// One step of a transaction. The steps of a multi, or of a session's end, share a zxid.
pub struct Event<'a> {
    pub zxid: i64,
    pub time_ms: i64,
    /// 0 for the server's own work, such as reaping.
    pub session: i64,
    pub step: Step<'a>,
}

pub type Visitor<'a> = &'a mut dyn FnMut(&Event) -> Result<ControlFlow<()>>;

/// Who wrote the files.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Author {
    Rookery,
    ZooKeeper,
}

pub struct State {
    pub tree: Tree,
    /// Of the leader. With the zxid, it tells which member of an ensemble is furthest ahead.
    pub epoch: u64,
}

/// What a reading of every file found, beyond whether the latest state can be built.
#[derive(Default)]
pub struct Findings {
    pub snapshots: usize,
    /// The last zxid at which a recorded digest of the tree was compared, and matched.
    pub verified_zxid: Option<i64>,
    pub warnings: Vec<String>,
    pub damage: Vec<String>,
}

pub trait Timeline {
    fn author(&self) -> Author;

    /// Visits the events in order. Those up to the zxid `after` may be left out.
    fn events(&self, after: i64, visit: Visitor) -> Result<()>;

    /// The state after the last transaction that is not past the zxid `until`.
    fn state(&self, until: Option<i64>) -> Result<State>;

    /// Reads every file, and gives the latest state as a start would find it.
    fn verify(&self, findings: &mut Findings) -> Result<State>;

    /// A zxid that the history is known to have reached, even if it is damaged.
    fn zxid_reached(&self) -> i64;

    fn state_at(&self, moment: Option<Moment>) -> Result<State> {
        match moment {
            None => self.state(None),
            Some(Moment::Time(time_ms)) => self.state(Some(self.zxid_at(time_ms)?)),
            Some(Moment::Zxid(zxid)) => {
                let state = self.state(Some(zxid))?;
                // Zxids jump when the leader changes, so only a history that ends too early is wrong.
                let (last, mut goes_on) = (state.tree.zxid(), false);
                if last < zxid {
                    self.events(last, &mut |event| {
                        goes_on = event.zxid > zxid;
                        Ok(if goes_on { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
                    })?;
                    ensure!(goes_on, "zxid {zxid:#x} is not in the files: they end at {last:#x}");
                }
                Ok(state)
            }
        }
    }

    fn zxid_at(&self, time_ms: i64) -> Result<i64> {
        let (mut last, mut next) = (None, None);
        self.events(i64::MIN, &mut |event| {
            if event.time_ms > time_ms {
                next = Some(event.time_ms);
                return Ok(ControlFlow::Break(()));
            }
            last = Some(event.zxid);
            Ok(ControlFlow::Continue(()))
        })?;
        last.with_context(|| match next {
            Some(first) => format!("{} is older than the log, which starts at {}", Utc(time_ms), Utc(first)),
            None => "there is no log, so there is no earlier time to go back to".into(),
        })
    }
}
