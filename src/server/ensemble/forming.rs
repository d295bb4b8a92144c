//! What a member with no data of the ensemble's should do: found the ensemble, join it, or wait.
//!
//! Invariant: it founds nothing while a listed member is formed, or may be.
//! Invariant: it joins only once it has heard from enough members to learn every promise that it may have
//! made before losing its disk.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::{Formed, Founding, MemberId, Peers, Position, Rank, State, member_id};
use crate::server::config::Config;

/// Something that accepts connections at a member's address but does not link may be a formed member that
/// has not been told of this one, or a ZooKeeper. It is dialled again well within this time.
const REACHED_RECENTLY: Duration = Duration::from_secs(10);

#[derive(Debug, PartialEq)]
pub enum Plan {
    /// For whom or what.
    Wait(&'static str),
    Found(Founding),
    Join {
        source: MemberId,
        ensemble_id: u128,
        term: u64,
        floor: Position,
    },
}

pub struct Forming {
    /// Of the data that this member would leave behind by joining.
    rank: Rank,
    majority_since: Option<Instant>,
}

impl Forming {
    pub fn new(rank: Rank) -> Self {
        Self { rank, majority_since: None }
    }

    pub fn rank(&self) -> Rank {
        self.rank
    }

    pub fn plan(&mut self, config: &Config, peers: &Peers, may_found: bool, now: Instant) -> Result<Plan> {
        let me = member_id(config);
        let voters: Vec<_> = if config.is_ensemble() { config.members.voters().collect() } else { vec![me] };
        let present = voters.iter().filter(|&&voter| voter == me || peers.presence(voter).is_some()).count();
        self.majority_since = (present >= majority(&voters)).then(|| self.majority_since.unwrap_or(now));
        let has_waited = present == voters.len()
            || self.majority_since.is_some_and(|since| now >= since + config.init_limit);

        if let Some((_, strongest)) = peers.formed().max_by_key(|(_, formed)| formed.claim()) {
            // The `restore` command reaches the members one at a time.
            if config.admin.restored_at.is_some() && !strongest.founding.covers(self.rank) {
                return Ok(Plan::Wait("the other members to be restored too"));
            }
            return self.plan_to_join(me, peers, strongest, has_waited);
        }
        let is_in_doubt = |voter: &MemberId| match peers.linked.get(voter) {
            Some(presence) => {
                presence.as_ref().is_none_or(|presence| presence.state == State::Unformed(None))
            }
            None => peers.reached.get(voter).is_some_and(|&reached| now < reached + REACHED_RECENTLY),
        };
        let offer = |&voter: &MemberId| match peers.presence(voter).map(|presence| &presence.state) {
            Some(State::Unformed(rank)) => rank.map(|rank| (rank, voter)),
            _ => (voter == me).then_some((self.rank, me)),
        };
        let offers_with_data =
            voters.iter().filter_map(offer).filter(|(rank, _)| *rank != Rank::default()).count();
        Ok(if !may_found || voters.iter().any(is_in_doubt) {
            Plan::Wait("a member that has the ensemble's data, or is still starting")
        } else if !has_waited {
            Plan::Wait("the other members; a bare majority goes on after initLimit")
        } else if offers_with_data == 0 && config.is_ensemble() && !config.db_autocreate {
            Plan::Wait("a member with data, since db.autocreate is false and there was no `initialize` file")
        } else if voters.iter().filter_map(offer).max() == Some((self.rank, me)) {
            Plan::Found(Founding { rank: self.rank, by_majority: offers_with_data >= majority(&voters) })
        } else {
            Plan::Wait("the member with the latest data to form the ensemble")
        })
    }

    fn plan_to_join(
        &self,
        me: MemberId,
        peers: &Peers,
        strongest: &Formed,
        has_waited: bool,
    ) -> Result<Plan> {
        let Formed { ensemble_id, founding, .. } = *strongest;
        ensure!(
            founding.covers(self.rank),
            "the ensemble was formed from data up to zxid {:#x}, but this member has later data, up to {:#x}, \
             which joining would leave behind. To keep it, stop all members, move the others' rookery folders \
             away, and start all together. To give it up, move this member's data folders away, all but myid",
            founding.rank.zxid,
            self.rank.zxid
        );
        let formed = peers.formed().filter(|(_, formed)| formed.ensemble_id == ensemble_id);
        let by_log = |(_, formed): &(MemberId, &Formed)| (formed.last, formed.is_leader);
        let (source, latest) = formed.clone().max_by_key(by_log).unwrap_or((me, strongest));
        let term = formed.clone().map(|(_, formed)| formed.term).max().unwrap_or_default();
        // Each quorum that this member was ever part of has another member among those heard. But a leader
        // that is not heard may yet complete a quorum with what this member has lost.
        let has_heard_leader = formed.clone().any(|(_, formed)| formed.is_leader && formed.term == term);
        let has_heard_enough = |voters: &Vec<MemberId>| {
            let heard = formed.clone().filter(|(member, _)| voters.contains(member)).count();
            let has_heard_all = voters.iter().all(|&voter| voter == me || peers.presence(voter).is_some());
            // Only members with data count. Empty ones would let a stale member revive a former membership.
            let overlaps = heard > voters.len() - majority(voters);
            (overlaps && (has_heard_all || has_heard_leader))
                || (has_heard_all && latest.last == Position::FOUNDING && voters.len() > 1)
        };
        let mut quorums = latest.quorums.iter().filter(|voters| voters.contains(&me)).peekable();
        let may_join = match quorums.peek() {
            // Only a leader's word shows that this member has not been made a voter since.
            None => latest.is_leader,
            Some(_) => quorums.all(has_heard_enough) || (strongest.is_pristine() && has_waited),
        };
        Ok(match may_join {
            true => Plan::Join { source, ensemble_id, term, floor: latest.last },
            false => Plan::Wait(
                "enough members to be sure of rejoining safely; if a majority has lost its data, see `rookery data recover`",
            ),
        })
    }
}

pub fn majority<T>(voters: &[T]) -> usize {
    voters.len() / 2 + 1
}
