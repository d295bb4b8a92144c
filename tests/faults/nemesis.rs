//! The faults. Each lasts some seconds, and is then undone.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::Result;
use fastrand::Rng;
use rookery::client::{Client, MemberChange};
use rustix::process::Signal;

use crate::ensemble::{Ensemble, client_address, server_line};
use crate::network::{self, CLIENTS};
use crate::round::Round;
use crate::trial::eventually;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    /// Clients still reach the leader.
    LeaderIsolated,
    /// A minority is cut off from the other members, and perhaps from the clients. Half of the time it
    /// has the lock's holder, and stays cut off until that session is over.
    Partition,
    /// A minority hears and is not heard, or the other way round.
    OneWayPartition,
    /// Two members reach all but each other.
    BrokenLink,
    PacketLoss,
    Kill,
    KillAll,
    /// The leader is killed with writes that no other member has.
    IsolateThenKill,
    Freeze,
    FullDisk,
    Wipe,
    /// A member leaves, and joins again.
    Reconfig,
    RollingRestart,
}

use Fault::*;

pub const FAULTS: [Fault; 13] = [
    LeaderIsolated,
    Partition,
    OneWayPartition,
    BrokenLink,
    PacketLoss,
    Kill,
    KillAll,
    IsolateThenKill,
    Freeze,
    FullDisk,
    Wipe,
    Reconfig,
    RollingRestart,
];

/// Longer than an election and a session's timeout together.
const STRANDING: Duration = Duration::from_secs(10);

pub struct Nemesis<'a> {
    ensemble: &'a mut Ensemble,
    rng: &'a mut Rng,
    leader: usize,
    /// All members in a random order. Half of the time the leader is first.
    order: Vec<usize>,
    /// How many of them make up the minority that suffers.
    minority: usize,
    /// From less than an election timeout to more than a session's.
    length: Duration,
}

impl<'a> Nemesis<'a> {
    pub fn new(ensemble: &'a mut Ensemble, rng: &'a mut Rng) -> Result<Self> {
        let (leader, mut order) = (ensemble.leader()?, ensemble.members().collect::<Vec<_>>());
        rng.shuffle(&mut order);
        if rng.bool() {
            order.sort_by_key(|&member| member != leader);
        }
        let (minority, length) =
            (rng.usize(1..=ensemble.size / 2), Duration::from_millis(rng.u64(500..7000)));
        Ok(Self { ensemble, rng, leader, order, minority, length })
    }

    /// Says what it did.
    pub fn inflict(mut self, fault: Fault, round: &Round) -> Result<String> {
        let (order, leader) = (self.order.clone(), self.leader);
        let (few, rest) = order.split_at(self.minority);
        let strands_holder = fault == Partition && self.rng.bool();
        if strands_holder {
            self.length = STRANDING;
        }
        let mut story = format!("{fault:?} of {few:?} for {:.1?}; {leader} led", self.length);
        if strands_holder {
            story += &format!("; the lock was held through {}", few[0]);
            round.pin_holder(few[0])?;
        }
        if fault == PacketLoss || self.rng.u8(..4) == 0 {
            let percent = self.rng.u8(1..if fault == PacketLoss { 30 } else { 5 });
            story += &format!("; {percent}% of packets lost");
            drop_between(&[&order[..], &[CLIENTS]].concat(), &order, f64::from(percent) / 100.0)?;
        }
        match fault {
            LeaderIsolated | IsolateThenKill => cut(&[leader], &order)?,
            Partition => {
                cut(few, rest)?;
                drop_between(&[CLIENTS], few, self.rng.u8(..2).into())?;
            }
            OneWayPartition if self.rng.bool() => drop_between(few, rest, 1.0)?,
            OneWayPartition => drop_between(rest, few, 1.0)?,
            BrokenLink => cut(&few[..1], &rest[..1])?,
            Kill | Wipe => self.kill(few)?,
            KillAll => self.kill(&order)?,
            Freeze => self.signal(few, Signal::STOP)?,
            Reconfig => reconfig(rest[0], "", &few[0].to_string())?,
            PacketLoss | FullDisk | RollingRestart => {}
        }
        match fault {
            FullDisk => story += &format!("; {} stopped", self.keep_disks_full(few)?),
            RollingRestart => self.restart_each()?,
            _ => sleep(self.length),
        }
        match fault {
            IsolateThenKill => self.kill(&[leader])?,
            Wipe => few.iter().try_for_each(|&member| self.ensemble.replace_disk(member))?,
            Freeze => self.signal(few, Signal::CONT)?,
            Reconfig => reconfig(rest[0], &server_line(few[0]), "")?,
            _ => {}
        }
        order.iter().try_for_each(|&member| network::heal(member))?;
        self.ensemble.revive()?;
        Ok(story)
    }

    fn signal(&self, members: &[usize], signal: Signal) -> Result<()> {
        members.iter().try_for_each(|&member| self.ensemble.signal(member, signal))
    }

    /// All at the same moment.
    fn kill(&mut self, members: &[usize]) -> Result<()> {
        self.signal(members, Signal::KILL)?;
        members.iter().try_for_each(|&member| self.ensemble.stop(member, Signal::KILL))
    }

    /// Long enough for the log to need another segment. Gives how many members stopped.
    fn keep_disks_full(&mut self, members: &[usize]) -> Result<usize> {
        let end = Instant::now() + 2 * self.length;
        while Instant::now() < end {
            members.iter().try_for_each(|&member| self.ensemble.fill_disk(member))?;
            sleep(Duration::from_millis(20));
        }
        members.iter().map(|&member| self.ensemble.free_disk(member).map(usize::from)).sum()
    }

    fn restart_each(&mut self) -> Result<()> {
        for &member in &self.order {
            self.ensemble.stop(member, Signal::TERM)?;
            self.ensemble.revive()?;
            self.ensemble.wait_until_all_serve()?;
        }
        Ok(())
    }
}

fn cut(these: &[usize], those: &[usize]) -> Result<()> {
    drop_between(these, those, 1.0)?;
    drop_between(those, these, 1.0)
}

fn drop_between(senders: &[usize], recipients: &[usize], share: f64) -> Result<()> {
    let pairs = senders.iter().flat_map(|&from| recipients.iter().map(move |&to| (from, to)));
    pairs.filter(|(from, to)| from != to).try_for_each(|(from, to)| network::drop_packets(from, to, share))
}

fn reconfig(through: usize, joining: &str, leaving: &str) -> Result<()> {
    eventually("a reconfig", || {
        let client = Client::connect(&client_address(through).to_string())?;
        let change = client.reconfig(MemberChange::Incremental { joining, leaving }, None);
        Ok(change.timeout(Duration::from_secs(10)).wait().map(drop)?)
    })
}
