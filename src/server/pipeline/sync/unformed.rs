//! Sync before Raft starts: it founds the ensemble, or fetches a first snapshot from it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use log::info;
use raft::eraftpb::{ConfState, HardState};

use super::Member;
use super::replica::Replica;
use crate::protocol::path;
use crate::server::config::{Address, Membership};
use crate::server::ensemble::{
    Charter, Forming, Founding, MemberId, Note, Peers, Plan, Position, Rank, STANDALONE, State, ToLinks,
    ToTransfers, conf_state_of, raft_id,
};
use crate::server::shared::Shared;
use crate::server::stage::Now;
use crate::server::warn::warn_limited;
use crate::storage::{Log, SnapshotMeta, Staged};
use crate::tree::Tree;

const RECHECK: Duration = Duration::from_millis(250);
/// Its vote in the term that it joins in, where it may have voted before. No member has this id.
const NOBODY: u64 = u64::MAX - 1;

/// What it learned from the members before it began to fetch.
struct Joining {
    ensemble_id: u128,
    term: u64,
    floor: Position,
}

pub struct Unformed {
    pub incarnation: u64,
    shared: Arc<Shared>,
    log: Log,
    forming: Forming,
    /// The tree that it would found the ensemble with. `None` if it knows that the ensemble exists.
    seed: Option<Tree>,
    joining: Option<Joining>,
    dialled: BTreeMap<MemberId, Address>,
    rng: fastrand::Rng,
    waiting_for: &'static str,
    next_check: Instant,
    resting_until: Instant,
}

impl Unformed {
    pub fn new(
        shared: Arc<Shared>,
        log: Log,
        rank: Rank,
        seed: Option<Tree>,
        mut rng: fastrand::Rng,
        now: Now,
    ) -> Box<Self> {
        let (incarnation, forming, now) = (rng.u64(..), Forming::new(rank), now.instant);
        Box::new(Self {
            incarnation,
            shared,
            log,
            forming,
            seed,
            joining: None,
            dialled: BTreeMap::new(),
            rng,
            waiting_for: "",
            next_check: now,
            resting_until: now,
        })
    }

    pub fn state(&self) -> State {
        State::Unformed(self.seed.as_ref().map(|_| self.forming.rank()))
    }

    pub fn deadline(&self) -> Instant {
        self.next_check
    }

    pub fn end_turn(mut self: Box<Self>, peers: &Peers, now: Now) -> Result<Member> {
        self.next_check = now.instant + RECHECK;
        self.update_links(peers);
        if self.joining.is_some() || now.instant < self.resting_until {
            return Ok(Member::Unformed(self));
        }
        match self.forming.plan(&self.shared.config, peers, self.seed.is_some(), now.instant)? {
            Plan::Wait(reason) if reason == self.waiting_for => {}
            Plan::Wait(reason) => {
                info!("this member has none of the ensemble's data yet, and waits for {reason}");
                self.waiting_for = reason;
            }
            Plan::Found(founding) => return self.found(founding, peers, now),
            Plan::Join { source, ensemble_id, term, floor } => {
                info!("fetching the ensemble's data from server.{source}");
                self.joining = Some(Joining { ensemble_id, term, floor });
                self.shared.send(ToTransfers::Fetch { from: source, store: self.log.store().clone() });
            }
        }
        Ok(Member::Unformed(self))
    }

    pub fn join(mut self: Box<Self>, snapshot: Result<(Staged, Tree)>, now: Now) -> Result<Member> {
        match (snapshot, self.joining.take()) {
            (Ok((staged, tree)), Some(Joining { ensemble_id, term, floor }))
                if staged.meta().ensemble_id == ensemble_id =>
            {
                self.log.set_hard_state(&HardState { term, vote: NOBODY, ..HardState::default() });
                self.log.set_note(&Note { is_repairing: false, floor }.encode());
                return self.start(staged, tree, now);
            }
            (Ok(_), _) => {}
            (Err(error), _) => warn_limited!("cannot fetch a snapshot, and will try again: {error:#}"),
        }
        self.resting_until = now.instant + RECHECK;
        Ok(Member::Unformed(self))
    }

    /// Its files may be older than the ensemble's members, and it has to hear from those.
    fn update_links(&mut self, peers: &Peers) {
        let mut wanted = self.shared.config.members.quorum_addresses();
        peers.add_hearsay(&mut wanted, |_| true);
        if self.shared.config.is_ensemble() && wanted != self.dialled {
            self.dialled.clone_from(&wanted);
            self.shared.send(ToLinks::Members(wanted));
        }
    }

    fn found(mut self: Box<Self>, founding: Founding, peers: &Peers, now: Now) -> Result<Member> {
        let (config, mut tree) = (&self.shared.config, self.seed.take().unwrap_or_default());
        let (members, conf_state) = if config.is_ensemble() {
            let members = peers.without_wildcards(config.members.clone());
            // The next reconfig's zxid becomes its version, which has to be the greater.
            tree.restore_zxid(tree.zxid().max(members.version));
            tree.restore_config(&members.to_string(), members.version, now.wall_ms)?;
            info!("forming a new ensemble at zxid {:#x}", tree.zxid());
            let conf_state = conf_state_of(&members);
            (members, conf_state)
        } else {
            // Clients such as Curator would follow the addresses of the ensemble that the data came from.
            if tree.find(path::CONFIG).is_some_and(|id| tree.node(id).data_len() > 0) {
                tree.restore_config("", 0, now.wall_ms)?;
            }
            (Membership::default(), ConfState { voters: vec![raft_id(STANDALONE)], ..ConfState::default() })
        };
        let Position { term, index } = Position::FOUNDING;
        let (ensemble_id, membership) = (self.rng.u128(1..), Charter { founding, members }.to_text());
        let meta = SnapshotMeta { index, term, conf_state, ensemble_id, membership, last_zxid: tree.zxid() };
        let staged = Staged::write(self.log.store(), meta, tree.freeze())?;
        self.start(staged, tree, now)
    }

    fn start(mut self: Box<Self>, staged: Staged, tree: Tree, now: Now) -> Result<Member> {
        let meta = staged.meta().clone();
        self.log.reset_to(staged)?;
        Ok(Member::Replica(Replica::new(self.shared, self.log, meta, tree, self.rng, now)?))
    }
}
