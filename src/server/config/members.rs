//! Who is in the ensemble: `server.N` lines, the text of `/zookeeper/config`, and what a reconfig makes
//! of them. No I/O and no name lookup, so every member reaches the same answer.

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::str::FromStr;

use anyhow::{Context, Result, bail, ensure};

use super::address::{Address, parse_host, parse_port};

const SYNTAX: &str = "host:quorumPort:electionPort[:participant|observer][;[clientHost:]clientPort]";
pub(super) const MAJORITIES_ONLY: &str =
    "Rookery has only majority quorums: remove the group, weight and oraclePath settings";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Role {
    #[default]
    Participant,
    Observer,
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Participant => "participant",
            Self::Observer => "observer",
        })
    }
}

impl FromStr for Role {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.trim().to_ascii_lowercase().as_str() {
            "participant" => Ok(Self::Participant),
            "observer" => Ok(Self::Observer),
            _ => bail!("the role must be participant or observer, not {text:?}"),
        }
    }
}

/// One `server.N` line.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Member {
    /// From 0 to `i64::MAX`.
    pub id: u64,
    pub host: String,
    pub quorum_port: u16,
    pub election_port: u16,
    pub role: Role,
    pub client: Option<Address>,
}

impl Member {
    /// Parses the two sides of `server.ID=SPEC`.
    pub fn parse(id: &str, spec: &str) -> Result<Self> {
        let id = parse_id(id)?;
        ensure!(
            !spec.contains('|'),
            "Rookery takes one address for each member: keep one of those joined by |"
        );
        let (peer, client) = spec.split_once(';').unwrap_or((spec, ""));
        let host_end = peer.find(']').map(|bracket| bracket + 1).or(peer.find(':')).unwrap_or(peer.len());
        let (host, rest) = peer.split_at(host_end);
        let (quorum_port, election_port, role) = match rest.split(':').collect::<Vec<_>>()[..] {
            ["", quorum, election] => (parse_port(quorum)?, parse_port(election)?, Role::Participant),
            ["", quorum, election, role] => (parse_port(quorum)?, parse_port(election)?, role.parse()?),
            _ => bail!("write it as {SYNTAX}, with an IPv6 host in brackets"),
        };
        ensure!(quorum_port != election_port, "the quorum port and the election port must differ");
        ensure!(quorum_port != 0 && election_port != 0, "other members cannot dial port 0: choose a port");
        let client = (!client.trim().is_empty()).then(|| client.parse()).transpose()?;
        Ok(Self { id, host: parse_host(host)?, quorum_port, election_port, role, client })
    }

    pub fn quorum_address(&self) -> Address {
        Address::new(&self.host, self.quorum_port)
    }

    pub fn election_address(&self) -> Address {
        Address::new(&self.host, self.election_port)
    }
}

/// The whole line, without its newline.
impl fmt::Display for Member {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "server.{}={}:{}:{}", self.id, self.quorum_address(), self.election_port, self.role)?;
        self.client.iter().try_for_each(|client| write!(f, ";{client}"))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Membership {
    pub members: BTreeMap<u64, Member>,
    /// The zxid of the reconfig that made it; 0 for a static list.
    pub version: i64,
}

impl Membership {
    /// The participants' ids, ascending.
    pub fn voters(&self) -> impl Iterator<Item = u64> + '_ {
        self.members.values().filter(|member| member.role == Role::Participant).map(|member| member.id)
    }

    /// Where each member is dialled.
    pub fn quorum_addresses(&self) -> BTreeMap<u64, Address> {
        self.members.values().map(|member| (member.id, member.quorum_address())).collect()
    }

    /// The membership that a reconfig request asks for, still under the old version.
    ///
    /// An error is ZooKeeper's BadArguments. The result has a voter; whether one is enough depends on
    /// `standaloneEnabled`, which the caller checks.
    pub fn reconfigured(
        &self,
        joining: Option<&str>,
        leaving: Option<&str>,
        new_members: Option<&str>,
    ) -> Result<Self> {
        let mut next = self.clone();
        if new_members.is_some() {
            next.members.clear();
        } else {
            for id in entries(leaving) {
                next.members.remove(&parse_id(id)?);
            }
        }
        for entry in entries(new_members.or(joining)) {
            let (key, spec) = split_entry(entry)?;
            // A whole new list is often an edited copy of the node's text, which ends in its version.
            if key != "version" || new_members.is_none() {
                next.insert(key, spec)?;
            }
        }
        next.check()?;
        Ok(next)
    }

    /// Adds or replaces the member of a `server.N` key.
    pub(super) fn insert(&mut self, key: &str, spec: &str) -> Result<()> {
        let member = match key.split_once('.') {
            Some(("server", id)) => Member::parse(id, spec).with_context(|| format!("{key}={spec}"))?,
            Some(("group" | "weight", _)) => bail!("{key}: {MAJORITIES_ONLY}"),
            _ => bail!("{key}: only server.N entries belong in a list of members"),
        };
        self.members.insert(member.id, member);
        Ok(())
    }

    /// Refuses a list that could never form a quorum.
    pub(super) fn check(&self) -> Result<()> {
        ensure!(self.voters().next().is_some(), "no member can vote: make at least one a participant");
        let mut owners = HashMap::new();
        for member in self.members.values() {
            // Members on different machines may each serve clients at the same local address.
            let client = member.client.clone().filter(|address| !address.is_loopback());
            let addresses = [member.quorum_address(), member.election_address()].into_iter().chain(client);
            for address in addresses.filter(|address| !address.is_wildcard()) {
                if let Some(owner) = owners.insert(address.to_string().to_lowercase(), member.id) {
                    bail!(
                        "server.{owner} and server.{} both use {address}: give each its own address",
                        member.id
                    );
                }
            }
        }
        Ok(())
    }
}

/// The data of `/zookeeper/config`.
impl fmt::Display for Membership {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.members.values().try_for_each(|member| writeln!(f, "{member}"))?;
        write!(f, "version={:x}", self.version)
    }
}

/// Parses the data of `/zookeeper/config`. Empty text, as on a standalone server, has no members.
impl FromStr for Membership {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut membership = Self::default();
        for line in text.lines().filter(|line| !line.trim().is_empty()) {
            match split_entry(line)? {
                ("version", hex) => {
                    membership.version = parse_version(hex).context("the version is not hex")?
                }
                (key, spec) => membership.insert(key, spec)?,
            }
        }
        Ok(membership)
    }
}

pub(super) fn parse_id(text: &str) -> Result<u64> {
    let id = text.trim().parse::<i64>().ok().and_then(|id| u64::try_from(id).ok());
    id.with_context(|| format!("{text:?} is not a server id: use a whole number, 0 or more"))
}

pub(super) fn parse_version(hex: &str) -> Option<i64> {
    u64::from_str_radix(hex, 16).ok().map(u64::cast_signed)
}

fn entries(list: Option<&str>) -> impl Iterator<Item = &str> {
    list.unwrap_or_default().split([',', '\n']).map(str::trim).filter(|entry| !entry.is_empty())
}

fn split_entry(entry: &str) -> Result<(&str, &str)> {
    let (key, value) =
        entry.split_once('=').with_context(|| format!("write {entry:?} as server.N={SYNTAX}"))?;
    Ok((key.trim(), value.trim()))
}
