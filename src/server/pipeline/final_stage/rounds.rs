//! Rounds that prove this member's tree current: a quorum confirms the leader's commit index, and Final
//! applies that far. One round serves every read that arrived before it was asked for.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use crate::server::ensemble::{Asker, Round};
use crate::server::pipeline::ToPrep;
use crate::server::shared::Shared;

/// A round is lost without notice when the leader or a link changes.
const RETRY: Duration = Duration::from_millis(50);

#[derive(Default)]
pub struct Rounds {
    wanted: u64,
    asked: u64,
    confirmed: u64,
    current: u64,
    /// Confirmed rounds, each with the index that Final has yet to reach.
    unapplied: VecDeque<(u64, u64)>,
    retry_at: Option<Instant>,
}

impl Rounds {
    /// The number of a round that will be asked for after this call.
    pub fn want_next(&mut self) -> u64 {
        self.wanted = self.asked + 1;
        self.wanted
    }

    pub fn is_current(&self, round: u64) -> bool {
        round <= self.current
    }

    pub fn confirm(&mut self, round: u64, index: u64) {
        if round > self.confirmed {
            (self.confirmed, self.retry_at) = (round, None);
            self.unapplied.push_back((round, index));
        }
    }

    /// Says whether a round has become current.
    pub fn advance(&mut self, applied_index: u64) -> bool {
        let before = self.current;
        while let Some((round, _)) = self.unapplied.pop_front_if(|(_, index)| *index <= applied_index) {
            self.current = round;
        }
        self.current > before
    }

    /// Gives up on the round in flight.
    pub fn ask_again(&mut self) {
        self.retry_at = None;
    }

    pub fn ask_if_due(&mut self, shared: &Shared, now: Instant) {
        if self.wanted > self.confirmed && self.retry_at.is_none_or(|retry_at| now >= retry_at) {
            (self.asked, self.retry_at) = (self.asked + 1, Some(now + RETRY));
            shared.send(ToPrep::Confirm(Round::new(shared, Asker::Final, self.asked), Vec::new()));
        }
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.retry_at.filter(|_| self.wanted > self.confirmed)
    }
}
