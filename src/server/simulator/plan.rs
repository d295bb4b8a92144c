//! What a seed decides before its run begins: the members, their settings, and which faults may strike.

use std::sync::LazyLock;
use std::time::Duration;

use fastrand::Rng;

use super::MACHINES;
use super::clock::{MS, Time};
use super::faults::Fault;
use super::network::Host;
use super::process::Task;
use crate::server::config::{Config, Member, Membership, Role};
use crate::server::ensemble::Rank;
use crate::storage::Options;

static SETTINGS: LazyLock<Config> = LazyLock::new(|| {
    let pairs = [
        ("dataDir", "/simulated/data"),
        ("tickTime", "500"),
        ("initLimit", "4"),
        ("minSessionTimeout", "2000"),
        ("nio.numSelectorThreads", "1"),
        ("skipACL", "yes"),
    ];
    let mut config = Config::from_pairs(pairs).unwrap();
    config.effective.clear();
    config
});

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Story {
    /// The members stay as they are.
    Fixed,
    /// One member at a time ends or freezes, and the others' clients must not notice.
    Failover,
    Reconfigs,
    /// The operator edits `server.N` and restarts the members one by one.
    EditedLists,
    /// The same, beginning with a standalone server.
    FromStandalone,
}

#[derive(Clone, Debug)]
pub struct Plan {
    pub story: Story,
    /// Empty for a standalone server, which is on machine 0.
    pub first_members: Membership,
    pub imported: [Rank; MACHINES],
    /// Each run has only some kinds, so that none is always drowned out by the others.
    pub faults: Vec<Fault>,
    pub flush_max: Time,
    pub has_stalls: bool,
    /// A thread that is always slow to be scheduled, on every second machine.
    pub slow_task: Option<Task>,
    pub keeps_little_log: bool,
    pub local_sessions: bool,
    pub linearizable_reads: bool,
    pub read_only_mode: bool,
    pub throttles: bool,
}

impl Plan {
    /// No faults and default settings.
    pub fn calm(story: Story, voters: usize) -> Self {
        let members = (0..voters).map(|host| (host as u64, member(host, Role::Participant))).collect();
        Self {
            story,
            first_members: Membership { members, version: 0 },
            imported: Default::default(),
            faults: Vec::new(),
            flush_max: 2 * MS,
            has_stalls: false,
            slow_task: None,
            keeps_little_log: false,
            local_sessions: false,
            linearizable_reads: false,
            read_only_mode: false,
            throttles: false,
        }
    }

    pub fn draw(rng: &mut Rng) -> Self {
        let (story, voters) = match rng.u8(..20) {
            0 => (Story::Fixed, rng.usize(0..=2)),
            1..=7 => (Story::Fixed, 3),
            8..=9 => (Story::Fixed, rng.usize(4..=5)),
            10..=11 => (Story::Failover, [3, 3, 5][rng.usize(..3)]),
            12..=16 => (Story::Reconfigs, [1, 3, 3][rng.usize(..3)]),
            17..=18 => (Story::EditedLists, 3),
            _ => (Story::FromStandalone, 0),
        };
        let mut plan = Self::calm(story, voters);
        if voters >= 3 && rng.u8(..5) == 0 {
            plan.first_members.members.insert(voters as u64, member(voters, Role::Observer));
        }
        if rng.u8(..4) == 0 {
            let hosts = plan.first_hosts().into_iter();
            hosts.for_each(|host| plan.imported[host] = Rank { epoch: 7, zxid: 1000 * rng.i64(1..5) });
        }
        plan.flush_max = [MS / 5, 2 * MS, 20 * MS][rng.usize(..3)];
        (plan.has_stalls, plan.linearizable_reads) = (rng.bool(), rng.u8(..4) == 0);
        plan.slow_task = rng.choice(Task::ALL).filter(|_| rng.bool());
        if story == Story::Failover {
            plan.faults = vec![Fault::Kill, Fault::PowerLoss, Fault::Stop, Fault::Freeze];
            return plan;
        }
        while plan.faults.is_empty() {
            plan.faults = Fault::ALL.into_iter().filter(|_| rng.u8(..3) == 0).collect();
        }
        plan.keeps_little_log = rng.bool();
        (plan.local_sessions, plan.read_only_mode, plan.throttles) =
            [(); 3].map(|()| rng.u8(..6) == 0).into();
        plan
    }

    pub fn first_hosts(&self) -> Vec<Host> {
        hosts_of(&self.first_members)
    }

    /// The last zxid that ZooKeeper can have acknowledged: a majority of the voters have it.
    pub fn acknowledged_before(&self) -> i64 {
        let mut zxids: Vec<_> =
            self.first_members.voters().map(|id| self.imported[id as Host].zxid).collect();
        zxids.sort_unstable();
        zxids.get(zxids.len().saturating_sub(1) / 2).copied().unwrap_or(self.imported[0].zxid)
    }

    pub fn config_for(&self, host: Host, list: &Membership) -> Config {
        let mut config = SETTINGS.clone();
        (config.my_id, config.members, config.standalone_enabled) = (Some(host as u64), list.clone(), false);
        config.reconfig_enabled = self.story == Story::Reconfigs;
        (config.linearizable_reads, config.read_only_mode_enabled) =
            (self.linearizable_reads, self.read_only_mode);
        config.local_sessions_enabled = self.local_sessions;
        config.local_sessions_upgrading_enabled = self.local_sessions;
        if self.throttles {
            config.global_outstanding_limit = 4;
            config.request_throttle.max_requests = Some(3);
            config.request_throttle.throttled_op_wait_time =
                (host % 2 == 1).then_some(Duration::from_millis(50));
        }
        config
    }

    pub fn storage_options(&self, config: &Config, seed: u64) -> Options {
        let mut options =
            Options { member: config.my_id.filter(|_| config.is_ensemble()), ..Options::tiny(seed) };
        if self.keeps_little_log {
            (options.retention.snapshots, options.retention.history_bytes) = (2, 0);
        }
        options
    }
}

pub fn member(host: Host, role: Role) -> Member {
    Member { id: host as u64, host: format!("m{host}"), quorum_port: 1, election_port: 2, role, client: None }
}

pub fn hosts_of(members: &Membership) -> Vec<Host> {
    if members.members.is_empty() { vec![0] } else { members.members.keys().map(|&id| id as Host).collect() }
}
