//! Members that are new, wiped, foreign or far behind, from either end.

use anyhow::{Result, ensure};
use log::info;

use super::Replica;
use crate::server::ensemble::{
    MemberId, PeerMessage, Peers, Presence, ToTransfers, majority, member_of, raft_id,
};
use crate::server::pipeline::sync::unformed::Unformed;
use crate::server::pipeline::sync::{Fetched, Member, store};
use crate::server::stage::Now;
use crate::server::warn::warn_limited;
use crate::storage::{self, Staged};
use crate::tree::Tree;

impl Replica {
    pub fn meet(
        mut self: Box<Self>,
        member: MemberId,
        presence: &Presence,
        is_new: bool,
        peers: &Peers,
        now: Now,
    ) -> Result<Member> {
        if let Some(foreign) = presence.formed().filter(|formed| formed.ensemble_id != self.ensemble_id) {
            let mine = self.formed();
            if mine.is_pristine() && foreign.claim() > mine.claim() {
                info!("server.{member} formed the ensemble at the same time, and this member gives way");
                let Self { shared, node, rng, .. } = *self;
                return Ok(Member::Unformed(Unformed::new(
                    shared,
                    node.raft.r.raft_log.store.log,
                    mine.founding.rank,
                    None,
                    rng,
                    now,
                )));
            }
            // While both are pristine, the other side is about to give way or to outrank this one.
            if !mine.is_pristine() {
                self.refuse_if_outnumbered(foreign.ensemble_id, peers)?;
            }
            if is_new {
                warn_limited!("server.{member} holds the data of another ensemble, and is ignored");
            }
        }
        if is_new {
            self.election.start_over();
            self.start_over_with(member, presence.formed().map_or(0, |formed| formed.last.index));
        }
        Ok(Member::Replica(self))
    }

    fn refuse_if_outnumbered(&self, foreign_id: u128, peers: &Peers) -> Result<()> {
        let voters: Vec<_> = self.shared.config.members.voters().collect();
        let foreigners =
            peers.formed().filter(|(member, it)| it.ensemble_id == foreign_id && voters.contains(member));
        ensure!(
            foreigners.count() < majority(&voters),
            "{} holds the data of another ensemble than the one that most listed members are in; correct dataDir \
             or the server.N lines, or move its rookery folders away to fetch their data",
            self.shared.config.data_dir.display()
        );
        Ok(())
    }

    /// Raft never takes back what a member has acknowledged, but the member may have lost it.
    fn start_over_with(&mut self, member: MemberId, its_last_index: u64) {
        let (is_leader, last_index) = (self.is_leader(), self.node.raft.raft_log.last_index());
        if let Some(progress) = self.node.raft.mut_prs().get_mut(raft_id(member)).filter(|_| is_leader) {
            progress.matched = 0;
            progress.become_probe();
            progress.next_idx =
                if its_last_index == 0 { last_index } else { its_last_index.min(last_index) } + 1;
            self.node.raft.send_append(raft_id(member));
        }
    }

    pub(super) fn send_fetched(&mut self, fetched: Fetched) {
        match store::finish_fetch(&mut self.node, fetched) {
            Ok(()) | Err(storage::Error::Purged) => {}
            Err(error) => {
                warn_limited!(
                    "a member that lags will get a snapshot, since the old log cannot be read: {error}"
                );
                self.node.mut_store().unreadable_through = self.feed.index;
                self.feed.wants_snapshot = true;
            }
        }
    }

    pub(super) fn tell_those_too_far_behind(&mut self, now: Now) {
        let store = self.node.store();
        for member in store.too_far_behind.take().into_iter().filter_map(member_of) {
            self.shared.send_peer(member, PeerMessage::TooFarBehind { first_index: store.first_sendable() });
            // No snapshot is taken until the change of members ends, which may need this very member.
            if self.is_joint && self.feed.wants_snapshot {
                self.election.hand_over(None, now.instant);
            }
        }
    }

    pub(super) fn fetch_snapshot(&mut self, from: MemberId, first_index: u64) {
        if !self.is_fetching_snapshot && self.node.raft.raft_log.committed + 1 < first_index {
            info!("this member is too far behind for the log, and fetches a snapshot from server.{from}");
            self.is_fetching_snapshot = true;
            self.shared.send(ToTransfers::Fetch { from, store: self.node.store().log.store().clone() });
        }
    }

    pub(super) fn serve_snapshot(&mut self, to: MemberId, transfer: u64) {
        match self.log().send_snapshot() {
            Ok(Some(snapshot)) => {
                // Only its receiver checks a snapshot, so one that is asked for again may be damaged.
                let index = snapshot.meta.index;
                self.feed.wants_snapshot |= self.served.insert(to, index) == Some(index);
                self.shared.send(ToTransfers::Serve { to, transfer, snapshot: Box::new(snapshot) })
            }
            Ok(None) => {}
            Err(error) => {
                warn_limited!("cannot send a snapshot, and will write a new one: {error}");
                self.feed.wants_snapshot = true;
            }
        }
    }

    /// Starts a new Raft node on the snapshot, with the old one's term and vote.
    pub fn install(mut self: Box<Self>, snapshot: Result<(Staged, Tree)>, now: Now) -> Result<Member> {
        self.is_fetching_snapshot = false;
        let log = &self.node.raft.raft_log;
        // A log that has the snapshot's last entry may go on with others that were acknowledged.
        let is_useful = |staged: &Staged| {
            let meta = staged.meta();
            meta.ensemble_id == self.ensemble_id
                && meta.index > log.committed
                && !log.match_term(meta.index, meta.term)
        };
        match snapshot {
            Ok((staged, tree)) if is_useful(&staged) && !self.is_leader() => {
                let (meta, hard_state) = (staged.meta().clone(), self.node.raft.hard_state());
                let Self { shared, node, rng, .. } = *self;
                let mut log = node.raft.r.raft_log.store.log;
                log.set_hard_state(&hard_state);
                log.reset_to(staged)?;
                info!("installed a snapshot of {} nodes at zxid {:#x}", tree.node_count(), tree.zxid());
                return Ok(Member::Replica(Self::new(shared, log, meta, tree, rng, now)?));
            }
            // The leader is to look at this member's log afresh.
            Ok(_) => self.incarnation = self.rng.u64(..),
            Err(error) => warn_limited!("cannot fetch a snapshot, and will try again: {error:#}"),
        }
        Ok(Member::Replica(self))
    }
}
