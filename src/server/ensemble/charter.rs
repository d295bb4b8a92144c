//! The ensemble's own state that is stored beside the tree: in each snapshot, and in the log's note.

use anyhow::{Context, Result};

use super::Position;
use crate::protocol::{Malformed, Put, Reader};
use crate::server::config::Membership;

/// Orders the data that unformed members could start from. The default is no data.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    pub epoch: u64,
    pub zxid: i64,
}

/// What the ensemble's first snapshot was made from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Founding {
    pub rank: Rank,
    /// A majority of the voters offered data, so the best of it had every acknowledged write.
    pub by_majority: bool,
}

impl Founding {
    /// Whether nothing that was ever acknowledged is lost if data of this rank is left behind.
    pub fn covers(&self, rank: Rank) -> bool {
        rank <= self.rank || (self.by_majority && rank.epoch == self.rank.epoch)
    }
}

#[derive(Clone, Debug, Default)]
pub struct Charter {
    pub founding: Founding,
    pub members: Membership,
}

impl Charter {
    pub fn to_text(&self) -> String {
        let Founding { rank: Rank { epoch, zxid }, by_majority } = self.founding;
        format!("{epoch} {zxid} {by_majority}\n{}", self.members)
    }

    pub fn parse(text: &str) -> Result<Self> {
        let (first_line, members) = text.split_once('\n').unwrap_or_default();
        let [epoch, zxid, by_majority] = first_line.split(' ').collect::<Vec<_>>().try_into().ok().context(
            "the snapshot is a backup and not a server's own: bring it in with `rookery data restore`",
        )?;
        let rank = Rank { epoch: epoch.parse()?, zxid: zxid.parse()? };
        Ok(Self { founding: Founding { rank, by_majority: by_majority.parse()? }, members: members.parse()? })
    }
}

/// What a member that lost its data must remember across a restart.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Note {
    /// Its damaged data was set aside, so the ensemble exists and must not be formed anew.
    pub is_repairing: bool,
    /// It may have acknowledged anything up to here, and so backs no leader that has less.
    pub floor: Position,
}

impl Note {
    pub fn encode(&self) -> Vec<u8> {
        let mut out = vec![self.is_repairing.into()];
        out.put_u64(self.floor.term);
        out.put_u64(self.floor.index);
        out
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, Malformed> {
        let mut reader = Reader::new(bytes);
        if reader.is_empty() {
            return Ok(Self::default());
        }
        Ok(Self {
            is_repairing: reader.bool()?,
            floor: Position { term: reader.u64()?, index: reader.u64()? },
        })
    }
}
