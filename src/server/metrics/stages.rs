//! How long each stage's mail waits and its turns take, and which stage held a request up.

use std::collections::VecDeque;
use std::sync::LazyLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::Summary;

/// Turns that took this long, with the wait for a CPU before them, are remembered, to explain slow requests.
const LONG_TURN: Duration = Duration::from_millis(1);
const LONG_TURNS_KEPT: usize = 256;

static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);

/// An optional instant that threads share without a lock.
#[derive(Default)]
struct Stamp(AtomicU64);

impl Stamp {
    fn set(&self, at: Instant) {
        self.0.store(at.saturating_duration_since(*ORIGIN).as_nanos() as u64 + 1, Relaxed);
    }

    fn get(&self) -> Option<Instant> {
        self.0.load(Relaxed).checked_sub(1).map(|nanos| *ORIGIN + Duration::from_nanos(nanos))
    }

    fn take(&self) -> Option<Instant> {
        self.0.swap(0, SeqCst).checked_sub(1).map(|nanos| *ORIGIN + Duration::from_nanos(nanos))
    }
}

#[derive(Clone, Default)]
pub struct Turns {
    /// Of the oldest message in each turn.
    pub queue_ns: Summary,
    pub work_ns: Summary,
    /// Messages or ready sockets in each turn. A message is a whole batch of requests.
    pub batch: Summary,
    /// Its start and its length, since the monitor last took it.
    longest: Option<(Instant, Duration)>,
}

/// One thread's meter. Senders call `note_sent`, and the thread itself the rest.
#[derive(Default)]
pub struct StageMeter {
    oldest_sent: Stamp,
    busy_since: Stamp,
    pub turns: Mutex<Turns>,
    long_turns: Mutex<VecDeque<(Instant, Instant)>>,
}

impl StageMeter {
    /// Comes before the send. It reads the clock only if no earlier message waits.
    pub fn note_sent(&self) {
        if self.oldest_sent.get().is_none() {
            self.oldest_sent.set(Instant::now());
        }
    }

    /// When the oldest message was sent. Comes after the messages to take have been counted.
    pub fn note_taken(&self) -> Option<Instant> {
        self.oldest_sent.take()
    }

    pub fn begin_turn(&self, now: Instant) {
        self.busy_since.set(now);
    }

    pub fn end_turn(&self, oldest_sent: Option<Instant>, batch: usize, now: Instant) {
        let Some(began) = self.busy_since.take() else { return };
        let (work, mut turns) = (now.saturating_duration_since(began), self.turns.lock());
        oldest_sent.inspect(|&sent| {
            turns.queue_ns.record(began.saturating_duration_since(sent).as_nanos() as u64, 1)
        });
        turns.work_ns.record(work.as_nanos() as u64, 1);
        turns.batch.record(batch as u64, (batch > 0).into());
        turns.longest = turns.longest.filter(|&(_, longest)| longest > work).or(Some((began, work)));
        let wanted_since = oldest_sent.map_or(began, |sent| sent.min(began));
        if now >= wanted_since + LONG_TURN {
            let mut long_turns = self.long_turns.lock();
            let start = long_turns.back().map_or(wanted_since, |&(_, ended)| wanted_since.max(ended));
            if long_turns.len() == LONG_TURNS_KEPT {
                long_turns.pop_front();
            }
            long_turns.push_back((start, now));
        }
    }

    /// How long the present turn has lasted.
    pub fn busy_for(&self, now: Instant) -> Duration {
        self.busy_since.get().map_or(Duration::ZERO, |began| now.saturating_duration_since(began))
    }

    /// The start and length of the longest turn that has ended since the last call, and of the present turn.
    pub fn take_longest_turns(&self, now: Instant) -> impl Iterator<Item = (Instant, Duration)> {
        let ended = self.turns.lock().longest.take();
        ended
            .into_iter()
            .chain(self.busy_since.get().map(|began| (began, now.saturating_duration_since(began))))
    }

    /// How much of the time since `from` went into long turns.
    pub fn held_since(&self, from: Instant, now: Instant) -> Duration {
        let (long_turns, present) = (self.long_turns.lock(), self.busy_since.get().map(|began| (began, now)));
        let turns = long_turns.iter().copied().chain(present);
        turns.map(|(began, ended)| ended.saturating_duration_since(began.max(from))).sum()
    }
}
