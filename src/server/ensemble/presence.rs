//! What each member tells the others about itself, first on every link and then now and again.

use std::collections::BTreeMap;
use std::time::Instant;

use super::{Founding, MemberId, Rank};
use crate::protocol::{Malformed, Put, Reader};
use crate::server::config::{Address, Membership};

/// The end of a log. The greater one is the more up to date, as Raft has it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Position {
    pub term: u64,
    pub index: u64,
}

impl Position {
    /// Where an ensemble's first snapshot stands.
    pub const FOUNDING: Self = Self { term: 1, index: 1 };
}

#[derive(Clone, Debug, PartialEq)]
pub struct Presence {
    /// The members according to its own configuration file.
    pub list: Membership,
    /// Changes whenever its log may have gone backwards or jumped, so that a leader starts over with it.
    pub incarnation: u64,
    pub state: State,
}

#[derive(Clone, Debug, PartialEq)]
pub enum State {
    /// It has no data of the ensemble's. `None` if it knows that the ensemble exists.
    Unformed(Option<Rank>),
    Formed(Formed),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Formed {
    pub ensemble_id: u128,
    pub founding: Founding,
    pub term: u64,
    pub last: Position,
    /// The voters, and during a change the former ones.
    pub quorums: [Vec<MemberId>; 2],
    /// Of the members according to its log, for a member that has missed a change.
    pub addresses: BTreeMap<MemberId, Address>,
    pub is_leader: bool,
    pub may_lead: bool,
}

impl Formed {
    /// Nothing has happened since its founding, not even a vote.
    pub fn is_pristine(&self) -> bool {
        self.term == Position::FOUNDING.term
    }

    /// Of two ensembles that were founded at once, the one with the greater claim stays.
    pub fn claim(&self) -> impl Ord + use<> {
        (!self.is_pristine(), self.founding.rank, self.ensemble_id)
    }
}

impl Presence {
    pub fn formed(&self) -> Option<&Formed> {
        if let State::Formed(formed) = &self.state { Some(formed) } else { None }
    }

    pub(super) fn encode(&self, out: &mut Vec<u8>) {
        let put_rank = |out: &mut Vec<u8>, rank: Rank| {
            out.put_u64(rank.epoch);
            out.put_i64(rank.zxid);
        };
        out.put_text(&self.list.to_string());
        out.put_u64(self.incarnation);
        match &self.state {
            State::Unformed(None) => out.put_u8(0),
            State::Unformed(Some(rank)) => {
                out.put_u8(1);
                put_rank(out, *rank);
            }
            State::Formed(formed) => {
                out.put_u8(2);
                out.put_raw(&formed.ensemble_id.to_be_bytes());
                put_rank(out, formed.founding.rank);
                out.put_bool(formed.founding.by_majority);
                out.put_u64(formed.term);
                out.put_u64(formed.last.term);
                out.put_u64(formed.last.index);
                for voters in &formed.quorums {
                    out.put_list(voters, |out, &voter| out.put_u64(voter));
                }
                out.put_list(&formed.addresses, |out, (&member, address)| {
                    out.put_u64(member);
                    out.put_text(&address.host);
                    out.put_raw(&address.port.to_be_bytes());
                });
                out.put_bool(formed.is_leader);
                out.put_bool(formed.may_lead);
            }
        }
    }

    pub(super) fn decode(reader: &mut Reader) -> Result<Self, Malformed> {
        let rank = |reader: &mut Reader| Ok(Rank { epoch: reader.u64()?, zxid: reader.i64()? });
        let address = |reader: &mut Reader| {
            Ok((reader.u64()?, Address::new(reader.str()?, u16::from_be_bytes(reader.array()?))))
        };
        let (list, incarnation) = (reader.str()?.parse().or(Err(Malformed))?, reader.u64()?);
        let state = match reader.u8()? {
            0 => State::Unformed(None),
            1 => State::Unformed(Some(rank(reader)?)),
            2 => State::Formed(Formed {
                ensemble_id: u128::from_be_bytes(reader.array()?),
                founding: Founding { rank: rank(reader)?, by_majority: reader.bool()? },
                term: reader.u64()?,
                last: Position { term: reader.u64()?, index: reader.u64()? },
                quorums: [reader.list(Reader::u64)?, reader.list(Reader::u64)?],
                addresses: reader.list(address)?.into_iter().collect(),
                is_leader: reader.bool()?,
                may_lead: reader.bool()?,
            }),
            _ => return Err(Malformed),
        };
        Ok(Self { list, incarnation, state })
    }
}

/// The other members, as Sync last heard of them.
#[derive(Default)]
pub struct Peers {
    /// A linked member has no presence until it has opened or imported its data.
    pub linked: BTreeMap<MemberId, Option<Presence>>,
    /// When something last accepted a connection at each member's address.
    pub reached: BTreeMap<MemberId, Instant>,
}

impl Peers {
    pub fn presence(&self, member: MemberId) -> Option<&Presence> {
        self.linked.get(&member)?.as_ref()
    }

    pub fn formed(&self) -> impl Iterator<Item = (MemberId, &Formed)> + Clone {
        self.linked.iter().filter_map(|(&member, presence)| Some((member, presence.as_ref()?.formed()?)))
    }

    /// Adds the members that only others know of. A link needs both ends to dial, so without them a member
    /// that missed a change could never hear from a leader that came with it.
    pub fn add_hearsay(&self, known: &mut BTreeMap<MemberId, Address>, is_trusted: impl Fn(&Formed) -> bool) {
        for (_, formed) in self.formed().filter(|(_, formed)| is_trusted(formed)) {
            for (&member, address) in formed.addresses.iter().filter(|(_, address)| !address.is_wildcard()) {
                known.entry(member).or_insert_with(|| address.clone());
            }
        }
    }

    /// A member's own line often has a wildcard for its host. This takes such lines from others' lists.
    pub fn without_wildcards(&self, mut list: Membership) -> Membership {
        for member in list.members.values_mut().filter(|member| member.quorum_address().is_wildcard()) {
            let lines =
                self.linked.values().flatten().filter_map(|presence| presence.list.members.get(&member.id));
            if let Some(line) = lines.into_iter().find(|line| !line.quorum_address().is_wildcard()) {
                member.host.clone_from(&line.host);
            }
        }
        list
    }
}
