//! What can go wrong. Each fault ends by itself, and none destroys more data than a quorum can survive.

use log::info;

use super::clock::{MS, SECOND, Time};
use super::machine::Ending;
use super::network::Host;
use super::plan::{Story, hosts_of};
use super::world::{World, client_actor};
use super::{CLIENTS, MACHINES};
use crate::server::ensemble::Rank;

macro_rules! faults {
    ($($fault:ident: $name:literal,)+) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Fault { $($fault,)+ }

        impl Fault {
            pub const ALL: [Self; [$($name),+].len()] = [$(Self::$fault),+];

            pub fn name(self) -> &'static str {
                match self { $(Self::$fault => concat!("fault: ", $name),)+ }
            }
        }
    };
}

faults! {
    Isolate: "member cut off",
    Partition: "partition",
    OneWay: "one-way partition",
    Delay: "slow network",
    BreakLink: "broken connection",
    Freeze: "freeze",
    Kill: "kill",
    PowerLoss: "power loss",
    TornWrite: "crash at a coming disk operation",
    Blackout: "all members lose power",
    Stop: "graceful stop",
    SlowDisk: "slow disk",
    FullDisk: "full disk",
    FailingDisk: "failing flushes",
    Damage: "flipped bit",
    Wipe: "wiped member",
    ClockJump: "wall clock jump",
    MoveSession: "session moves",
    LoseClient: "client cut off",
}

impl World {
    /// One of the plan's faults, while requests are on their way. Half of them are aimed at the leader.
    pub fn strike_at_random(&mut self) {
        let hosts: Vec<_> = (0..MACHINES).filter(|&host| self.machines[host].is_wanted).collect();
        let is_well = |&host: &Host| {
            self.machines[host].mode().is_some() && self.machines[host].troubled_until + SECOND < self.now()
        };
        if self.plan.story == Story::Failover && !hosts.iter().all(is_well) {
            return;
        }
        self.rush_clients();
        let moment = self.rng.u64(..2 * MS + self.plan.flush_max);
        self.run_for(moment);
        let host = self.leader().filter(|_| self.rng.bool()).or(self.rng.choice(hosts));
        let longest = [100 * MS, 1500 * MS, 5 * SECOND][self.rng.usize(..3)];
        let duration = self.rng.u64(..longest);
        if let (Some(host), Some(&fault)) = (host, self.rng.choice(&self.plan.faults)) {
            self.strike(fault, host, duration);
        }
    }

    pub fn strike(&mut self, fault: Fault, host: Host, duration: Time) {
        if matches!(fault, Fault::Wipe | Fault::Damage) && !self.can_spare_data_of(host) {
            return;
        }
        info!("{} on server.{host}, for {} ms", fault.name(), duration / MS);
        self.tally.add(fault.name());
        let (until, machine) = (self.now() + duration, &mut self.machines[host]);
        match fault {
            Fault::Isolate => self.cut(until, |from, to| from == host || to == host),
            Fault::Partition => {
                let side = self.rng.u8(..);
                self.cut(until, |from, to| (side >> from ^ side >> to) & 1 == 1);
            }
            Fault::OneWay => {
                let (others, is_mute) = (self.rng.u8(..) | self.rng.u8(..), self.rng.bool());
                let is_cut = |near, far: Host| near == host && others >> far & 1 == 1;
                self.cut(until, |from, to| if is_mute { is_cut(from, to) } else { is_cut(to, from) });
            }
            Fault::Delay => self.network.borrow_mut().slow_down(host, until),
            Fault::BreakLink => self.network.borrow_mut().break_one(host),
            Fault::Freeze => {
                (machine.frozen_until, machine.troubled_until) = (until, machine.troubled_until.max(until))
            }
            Fault::ClockJump => machine.wall_offset_ms = self.rng.i64(-3_600_000..3_600_000),
            Fault::SlowDisk => machine.slow_disk_until = until,
            Fault::FullDisk | Fault::FailingDisk => self.spoil_disk(host, fault == Fault::FullDisk, until),
            Fault::MoveSession | Fault::LoseClient => self.trouble_client(fault == Fault::LoseClient, until),
            Fault::Blackout => (0..MACHINES).for_each(|host| {
                self.machines[host].downtime = self.rng.u64(..=duration);
                self.crash_soon(host, 6);
            }),
            Fault::Kill | Fault::PowerLoss | Fault::TornWrite | Fault::Stop | Fault::Damage | Fault::Wipe => {
                machine.downtime = duration;
                self.take_down(fault, host);
            }
        }
    }

