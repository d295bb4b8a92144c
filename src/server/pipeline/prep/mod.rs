//! Prep: on the leader, turns writes into transactions; on every member, sees its own writes through.
//!
//! Invariant: it never changes the tree, and each of its entries is for one term only.
//! Knows nothing about: sockets, files, Raft's messages.

mod backlog;
mod checks;
mod leader;
mod pending;
mod reaper;
mod reconfig;
mod sessions;

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use super::{Requests, ToSync};
use crate::server::config::Membership;
use crate::server::connections::{Leftover, ToLoop};
use crate::server::ensemble::{Forward, Leadership, MemberId, PeerMessage, Round};
use crate::server::shared::Shared;
use crate::server::stage::{Mail, Now, Stage};
use backlog::Backlog;
use leader::Leader;

/// Nothing wakes Prep when Final has applied a batch, and leftovers can keep new clients out.
const LEFTOVER_RECHECK: Duration = Duration::from_millis(10);

pub enum ToPrep {
    Writes(Requests),
    Leftover(Leftover),
    /// Another member's writes.
    Forwarded(MemberId, Forward),
    /// These sessions are alive, and a quorum is asked to confirm the round.
    Confirm(Round, Vec<i64>),
    Leadership(Leadership),
    /// Final has applied this term's first entry.
    TermApplied(u64),
    /// What was sent to this member before may have been lost.
    Linked(MemberId),
    /// Final installed a snapshot, so it cannot tell which of the backlog's writes took effect.
    AbandonBacklog,
    /// Whether a quorum of the members that a reconfig names is up to date.
    Vetted {
        term: u64,
        has_quorum: bool,
    },
    /// Most voters were restarted with this list of members.
    Adopt {
        term: u64,
        members: Membership,
    },
}

pub struct Prep {
    shared: Arc<Shared>,
    leadership: Leadership,
    applied_term: u64,
    backlog: Backlog,
    /// Each with the sequence number of the last batch that came before it.
    leftovers: VecDeque<(u64, Leftover)>,
    /// The batches up to this one were emptied, and a snapshot may have hidden that they were applied.
    abandoned: u64,
    leader: Option<Leader>,
    /// From members that applied the term's first entry before this one did. They will not send them again.
    early: Vec<(MemberId, Forward)>,
    trim_at: Option<Instant>,
}

impl Stage for Prep {
    const NAME: &str = "prep";
    const IS_URGENT: bool = true;
    type Input = ToPrep;

    fn handle(&mut self, input: ToPrep, now: Now) -> anyhow::Result<()> {
        match input {
            ToPrep::Writes(writes) => {
                let first_new = self.backlog.next_sequence();
                self.backlog.push(writes);
                self.submit_from(first_new, now);
            }
            ToPrep::Leftover(leftover) => {
                self.leftovers.push_back((self.backlog.next_sequence() - 1, leftover))
            }
            ToPrep::Forwarded(member, forward)
                if forward.term > self.applied_term.min(self.leadership.term) =>
            {
                self.early.push((member, forward))
            }
            ToPrep::Forwarded(member, forward) => {
                self.as_leader(forward.term, |it| it.take(member, forward, now))
            }
            ToPrep::Confirm(round, sessions) => self.confirm(round, sessions, now),
            ToPrep::Leadership(leadership) => {
                self.leadership = leadership;
                self.change_course(now);
            }
            ToPrep::TermApplied(term) => {
                self.applied_term = term;
                self.change_course(now);
            }
            ToPrep::Linked(member) if Some(member) == self.leadership.leader => self.resubmit(now),
            ToPrep::Linked(_) => {}
            ToPrep::AbandonBacklog => {
                self.backlog.abandon();
                self.abandoned = self.backlog.next_sequence() - 1;
            }
            ToPrep::Vetted { term, has_quorum } => self.as_leader(term, |it| it.vetted(has_quorum, now)),
            ToPrep::Adopt { term, members } => self.as_leader(term, |it| it.adopt(members, now)),
        }
        Ok(())
    }

    /// Expiry comes here, after every report of activity that was queued.
    fn end_turn(&mut self, now: Now) -> anyhow::Result<()> {
        if let Some(leader) = &mut self.leader {
            leader.end_turn(now);
        }
        self.trim_backlog();
        let pause = if self.leftovers.is_empty() { self.shared.config.tick } else { LEFTOVER_RECHECK };
        self.trim_at = (!self.backlog.is_empty()).then(|| now.instant + pause);
        Ok(())
    }

    fn deadline(&self) -> Option<Instant> {
        self.leader.as_ref().map(Leader::deadline).into_iter().chain(self.trim_at).min()
    }
}

impl Prep {
    pub fn new(shared: Arc<Shared>) -> Self {
        Self {
            shared,
            leadership: Leadership::default(),
            applied_term: 0,
            backlog: Backlog::default(),
            leftovers: VecDeque::new(),
            abandoned: 0,
            leader: None,
            early: Vec::new(),
            trim_at: None,
        }
    }

    /// The leader, once this member knows the fate of everything that it sent to earlier ones.
    fn settled_leader(&self) -> Option<MemberId> {
        self.leadership.leader.filter(|_| self.applied_term == self.leadership.term)
    }

    fn as_leader(&mut self, term: u64, act: impl FnOnce(&mut Leader)) {
        if let Some(leader) = &mut self.leader
            && leader.term() == term
        {
            act(leader);
        }
    }

    fn change_course(&mut self, now: Now) {
        let term = self.leadership.term;
        self.leader.take_if(|leader| leader.term() != term || !self.leadership.is_mine());
        if self.leadership.is_mine() && self.settled_leader().is_some() && self.leader.is_none() {
            self.leader = Some(Leader::new(self.shared.clone(), term, now));
        }
        let reached = self.applied_term.min(term);
        for (member, forward) in self.early.extract_if(.., |(_, it)| it.term <= reached).collect::<Vec<_>>() {
            self.as_leader(forward.term, |it| it.take(member, forward, now));
        }
        self.resubmit(now);
    }

    fn trim_backlog(&mut self) {
        let applied = self.shared.applied_sequence.load(SeqCst);
        self.backlog.trim(applied);
        let gone = applied.max(self.abandoned);
        while let Some((_, leftover)) = self.leftovers.pop_front_if(|(sequence, _)| *sequence <= gone) {
            self.shared.send(Mail::Loop(leftover.poll_loop, ToLoop::Leftover(leftover)));
        }
    }

    /// Safe at any time: the leader takes each batch once, by its sequence number.
    fn resubmit(&mut self, now: Now) {
        if self.settled_leader().is_some() {
            self.trim_backlog();
            self.backlog.drop_closed_connections();
            self.submit_from(0, now);
        }
    }

    fn submit_from(&mut self, sequence: u64, now: Now) {
        let Some(to) = self.settled_leader() else { return };
        for forward in self.backlog.forwards(self.shared.boot, self.leadership.term, sequence) {
            match &mut self.leader {
                Some(leader) => leader.take(to, forward, now),
                None => self.shared.send_peer(to, PeerMessage::Forward(forward)),
            }
        }
    }

    /// A round that finds no leader is dropped, and whoever asked for it asks again.
    fn confirm(&mut self, round: Round, sessions: Vec<i64>, now: Now) {
        if let Some(leader) = &mut self.leader {
            leader.touch(&sessions, now);
            self.shared.send(ToSync::Confirm { term: leader.term(), round });
        } else if let Some(leader) = self.leadership.leader.filter(|_| round.boot == self.shared.boot) {
            self.shared.send_peer(leader, PeerMessage::Confirm(round, sessions));
        }
    }
}
