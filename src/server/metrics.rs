//! Counts that the stages keep and the reports read.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;

use super::pipeline::CloseReason;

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

/// Times from a request's arrival to its reply.
#[derive(Clone, Copy, Debug, Default)]
pub struct Latency {
    pub count: u64,
    pub total_us: u64,
    pub min_us: u64,
    pub max_us: u64,
    pub last_us: u64,
}

impl Latency {
    pub fn record(&mut self, time: Duration, count: u64) {
        let us = time.as_micros() as u64;
        self.merge(&Self { count, total_us: us * count, min_us: us, max_us: us, last_us: us });
    }

    pub fn merge(&mut self, other: &Self) {
        if other.count > 0 {
            self.min_us = if self.count == 0 { other.min_us } else { self.min_us.min(other.min_us) };
            (self.max_us, self.last_us) = (self.max_us.max(other.max_us), other.last_us);
            (self.count, self.total_us) = (self.count + other.count, self.total_us + other.total_us);
        }
    }
}

/// Frames and their latency, for one connection or for a whole poll loop.
#[derive(Clone, Copy, Debug, Default)]
pub struct Traffic {
    pub received: u64,
    pub sent: u64,
    pub latency: Latency,
}

impl Traffic {
    pub fn merge(&mut self, other: &Self) {
        (self.received, self.sent) = (self.received + other.received, self.sent + other.sent);
        self.latency.merge(&other.latency);
    }
}

/// What one poll loop publishes at the end of each turn.
#[derive(Clone, Copy, Debug, Default)]
pub struct LoopMetrics {
    pub traffic: Traffic,
    pub outstanding: usize,
}

macro_rules! metrics {
    ($($name:ident,)+) => {
        pub struct Metrics {
            $(pub $name: Counter,)+
            pub loops: Vec<Mutex<LoopMetrics>>,
            pub disconnects: Mutex<BTreeMap<CloseReason, u64>>,
        }

        impl Metrics {
            pub fn new(poll_loops: usize) -> Self {
                let loops = (0..poll_loops).map(|_| Mutex::default()).collect();
                Self { $($name: Counter::default(),)+ loops, disconnects: Mutex::default() }
            }

            /// Each count under ZooKeeper's name for it.
            pub fn counters(&self) -> Vec<(&'static str, u64)> {
                vec![$((stringify!($name), self.$name.get()),)+]
            }
        }
    };
}

metrics! {
    connection_request_count,
    connection_revalidate_count,
    connection_rejected,
    sessionless_connections_expired,
    stale_sessions_expired,
    stale_requests,
    stale_requests_dropped,
    stale_replies,
    throttled_ops,
    request_throttle_wait_count,
    large_requests_rejected,
    auth_failed_count,
    digest_mismatches_count,
    fsync_threshold_exceed_count,
    snapshot_error_count,
    looking_count,
    snap_count,
    watch_count,
}
