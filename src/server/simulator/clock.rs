//! Simulated time, and when each thread or client is next to run. Idle time is skipped.

use std::cell::Cell;
use std::time::{Duration, Instant};

/// Microseconds since the run began.
pub type Time = u64;
pub const MS: Time = 1000;
pub const SECOND: Time = 1000 * MS;
pub const NEVER: Time = Time::MAX;

/// One thread of one member, or one client.
pub type Actor = usize;

pub struct Clock {
    base: Instant,
    now: Cell<Time>,
    due: Vec<Cell<Time>>,
}

impl Clock {
    pub fn new(actors: usize) -> Self {
        Self { base: Instant::now(), now: Cell::new(0), due: vec![Cell::new(NEVER); actors] }
    }

    pub fn now(&self) -> Time {
        self.now.get()
    }

    pub fn instant(&self) -> Instant {
        self.base + Duration::from_micros(self.now())
    }

    /// Rounded up, so that a deadline has passed when its stage runs.
    pub fn time_of(&self, instant: Instant) -> Time {
        (instant.saturating_duration_since(self.base).as_nanos() as Time).div_ceil(1000)
    }

    pub fn advance_to(&self, time: Time) {
        self.now.set(self.now().max(time));
    }

    /// The actor runs no later than this.
    pub fn wake(&self, actor: Actor, at: Time) {
        self.due[actor].update(|due| due.min(at));
    }

    pub fn put_to_sleep(&self, actor: Actor) {
        self.due[actor].set(NEVER);
    }

    pub fn next(&self) -> (Time, Actor) {
        let mut next = (NEVER, 0);
        for (actor, due) in self.due.iter().enumerate() {
            if due.get() < next.0 {
                next = (due.get(), actor);
            }
        }
        next
    }
}
