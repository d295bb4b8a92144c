//! The counts and latencies of one connection, or of all.

use std::collections::BTreeMap;
use std::time::{Duration, Instant, SystemTime};

use hdrhistogram::Histogram;

use super::plan::Operation;
use crate::client;

/// Within 1%, in about 30 KB for each operation of each connection.
const SIGNIFICANT_DIGITS: u8 = 2;

pub struct Measured {
    pub tally: Tally,
    /// The end of the warm-up.
    pub began: SystemTime,
    /// From then until the last reply.
    pub elapsed: Duration,
    /// Requests that were due, but that a fixed rate never got to.
    pub unsent: u64,
}

impl Measured {
    pub fn until_now(began: Instant, tally: Tally, unsent: u64) -> Self {
        let elapsed = began.elapsed();
        Self { tally, began: SystemTime::now() - elapsed, elapsed, unsent }
    }
}

pub struct Tally {
    /// Of the right replies, indexed by operation.
    latencies_ns: [Histogram<u64>; Operation::ALL.len()],
    /// By operation and reason.
    pub errors: BTreeMap<(&'static str, String), u64>,
}

fn histogram() -> Histogram<u64> {
    Histogram::new(SIGNIFICANT_DIGITS).expect("the precision is within the library's range")
}

fn merge(into: &mut Histogram<u64>, from: &Histogram<u64>) {
    into.add(from).expect("the histogram resizes itself");
}

impl Default for Tally {
    fn default() -> Self {
        Self { latencies_ns: Operation::ALL.map(|_| histogram()), errors: BTreeMap::new() }
    }
}

impl Tally {
    /// There is no `latency` during the warm-up, when only failures count.
    pub fn record(
        &mut self,
        operation: Operation,
        is_right: &client::Result<bool>,
        latency: Option<Duration>,
    ) {
        let reason = match (is_right, latency) {
            (Ok(true), Some(latency)) => {
                self.latencies_ns[operation as usize] += latency.as_nanos() as u64;
                return;
            }
            (Ok(true), None) => return,
            (Ok(false), _) => "wrong reply".into(),
            (Err(error), _) => error.to_string(),
        };
        *self.errors.entry((operation.name(), reason)).or_default() += 1;
    }

    pub fn add(&mut self, other: &Self) {
        self.latencies_ns.iter_mut().zip(&other.latencies_ns).for_each(|(ours, theirs)| merge(ours, theirs));
        for (kind, count) in &other.errors {
            *self.errors.entry(kind.clone()).or_default() += count;
        }
    }

    /// The operations that had a right reply.
    pub fn by_operation(&self) -> impl Iterator<Item = (&'static str, &Histogram<u64>)> {
        let all = Operation::ALL.iter().map(|operation| operation.name()).zip(&self.latencies_ns);
        all.filter(|(_, latencies)| !latencies.is_empty())
    }

    pub fn total(&self) -> Histogram<u64> {
        let mut total = histogram();
        self.latencies_ns.iter().for_each(|latencies| merge(&mut total, latencies));
        total
    }
}
