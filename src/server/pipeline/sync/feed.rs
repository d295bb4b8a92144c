//! Passes committed entries to Final, and marks the places for snapshots among them.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use raft::eraftpb::Entry;

use crate::server::pipeline::ToFinal;
use crate::server::shared::Shared;
use crate::storage::{self, Log, SnapshotMeta};

/// Sync takes no more from Raft while Final has this much to apply.
const UNAPPLIED_BYTES_MAX: usize = 8 << 20;

pub struct Feed {
    shared: Arc<Shared>,
    /// The last entry passed on.
    pub index: u64,
    bytes_since_snapshot: u64,
    zxid_at_snapshot: i64,
    pub is_snapshot_running: bool,
    /// Whatever the log's size.
    pub wants_snapshot: bool,
}

impl Feed {
    pub fn new(shared: Arc<Shared>, snapshot: &SnapshotMeta) -> Self {
        let (index, zxid_at_snapshot) = (snapshot.index, snapshot.last_zxid);
        Self {
            shared,
            index,
            bytes_since_snapshot: 0,
            zxid_at_snapshot,
            is_snapshot_running: false,
            wants_snapshot: false,
        }
    }

    pub fn is_full(&self) -> bool {
        self.shared.unapplied_bytes.load(SeqCst) > UNAPPLIED_BYTES_MAX
    }

    pub fn pass_on(&mut self, entries: Vec<Entry>) {
        let Some(last) = entries.last() else { return };
        let bytes: usize = entries.iter().map(|entry| storage::payload(entry).len()).sum();
        self.index = last.index;
        self.bytes_since_snapshot += bytes as u64;
        self.shared.unapplied_bytes.fetch_add(bytes, SeqCst);
        self.shared.send(ToFinal::Committed(entries));
    }

    pub fn is_snapshot_due(&self, log: &Log) -> bool {
        let transactions = (self.shared.zxid.load(SeqCst) - self.zxid_at_snapshot).max(0) as u64;
        let (last_index, last_bytes) =
            log.newest_snapshot().map_or((0, 0), |snapshot| (snapshot.index, snapshot.bytes));
        let is_due = storage::snapshot_is_due(
            transactions,
            self.bytes_since_snapshot,
            last_bytes,
            &log.store().options,
        );
        (is_due || self.wants_snapshot) && !self.is_snapshot_running && self.index > last_index
    }

    /// `meta` is as of the last entry passed on.
    pub fn mark_snapshot(&mut self, log: &Log, meta: SnapshotMeta) {
        (self.bytes_since_snapshot, self.zxid_at_snapshot) = (0, self.shared.zxid.load(SeqCst));
        (self.is_snapshot_running, self.wants_snapshot) = (true, false);
        self.shared.send(ToFinal::Snapshot(log.store().clone(), Box::new(meta)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_is_full_past_8_mib_of_unapplied_entries() {
        let shared = Arc::new(Shared::for_test(&[]).0);
        let mut feed = Feed::new(shared, &SnapshotMeta::default());
        let entry = |bytes| Entry { data: vec![0; bytes].into(), ..Entry::default() };
        feed.pass_on(vec![entry(1 << 20); 8]);
        assert!(!feed.is_full());
        feed.pass_on(vec![entry(1)]);
        assert!(feed.is_full());
    }
}
