//! What the poll loops count.

use super::Tally;

/// Frames and their latency, for one connection or for a whole poll loop.
#[derive(Clone, Copy, Debug, Default)]
pub struct Traffic {
    pub received: u64,
    pub sent: u64,
    /// From a request's arrival to its reply.
    pub latency_us: Tally,
}

impl Traffic {
    pub fn merge(&mut self, other: &Self) {
        (self.received, self.sent) = (self.received + other.received, self.sent + other.sent);
        self.latency_us.merge(&other.latency_us);
    }
}

/// What one poll loop publishes at the end of each turn.
#[derive(Default)]
pub struct LoopMetrics {
    /// Since the start, or since an operator reset it.
    pub traffic: Traffic,
    pub outstanding: usize,
}
