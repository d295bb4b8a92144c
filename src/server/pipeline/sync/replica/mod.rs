//! Sync once it has data: the Raft node's host.

mod catch_up;
mod ready;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use log::info;
use raft::eraftpb::ConfState;
use raft::{ProgressState, StateRole};

use super::feed::Feed;
use super::store::{self, Node};
use super::{Proposal, ToSnapshots, ToSync};
use crate::server::ensemble::{
    Charter, Confirmations, Election, Formed, Founding, Leadership, MemberId, Note, PeerMessage,
    PeerStanding, Peers, Roster, Standing, State, TICK, last_position, member_id, member_of, raft_id,
};
use crate::server::pipeline::{ToFinal, ToPrep};
use crate::server::shared::Shared;
use crate::server::stage::Now;
use crate::storage::{Log, SnapshotMeta};
use crate::tree::Tree;

/// A lone server has no heartbeats to send, and so can sleep for longer.
const STANDALONE_TICK: Duration = Duration::from_secs(1);
const TICKS_PER_PRESENCE: u64 = 10;
const TICKS_PER_PURGE: u64 = 200;
/// How often to look whether Final has room again.
const FEED_RECHECK: Duration = Duration::from_micros(500);

pub struct Replica {
    pub incarnation: u64,
    shared: Arc<Shared>,
    node: Node,
    ensemble_id: u128,
    founding: Founding,
    rng: fastrand::Rng,
    feed: Feed,
    election: Election,
    roster: Roster,
    confirmations: Confirmations,
    proposals: VecDeque<Proposal>,
    /// Nobody hears who leads until the log is replayed up to here.
    replay_until: u64,
    published: Option<Leadership>,
    is_joint: bool,
    /// A round was confirmed in this term as leader, which shows that Prep is at work.
    has_confirmed: bool,
    is_fetching_snapshot: bool,
    /// The index of the snapshot that each member was last sent.
    served: BTreeMap<MemberId, u64>,
    ticks: u64,
    leaderless_ticks: usize,
    has_flushed_since_tick: bool,
    next_tick: Instant,
    retry_at: Option<Instant>,
}

impl Replica {
    /// `log` continues the snapshot, whose tree goes to Final.
    pub fn new(
        shared: Arc<Shared>,
        log: Log,
        meta: SnapshotMeta,
        tree: Tree,
        mut rng: fastrand::Rng,
        now: Now,
    ) -> Result<Box<Self>> {
        let Charter { founding, members } = Charter::parse(&meta.membership)?;
        let note = Note::decode(log.note())?;
        shared.send(ToFinal::Install { tree: Box::new(tree), index: meta.index, term: meta.term });
        Ok(Box::new(Self {
            incarnation: rng.u64(..),
            replay_until: log.hard_state().commit,
            node: store::new_node(shared.clone(), log, &meta)?,
            ensemble_id: meta.ensemble_id,
            founding,
            feed: Feed::new(shared.clone(), &meta),
            election: Election::new(note.floor, rng.u64(..)),
            roster: Roster::new(shared.clone(), members),
            confirmations: Confirmations::default(),
            proposals: VecDeque::new(),
            published: None,
            is_joint: false,
            has_confirmed: false,
            is_fetching_snapshot: false,
            served: BTreeMap::new(),
            ticks: 0,
            leaderless_ticks: 0,
            has_flushed_since_tick: false,
            next_tick: now.instant,
            retry_at: None,
            rng,
            shared,
        }))
    }

    pub fn handle(&mut self, input: ToSync, now: Now) -> Result<()> {
        match input {
            ToSync::Propose(proposal) => self.proposals.push_back(proposal),
            ToSync::Confirm { term, round } if self.leads_in(term) => self.confirmations.ask(round),
            ToSync::Vet { term, members } if self.leads_in(term) => {
                self.roster.vet(&self.node, members, Some(now.instant))
            }
            ToSync::Peer(from, PeerMessage::Raft(mut message)) => {
                (message.from, message.to) = (raft_id(from), self.node.raft.id);
                self.election.step(&mut self.node, *message, now.instant);
            }
            ToSync::Peer(from, PeerMessage::Busy) => self.election.excuse(&mut self.node, from),
            ToSync::Peer(from, PeerMessage::TooFarBehind { first_index }) => {
                self.fetch_snapshot(from, first_index)
            }
            ToSync::Peer(from, PeerMessage::Pull { transfer }) => self.serve_snapshot(from, transfer),
            ToSync::LinkBroke(member) => self.election.link_broke(&mut self.node, member),
            ToSync::Fetched(fetched) => self.send_fetched(*fetched),
            ToSync::SnapshotWritten(file) => {
                self.feed.is_snapshot_running = false;
                if let Some(file) = file {
                    self.log().add_snapshot(file);
                }
                self.purge(now);
            }
            ToSync::HandOver(member) => self.election.hand_over(Some(member), now.instant),
            ToSync::TakeSnapshot => self.feed.wants_snapshot = true,
            ToSync::Retire => self.election.retire(now.instant),
            _ => {}
        }
        Ok(())
    }

