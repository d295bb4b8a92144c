//! The log as Raft reads it, and the Raft node's settings.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::fmt::{self, Write};
use std::sync::Arc;

use raft::eraftpb::{ConfState, Entry, Snapshot};
use raft::{GetEntriesContext, RaftState, RawNode, StorageError};
use slog::KV;

use super::ToChores;
use crate::server::ensemble::{Election, member_id, raft_id};
use crate::server::shared::Shared;
use crate::storage::{self, Entries, Log, SnapshotMeta};

const MESSAGE_BYTES: u64 = 1 << 20;
const MESSAGES_IN_FLIGHT: usize = 64;
const COMMITTED_BYTES_PER_READY: u64 = 2 << 20;

pub type Node = RawNode<Store>;

/// Old entries for a member that lags, read off the Sync thread.
pub struct Fetched {
    pub first_index: u64,
    pub context: GetEntriesContext,
    pub entries: storage::Result<Vec<Entry>>,
}

pub struct Store {
    pub log: Log,
    /// Entries up to here could not be read back, so members that need them get a snapshot.
    pub unreadable_through: u64,
    /// Raft's ids of the members that need one.
    pub too_far_behind: RefCell<BTreeSet<u64>>,
    /// Raft would panic at it, so Raft gets no entries and the host looks here.
    pub replay_failure: RefCell<Option<storage::Error>>,
    shared: Arc<Shared>,
    initial_conf_state: ConfState,
    fetching: RefCell<BTreeSet<u64>>,
    /// Set only while Raft is told of a fetch.
    fetched: RefCell<Vec<Entry>>,
}

/// A node that will deliver every committed entry after the snapshot.
pub fn new_node(shared: Arc<Shared>, log: Log, snapshot: &SnapshotMeta) -> raft::Result<Node> {
    let config = raft::Config {
        id: raft_id(member_id(&shared.config)),
        applied: snapshot.index,
        election_tick: Election::TIMEOUT_TICKS,
        heartbeat_tick: Election::HEARTBEAT_TICKS,
        check_quorum: true,
        pre_vote: true,
        max_size_per_msg: MESSAGE_BYTES,
        max_inflight_msgs: MESSAGES_IN_FLIGHT,
        max_committed_size_per_ready: COMMITTED_BYTES_PER_READY,
        ..raft::Config::default()
    };
    let store = Store {
        log,
        unreadable_through: 0,
        too_far_behind: RefCell::default(),
        replay_failure: RefCell::default(),
        shared,
        initial_conf_state: snapshot.conf_state.clone(),
        fetching: RefCell::default(),
        fetched: RefCell::default(),
    };
    RawNode::new(&config, store, &slog::Logger::root(ToDebugLog, slog::o!()))
}

/// Gives Raft the entries, unless a new leader's have replaced them meanwhile.
pub fn finish_fetch(
    node: &mut Node,
    Fetched { first_index, context, entries }: Fetched,
) -> storage::Result<()> {
    let store = node.store();
    store.fetching.borrow_mut().remove(&first_index);
    let entries = entries?;
    if entries.last().is_some_and(|last| store.log.term(last.index) == Some(last.term)) {
        store.fetched.replace(entries);
        node.on_entries_fetched(context);
        node.store().fetched.take();
    }
    Ok(())
}

impl Store {
    /// Where the log that can be sent begins.
    pub fn first_sendable(&self) -> u64 {
        self.log.first_index().max(self.unreadable_through + 1)
    }
}

impl raft::Storage for Store {
    fn initial_state(&self) -> raft::Result<RaftState> {
        Ok(RaftState::new(self.log.hard_state().clone(), self.initial_conf_state.clone()))
    }

    fn entries(
        &self,
        low: u64,
        high: u64,
        max_size: impl Into<Option<u64>>,
        context: GetEntriesContext,
    ) -> raft::Result<Vec<Entry>> {
        if self.fetched.borrow().first().is_some_and(|first| first.index == low) {
            return Ok(self.fetched.take().into_iter().take_while(|entry| entry.index < high).collect());
        }
        match self.log.entries(low, high, max_size.into().unwrap_or(u64::MAX)) {
            Entries::InMemory(entries) => Ok(entries),
            // Only the replay after a start.
            Entries::OnDisk(fetch) if !context.can_async() => {
                Ok(fetch.run().map_err(|error| self.replay_failure.replace(Some(error))).unwrap_or_default())
            }
            Entries::OnDisk(fetch) if low >= self.first_sendable() => {
                if self.fetching.borrow_mut().insert(low) {
                    self.shared.send(ToChores::Fetch { fetch, first_index: low, context });
                }
                Err(StorageError::LogTemporarilyUnavailable.into())
            }
            Entries::OnDisk(_) | Entries::Purged => Err(StorageError::Compacted.into()),
        }
    }

    fn term(&self, index: u64) -> raft::Result<u64> {
        let missing = || {
            if index < self.log.first_index() { StorageError::Compacted } else { StorageError::Unavailable }
        };
        Ok(self.log.term(index).ok_or_else(missing)?)
    }

    fn first_index(&self) -> raft::Result<u64> {
        Ok(self.log.first_index())
    }

    fn last_index(&self) -> raft::Result<u64> {
        Ok(self.log.last_index())
    }

    /// Snapshots do not go through Raft. The member pulls one, and starts a new node on it.
    fn snapshot(&self, _: u64, to: u64) -> raft::Result<Snapshot> {
        self.too_far_behind.borrow_mut().insert(to);
        Err(StorageError::SnapshotTemporarilyUnavailable.into())
    }
}

/// Raft's own commentary. Sync logs what operators need in their terms.
struct ToDebugLog;

impl slog::Drain for ToDebugLog {
    type Ok = ();
    type Err = slog::Never;

    fn log(&self, record: &slog::Record, _: &slog::OwnedKVList) -> Result<(), slog::Never> {
        // Its debug lines print whole entries, which hold users' data and session passwords.
        if log::log_enabled!(log::Level::Debug) && record.level().is_at_least(slog::Level::Info) {
            let mut line = Line(record.msg().to_string());
            record.kv().serialize(record, &mut line).ok();
            log::debug!("raft: {}", line.0);
        }
        Ok(())
    }
}

struct Line(String);

impl slog::Serializer for Line {
    fn emit_arguments(&mut self, key: slog::Key, value: &fmt::Arguments) -> slog::Result {
        Ok(write!(self.0, " {key}={value}")?)
    }
}
