//! Runs whole ensembles and their clients on one thread, under a seeded clock, network and disk.
//! `docs/simulator.md` says what goes wrong in it and what is checked.
//!
//! Invariant: the seed alone decides a run. A failed check is a panic.
//! Knows nothing about: the stages' insides. It sees their mail and what they share.

mod calls;
mod client;
mod clock;
mod faults;
mod ledger;
mod machine;
mod network;
mod operator;
mod plan;
mod process;
mod scenarios;
mod seeds;
mod tally;
mod trace;
mod world;

use std::sync::atomic::Ordering::SeqCst;

use fastrand::Rng;
use log::info;

use clock::{MS, SECOND, Time};
use ledger::PATHS;
use machine::Ending;
use plan::{Plan, Story, hosts_of};
use world::{World, client_actor};

const MACHINES: usize = 6;
const CLIENTS: usize = 4;
const STORM: Time = 6 * SECOND;
/// Room for the last fault to end, and for a few of the server's longest timeouts.
const RECOVERY_MAX: Time = 60 * SECOND;

fn run(seed: u64) -> World {
    let mut rng = Rng::with_seed(seed);
    let mut world = World::new(Plan::draw(&mut rng), rng);
    info!("{:?}", world.plan);
    world.start_first_members();
    world.storm();
    world.recover();
    world
}

impl World {
    fn start_first_members(&mut self) {
        let spread =
            if self.plan.story != Story::Failover && self.rng.u8(..4) == 0 { 3 * SECOND } else { 20 * MS };
        for host in self.plan.first_hosts() {
            let time = self.rng.u64(..spread);
            self.at(time, move |world| world.start(host));
        }
    }

    fn storm(&mut self) {
        let pause_max = [300 * MS, SECOND, 2 * SECOND][self.rng.usize(..3)];
        while self.now() < STORM {
            // Faults often come in quick succession, so that one meets the recovery from another.
            let longest = if self.rng.u8(..3) == 0 { 50 * MS } else { pause_max };
            let pause = self.rng.u64(..longest);
            self.run_for(pause);
            if self.rng.u8(..3) == 0 {
                self.operate();
            }
            self.strike_at_random();
        }
    }

    /// With no more faults, every member serves and takes a write, and all trees are the ledger's.
    fn recover(&mut self) {
        info!("no more faults");
        let (calm_since, deadline) = (self.now(), self.now() + RECOVERY_MAX);
        self.clients.iter_mut().for_each(|client| client.errand = None);
        loop {
            let mut hosts = hosts_of(&self.ledger.members).into_iter();
            let untried = hosts.find(|&host| self.machines[host].acknowledged_at <= calm_since);
            self.steer_clients(untried);
            if untried.is_none() && self.edited_list.is_none() && self.is_level() {
                break;
            }
            if self.now() >= deadline && self.is_majority_empty() {
                return self.tally.add("quorum lost for good");
            }
            assert!(self.now() < deadline, "no recovery: {}", self.describe());
            self.machines.iter_mut().for_each(|machine| machine.lacks_data &= machine.mode().is_none());
            self.roll();
            self.mend_stale_lists();
            self.run_for(100 * MS);
        }
        self.check_trees();
        (0..MACHINES).for_each(|host| self.end(host, Ending::Killed));
    }

    /// Brings a client to that member, or lets all rest.
    fn steer_clients(&mut self, host: Option<usize>) {
        let now = self.now();
        self.clients.iter_mut().for_each(|client| client.is_idle = host.is_none());
        if host.is_some() && self.clients[1].host() != host {
            self.clients[1].pinned_to = host;
            if self.clients[1].host().is_some() {
                self.clients[1].leave(now);
                self.clock.wake(client_actor(1), now);
            }
        }
    }

    /// A reconfig can make a voter of an empty member just as another is wiped. Only an operator can mend that.
    fn is_majority_empty(&self) -> bool {
        let is_empty = |voter: &u64| {
            self.machines[*voter as usize].shared().is_some_and(|it| it.applied_index.load(SeqCst) == 0)
        };
        let both_halves = [&self.ledger.members, &self.ledger.former_members];
        self.plan.story != Story::Fixed
            && self.ledger.last_index() > 1
            && both_halves
                .iter()
                .any(|members| members.voters().filter(is_empty).count() > members.voters().count() / 2)
    }

    fn is_level(&self) -> bool {
        hosts_of(&self.ledger.members).into_iter().map(|host| &self.machines[host]).all(|machine| {
            let applied = machine.shared().map(|shared| shared.applied_index.load(SeqCst));
            machine.mode().is_some() && applied == Some(self.ledger.last_index())
        })
    }

    fn check_trees(&self) {
        let mut digests = Vec::new();
        for host in hosts_of(&self.ledger.members) {
            let tree = self.machines[host].shared().unwrap().tree.read();
            for (key, path) in PATHS.into_iter().enumerate() {
                let node = tree.find(path).map(|id| tree.node(id));
                let node = node.map(|node| calls::node_of(node.data().unwrap(), tree.stat(node)));
                assert_eq!(node, self.ledger.node_at(key, self.ledger.zxid), "{path} on server.{host}");
            }
            assert_eq!(tree.sessions().len(), self.ledger.sessions.len(), "the sessions on server.{host}");
            digests.push(tree.digest());
        }
        assert!(digests.iter().all(|digest| *digest == digests[0]), "the members' trees differ");
    }

    fn describe(&self) -> String {
        let state = |host: usize| {
            let shared = self.machines[host].shared();
            (host, shared.map(|shared| (shared.service(), shared.applied_index.load(SeqCst))))
        };
        let states: Vec<_> = hosts_of(&self.ledger.members).into_iter().map(state).collect();
        format!("{:?}, with {} entries: {states:?}", self.plan.story, self.ledger.last_index())
    }
}
