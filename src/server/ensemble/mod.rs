//! What it takes to be one member of several: links, forming, elections, membership and catching up.
//!
//! Sync hosts the Raft node and calls on these parts. A standalone server uses the same ones, as a lone voter.
//! Knows nothing about: clients' requests beyond their bytes, or what the tree holds.

mod charter;
mod confirmations;
mod digests;
mod election;
mod forming;
mod links;
mod message;
pub mod peer_loop;
mod presence;
mod roster;
mod transfers;

pub use charter::{Charter, Founding, Note, Rank};
pub use confirmations::{Asker, Confirmations, Round};
pub use digests::{Digests, TreeDigest};
pub use election::{Election, TICK, last_position};
pub use forming::{Forming, Plan, majority};
pub use links::{Dial, Links, ToLinks};
pub use message::{Forward, PeerMessage};
pub use presence::{Formed, Peers, Position, Presence, State};
pub use roster::{Roster, conf_change, conf_state_of};
pub use transfers::{ToTransfers, Transfers};

use super::config::Config;

/// The `N` of a `server.N` line.
pub type MemberId = u64;

/// A standalone server's id, which no `server.N` line can have.
pub const STANDALONE: MemberId = u64::MAX - 1;

pub fn member_id(config: &Config) -> MemberId {
    config.my_id.filter(|_| config.is_ensemble()).unwrap_or(STANDALONE)
}

/// Raft reserves 0, which is a legal `server.N`.
pub fn raft_id(member: MemberId) -> u64 {
    member + 1
}

pub fn member_of(raft_id: u64) -> Option<MemberId> {
    raft_id.checked_sub(1)
}

/// Who leads, as far as this member knows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Leadership {
    pub me: MemberId,
    pub term: u64,
    pub leader: Option<MemberId>,
    pub is_voter: bool,
}

impl Leadership {
    pub fn is_mine(&self) -> bool {
        self.leader == Some(self.me)
    }
}

/// Sync's view of the ensemble, for reports and for a stop.
#[derive(Clone, Debug, Default)]
pub struct Standing {
    pub leadership: Leadership,
    pub commit_index: u64,
    pub peers: Vec<PeerStanding>,
}

#[derive(Clone, Copy, Debug)]
pub struct PeerStanding {
    pub id: MemberId,
    pub is_voter: bool,
    pub is_linked: bool,
    /// The last entry that it is known to have. Only a leader knows.
    pub matched_index: Option<u64>,
    pub is_replicating: bool,
}