    /// Says whether the other members should hear of its state.
    pub fn end_turn(&mut self, peers: &Peers, now: Now) -> Result<bool> {
        // A long stall counts as one tick, since the silence in it was this member's own.
        let is_tick = now.instant >= self.next_tick;
        if is_tick {
            self.tick(now)?;
        }
        let before = self.published;
        self.election.step_down_if_removed(&mut self.node, peers, now.instant);
        if self.is_leader() {
            self.steer(peers, is_tick, now.instant)?;
        }
        self.election.pursue_handover(&mut self.node, peers, now.instant);
        self.propose_queued()?;
        self.confirmations.begin(&mut self.node);
        if self.work_through_readies(now.instant)? {
            self.election.campaign_if_due(&mut self.node, now.instant);
            self.work_through_readies(now.instant)?;
        }
        let is_held_up =
            self.node.has_ready() || (self.is_joint && self.is_leader()) || !self.proposals.is_empty();
        self.retry_at = is_held_up.then_some(now.instant + FEED_RECHECK);
        self.snapshot_if_due();
        if is_tick || self.published != before {
            self.roster.update_links(
                &self.node,
                peers,
                self.ensemble_id,
                self.leaderless_ticks > Election::TIMEOUT_TICKS,
            );
            *self.shared.standing.lock() = self.standing(peers);
        }
        Ok(self.published != before || (is_tick && self.ticks.is_multiple_of(TICKS_PER_PRESENCE)))
    }

    pub fn deadline(&self) -> Instant {
        self.retry_at.or(self.election.deadline()).map_or(self.next_tick, |at| at.min(self.next_tick))
    }

    pub fn close(&mut self) -> Result<()> {
        Ok(self.log().close()?)
    }

    pub fn state(&self) -> State {
        State::Formed(self.formed())
    }

    fn formed(&self) -> Formed {
        let ConfState { voters, voters_outgoing, .. } = self.conf_state();
        Formed {
            ensemble_id: self.ensemble_id,
            founding: self.founding,
            term: self.node.raft.term,
            last: last_position(&self.node),
            quorums: [voters, voters_outgoing].map(|ids| ids.into_iter().filter_map(member_of).collect()),
            addresses: self.roster.addresses(&self.node),
            is_leader: self.is_leader(),
            may_lead: self.election.may_lead(&self.node),
        }
    }

    fn log(&mut self) -> &mut Log {
        &mut self.node.mut_store().log
    }

    fn is_leader(&self) -> bool {
        self.node.raft.state == StateRole::Leader
    }

    fn leads_in(&self, term: u64) -> bool {
        self.is_leader() && self.node.raft.term == term
    }

    /// Sorted, because Raft keeps the ids in hash sets.
    fn conf_state(&self) -> ConfState {
        let mut state = self.node.raft.prs().conf().to_conf_state();
        for ids in
            [&mut state.voters, &mut state.learners, &mut state.voters_outgoing, &mut state.learners_next]
        {
            ids.sort_unstable();
        }
        state
    }

    fn tick(&mut self, now: Now) -> Result<()> {
        self.next_tick = now.instant + if self.shared.config.is_ensemble() { TICK } else { STANDALONE_TICK };
        self.election.tick(&mut self.node);
        self.leaderless_ticks =
            if self.node.raft.leader_id == raft::INVALID_ID { self.leaderless_ticks + 1 } else { 0 };
        self.tell_those_too_far_behind(now);
        if self.ticks.is_multiple_of(TICKS_PER_PURGE) {
            self.purge(now);
        }
        self.ticks += 1;
        if !std::mem::take(&mut self.has_flushed_since_tick) {
            self.wait_for_disk(now.instant, Log::seal)?;
        }
        Ok(())
    }

    fn purge(&mut self, now: Now) {
        if let Some(job) = self.log().purge_job(now.wall_ms.max(0) as u64) {
            self.shared.send(ToSnapshots::Purge(job));
        }
    }

    fn snapshot_if_due(&mut self) {
        let (log, index) = (&self.node.store().log, self.feed.index);
        // In a joint configuration the members that are leaving still vote, but the charter has lost them.
        if index >= self.replay_until && self.feed.is_snapshot_due(log) && !self.is_joint {
            let charter = Charter { founding: self.founding, members: self.roster.members().clone() };
            let meta = SnapshotMeta {
                index,
                term: log.term(index).expect("the log has the entry that was just applied"),
                conf_state: self.conf_state(),
                ensemble_id: self.ensemble_id,
                membership: charter.to_text(),
                last_zxid: 0,
            };
            self.feed.mark_snapshot(log, meta);
        }
    }

    fn publish_leadership(&mut self) {
        if self.feed.index < self.replay_until {
            return;
        }
        let raft = &self.node.raft;
        let (me, leader) = (member_id(&self.shared.config), member_of(raft.leader_id));
        let leadership = Leadership { me, term: raft.term, leader, is_voter: raft.promotable() };
        let before = self.published.replace(leadership);
        if before == Some(leadership) {
            return;
        }
        if before.is_none_or(|before| (before.term, before.leader) != (leadership.term, leader)) {
            self.confirmations.abandon();
            self.roster.abandon();
            self.has_confirmed = false;
            match leader.filter(|_| self.shared.config.is_ensemble()) {
                Some(leader) => info!("server.{leader} leads in term {}", leadership.term),
                None if before.is_some_and(|before| before.leader.is_some()) => info!("there is no leader"),
                None => {}
            }
        }
        self.shared.send(ToPrep::Leadership(leadership));
        self.shared.send(ToFinal::Leadership(leadership));
    }

    fn standing(&self, peers: &Peers) -> Standing {
        let raft = &self.node.raft;
        let others = raft.prs().iter().filter(|(id, _)| **id != raft.id);
        let peer = |(&id, progress): (&u64, &raft::Progress)| {
            let is_linked = peers.presence(member_of(id)?).is_some();
            Some(PeerStanding {
                id: member_of(id)?,
                is_voter: raft.prs().conf().voters().contains(id),
                is_linked,
                matched_index: self.is_leader().then_some(progress.matched),
                is_replicating: is_linked && progress.state == ProgressState::Replicate,
            })
        };
        let mut peers: Vec<_> = others.filter_map(peer).collect();
        peers.sort_unstable_by_key(|peer| peer.id);
        Standing {
            leadership: self.published.unwrap_or_default(),
            commit_index: raft.raft_log.committed,
            peers,
        }
    }
}
