//! When a client was last heard, and how much of that the leader is known to know.

use std::time::{Duration, Instant};

pub struct Liveness {
    /// When the connection was accepted, or its session began here.
    began: Instant,
    last_heard: Instant,
    /// The session cannot expire until a whole timeout after this.
    confirmed: Instant,
    /// The earliest activity that no confirmed report covers.
    unconfirmed_since: Option<Instant>,
}

impl Liveness {
    pub fn new(now: Instant) -> Self {
        Self { began: now, last_heard: now, confirmed: now, unconfirmed_since: None }
    }

    /// The leader takes the handshake after this, and starts the timeout then.
    pub fn start_session(&mut self, now: Instant) {
        *self = Self::new(now);
    }

    pub fn began(&self) -> Instant {
        self.began
    }

    pub fn last_heard(&self) -> Instant {
        self.last_heard
    }

    pub fn hear(&mut self, now: Instant) {
        self.last_heard = now;
        self.unconfirmed_since.get_or_insert(now);
    }

    pub fn is_unconfirmed(&self) -> bool {
        self.unconfirmed_since.is_some()
    }

    /// The report made at `reported` is confirmed. It named this session if it was unconfirmed by then.
    pub fn confirm(&mut self, reported: Instant) {
        if self.unconfirmed_since.is_some_and(|since| since < reported) {
            self.confirmed = self.confirmed.max(reported);
            self.unconfirmed_since = (self.last_heard >= reported).then_some(reported);
        }
    }

    /// Whether the client believes in a session that the leader may soon expire. It must hear of the trouble
    /// first, so it is cut off two thirds into the timeout. One that speaks up late gets a moment more.
    pub fn is_at_risk(&self, timeout: Duration, now: Instant) -> bool {
        let Some(since) = self.unconfirmed_since else { return false };
        let usual_cutoff = self.confirmed + timeout * 2 / 3;
        let latest_cutoff = self.confirmed + timeout * 9 / 10;
        let cutoff = (since + timeout / 6).clamp(usual_cutoff, latest_cutoff);
        now > cutoff && now > since + timeout / 50
    }
}
