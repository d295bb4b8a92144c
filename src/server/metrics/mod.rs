//! Counts that the stages keep and the reports read.
//!
//! Invariant: measuring costs a request no clock read, lock or shared atomic. Those are paid per batch.
//! Knows nothing about: how a figure is shown, or to whom.

mod summary;
mod traffic;

use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;

pub use summary::Tally;
pub use traffic::{LoopMetrics, Traffic};

use super::pipeline::CloseReason;

/// As in ZooKeeper, a digest is kept for every so many transactions, and so many are kept.
const ZXIDS_PER_DIGEST: i64 = 128;
const DIGESTS_KEPT: usize = 1024;

#[derive(Default)]
pub struct Counter(AtomicU64);

impl Counter {
    pub fn add(&self, count: u64) {
        self.0.fetch_add(count, Relaxed);
    }

    pub fn set(&self, value: u64) {
        self.0.store(value, Relaxed);
    }

    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

macro_rules! metrics {
    (counters: $($counter:ident),+;) => {
        #[derive(Default)]
        pub struct Metrics {
            $(pub $counter: Counter,)+
            pub watch_count: Counter,
            pub loops: Vec<Mutex<LoopMetrics>>,
            pub disconnects: Mutex<BTreeMap<CloseReason, u64>>,
            /// Zxids, each with the tree's digest at that point.
            pub digests: Mutex<VecDeque<(i64, u64)>>,
        }

        impl Metrics {
            /// Each count under ZooKeeper's name for it.
            pub fn counters(&self) -> Vec<(&'static str, u64)> {
                vec![$((stringify!($counter), self.$counter.get()),)+]
            }
        }
    };
}

metrics! {
    counters: connection_request_count, connection_revalidate_count, connection_rejected,
        sessionless_connections_expired, stale_sessions_expired, stale_requests, stale_requests_dropped,
        stale_replies, throttled_ops, request_throttle_wait_count, large_requests_rejected, auth_failed_count,
        digest_mismatches_count, fsync_threshold_exceed_count, snapshot_error_count, looking_count, snap_count;
}

impl Metrics {
    pub fn new(poll_loops: usize) -> Self {
        Self { loops: (0..poll_loops).map(|_| Mutex::default()).collect(), ..Self::default() }
    }

    /// An entry took the tree from one zxid to another. Members share entries, so they note the same zxids.
    pub fn note_digest(&self, before: i64, zxid: i64, digest: u64) {
        if before / ZXIDS_PER_DIGEST != zxid / ZXIDS_PER_DIGEST {
            let mut digests = self.digests.lock();
            if digests.len() == DIGESTS_KEPT {
                digests.pop_front();
            }
            digests.push_back((zxid, digest));
        }
    }
}