    pub fn cut(&mut self, until: Time, is_cut: impl Fn(Host, Host) -> bool) {
        for from in 0..MACHINES {
            (0..MACHINES)
                .filter(|&to| is_cut(from, to))
                .for_each(|to| self.network.borrow_mut().cut(from, to, until));
        }
    }

    pub fn wipe(&mut self, host: Host) {
        self.end(host, Ending::Killed);
        let machine = &mut self.machines[host];
        machine.disk.wipe();
        (machine.lacks_data, machine.imported) = (true, Rank::default());
    }

    fn take_down(&mut self, fault: Fault, host: Host) {
        match fault {
            Fault::Kill => self.end(host, Ending::Killed),
            Fault::PowerLoss => self.end(host, Ending::PowerLost),
            Fault::TornWrite => self.crash_soon(host, 16),
            Fault::Wipe => self.wipe(host),
            // After a crash, damage to the very last flush would pass for a torn write.
            Fault::Damage => self.stop(host, move |world| world.flip_bit(host)),
            _ => self.stop(host, |_| {}),
        }
    }

    /// Inside one of its next disk operations, or soon anyway.
    fn crash_soon(&mut self, host: Host, operations: u64) {
        if self.machines[host].process.is_some() && !self.machines[host].disk.has_stopped() {
            self.machines[host].disk.stop_after(self.rng.u64(..operations));
            self.at_in_this_run(host, self.now() + 300 * MS, move |world| world.end(host, Ending::PowerLost));
        }
    }

    fn can_spare_data_of(&mut self, host: Host) -> bool {
        self.machines.iter_mut().for_each(|machine| machine.lacks_data &= machine.mode().is_none());
        let has_data = |other: Host| other == host || !self.machines[other].lacks_data;
        self.ledger.members.voters().count() >= 3
            && self.ledger.last_term() > 0
            && self.has_settled_members()
            && hosts_of(&self.ledger.members).into_iter().all(has_data)
    }

    fn flip_bit(&mut self, host: Host) {
        let disk = self.machines[host].disk.clone();
        if let Some(file) = self.rng.choice(disk.files()).filter(|_| self.can_spare_data_of(host)) {
            let bit = self.rng.usize(..=8 * disk.read(&file).len());
            info!("bit {bit} of {} flips on server.{host}", file.display());
            disk.flip_bit(&file, bit);
            (self.machines[host].lacks_data, self.machines[host].was_damaged) = (true, true);
        }
    }

    fn spoil_disk(&mut self, host: Host, is_full: bool, until: Time) {
        let (disk, machine) = (self.machines[host].disk.clone(), &mut self.machines[host]);
        // A thread may meet the error, and then take its time over the flushes before it.
        machine.bad_disk_until = machine.bad_disk_until.max(until + 30 * SECOND);
        match is_full {
            true => disk.set_capacity(disk.used_bytes() + self.rng.u64(..2048)),
            false => disk.fail_syncs(true),
        }
        self.at(until, move |_| if is_full { disk.set_capacity(u64::MAX) } else { disk.fail_syncs(false) });
    }

    fn trouble_client(&mut self, is_cut_off: bool, until: Time) {
        let (index, now) = (self.rng.usize(..CLIENTS), self.now());
        let client = &mut self.clients[index];
        match client.host().filter(|_| is_cut_off) {
            Some(host) => {
                // What it has sent may also arrive after it has moved on.
                self.network.borrow_mut().cut(MACHINES + index, host, until);
                if self.rng.bool() {
                    self.network.borrow_mut().cut(host, MACHINES + index, until);
                }
                client.troubled_until = client.troubled_until.max(until);
            }
            None => client.leave(if self.rng.bool() { now } else { until }),
        }
        self.clock.wake(client_actor(index), now);
    }
}
