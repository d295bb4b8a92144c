//! The operator, who changes the members by reconfig or by editing files, as the manual says to.

use log::info;

use super::clock::SECOND;
use super::ledger::Op;
use super::network::Host;
use super::plan::{Story, hosts_of, member};
use super::world::World;
use super::{CLIENTS, MACHINES};
use crate::server::config::{Membership, Role};

impl World {
    /// Takes the next step, if the story has any.
    pub fn operate(&mut self) {
        self.machines.iter_mut().for_each(|machine| machine.lacks_data &= machine.mode().is_none());
        match self.plan.story {
            Story::Fixed | Story::Failover => {}
            _ if self.ledger.last_term() == 0 => {}
            Story::Reconfigs => {
                let members = self.draw_change(true);
                self.reconfigure(&members);
            }
            Story::EditedLists | Story::FromStandalone if self.edited_list.is_some() => self.roll(),
            Story::EditedLists | Story::FromStandalone => self.edited_list = Some(self.draw_change(false)),
        }
    }

    /// Whether the voters are sure not to become too few to survive the loss of one's data.
    pub fn has_settled_members(&self) -> bool {
        self.edited_list.is_none() && self.leader().is_some() | (self.plan.story == Story::Fixed)
    }

    pub fn reconfigure(&mut self, members: &Membership) {
        info!("reconfig to {}", members.to_string().replace('\n', " "));
        for (&id, joiner) in &members.members {
            if !self.ledger.members.members.contains_key(&id) {
                let mut list = self.ledger.members.clone();
                list.members.insert(id, joiner.clone());
                self.restart_with(id as Host, list);
            }
        }
        let index = self.rng.usize(..CLIENTS);
        self.clients[index].errand = Some(Op::Reconfig(members.to_string()));
        self.rush_clients();
    }

    /// Restarts the next member whose files have yet to be edited.
    pub fn roll(&mut self) {
        let Some(list) = self.edited_list.clone() else { return };
        let (old, new) = (hosts_of(&self.ledger.members), hosts_of(&list));
        let is_done = |&host: &Host| {
            self.machines[host].is_wanted
                && self.machines[host].shared().is_some_and(|it| it.config.members == list)
        };
        // Empty members that are a majority by themselves would form an ensemble of their own.
        let is_joining = |host: &Host| self.machines[*host].is_wanted && self.machines[*host].lacks_data;
        let may_start = |host: &Host| old.contains(host) || is_joining(host) || !new.iter().any(is_joining);
        if let Some(host) = new.iter().copied().filter(may_start).find(|host| !is_done(host)) {
            self.restart_with(host, list);
        } else if self.ledger.members.members == list.members
            && new.iter().all(|&it| self.machines[it].mode().is_some())
        {
            self.tally.add("edited list adopted");
            self.edited_list = None;
            (0..MACHINES).filter(|host| !new.contains(host)).for_each(|host| self.retire(host));
        }
    }

    pub fn retire(&mut self, host: Host) {
        self.machines[host].is_wanted = false;
        self.stop(host, |_| {});
    }

    /// A member that was away while all that it knew were replaced has to be told of the new ones.
    pub fn mend_stale_lists(&mut self) {
        let members = self.ledger.members.clone();
        for host in hosts_of(&members) {
            let knows =
                |other: Host| other != host && self.machines[host].list.members.contains_key(&(other as u64));
            let is_lost = members.members.len() > 1 && !hosts_of(&members).into_iter().any(knows);
            if is_lost
                && self.machines[host].mode().is_none()
                && self.machines[host].troubled_until + 5 * SECOND < self.now()
            {
                self.tally.add("stale files mended by hand");
                self.restart_with(host, members.clone());
            }
        }
    }

    fn restart_with(&mut self, host: Host, list: Membership) {
        let machine = &mut self.machines[host];
        (machine.list, machine.is_wanted) = (list, true);
        if machine.process.is_some() { self.stop(host, |_| {}) } else { self.start(host) }
    }

    /// Three voters stay, once there are that many, so that any one may lose its data.
    fn draw_change(&mut self, is_reconfig: bool) -> Membership {
        let mut next = self.ledger.members.clone();
        if next.members.is_empty() {
            next.members.extend((0..3).map(|host| (host as u64, member(host, Role::Participant))));
            return next;
        }
        let voters_min = next.voters().count().min(3);
        for _ in 0..if is_reconfig { self.rng.u8(1..=3) } else { 1 } {
            let leader = self.leader().filter(|_| self.rng.u8(..3) == 0);
            let host = leader.unwrap_or(self.rng.usize(..MACHINES));
            let mut changed = next.clone();
            match (changed.members.remove(&(host as u64)), self.rng.u8(..4)) {
                (Some(_), 1..) => {}
                (Some(was), 0) if was.role == Role::Observer => {
                    drop(changed.members.insert(was.id, member(host, Role::Participant)))
                }
                (_, 0) => drop(changed.members.insert(host as u64, member(host, Role::Observer))),
                (None, _) => drop(changed.members.insert(host as u64, member(host, Role::Participant))),
            }
            if changed.voters().count() < voters_min {
                let spare =
                    (0..MACHINES).find(|&it| it != host && !changed.members.contains_key(&(it as u64)));
                changed.members.extend(
                    spare.filter(|_| is_reconfig).map(|it| (it as u64, member(it, Role::Participant))),
                );
            }
            if changed.voters().count() >= voters_min {
                next = changed;
            }
        }
        next
    }
}
