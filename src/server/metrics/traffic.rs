//! What the poll loops and Final count during a turn, and publish at its end.

use std::mem;
use std::time::Instant;

use super::{Metrics, Sample, Sampler, Summary, Tally};
use crate::protocol::EventType;

/// The monitor takes a loop's samples long before there are this many.
const SAMPLES_MAX: usize = 16 << 10;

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

/// What one poll loop has published.
#[derive(Default)]
pub struct LoopMetrics {
    /// Since the start, or since an operator reset it.
    pub traffic: Traffic,
    pub bytes_received: u64,
    pub outstanding: usize,
    pub samples: Vec<Sample>,
}

#[derive(Clone, Default)]
pub struct Latencies {
    pub read_us: Summary,
    pub write_us: Summary,
    /// Of both, since the monitor last took it.
    pub latest_us: Summary,
}

/// Requests that were answered after the same time.
#[derive(Clone, Copy)]
pub struct Answered {
    pub after_us: u64,
    pub reads: u64,
    pub writes: u64,
}

/// What one poll loop has yet to publish.
#[derive(Default)]
pub struct LoopMeter {
    pub traffic: Traffic,
    pub bytes_received: u64,
    pub sampler: Sampler,
    answered: Vec<Answered>,
}

impl LoopMeter {
    pub fn note_answered(&mut self, answered: Answered) {
        match self.answered.last_mut().filter(|last| last.after_us == answered.after_us) {
            Some(last) => {
                (last.reads, last.writes) = (last.reads + answered.reads, last.writes + answered.writes)
            }
            None => self.answered.push(answered),
        }
    }

    pub fn publish(&mut self, metrics: &Metrics, poll_loop: usize, outstanding: usize, now: Instant) {
        if !self.answered.is_empty() {
            let mut latencies = metrics.latencies.lock();
            for Answered { after_us, reads, writes } in self.answered.drain(..) {
                self.traffic.latency_us.record(after_us, reads + writes);
                latencies.read_us.record(after_us, reads);
                latencies.write_us.record(after_us, writes);
                latencies.latest_us.record(after_us, reads + writes);
            }
        }
        self.sampler.advance(now);
        let mut published = metrics.loops[poll_loop].lock();
        published.traffic.merge(&mem::take(&mut self.traffic));
        published.bytes_received += mem::take(&mut self.bytes_received);
        published.outstanding = outstanding;
        let room = SAMPLES_MAX - published.samples.len();
        published.samples.extend(self.sampler.samples.drain(..).take(room));
    }
}

/// What Final has sent.
#[derive(Clone, Copy, Default)]
pub struct Served {
    pub frame_bytes: Tally,
    /// Watchers for each event that had any: created, deleted, changed and children.
    pub watchers: [Tally; 4],
}

impl Served {
    pub fn note_event(&mut self, kind: EventType, watchers: usize) {
        let index = match kind {
            EventType::NodeCreated => 0,
            EventType::NodeDeleted => 1,
            EventType::NodeDataChanged => 2,
            _ => 3,
        };
        self.watchers[index].record(watchers as u64, (watchers > 0).into());
    }

    pub fn publish(&mut self, metrics: &Metrics) {
        let (news, mut published) = (mem::take(self), metrics.served.lock());
        published.frame_bytes.merge(&news.frame_bytes);
        published.watchers.iter_mut().zip(&news.watchers).for_each(|(all, new)| all.merge(new));
    }
}
